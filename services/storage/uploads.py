"""Stores an upload, all or nothing, under the identity rules."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

from sqlalchemy import Connection, bindparam, insert, text, update

from models.experiments import UploadResult
from models.tables import experiments, loss_parts, losses, runs
from services.errors import Conflict, shown
from services.logs.log import Log
from services.logs.records import DIGEST_BYTES, Record, to_records
from services.storage.database import Database, chunks
from services.storage.experiments import LAYOUT_NAMES, ExperimentRow, claim
from services.storage.prepared import Prepared, Values

Identity = tuple[str, str]

LOOKUP_SIZES = 1, 16, 256  # of the statements that find stored runs

_ADD_RUNS = Prepared(insert(runs), "experiment_id", "supersample", "run", "number", "mask_digest")
_ADD_LOSSES, _ADD_PARTS = Prepared(insert(losses)), Prepared(insert(loss_parts))
_UPDATE = Prepared(
    update(experiments).filter_by(id=bindparam("experiment")),
    "runs", "last_number", "roles", "derived_ids",
)  # fmt: skip


def store_logs(database: Database, name: str, logs: Sequence[Log]) -> UploadResult:
    """`logs` are of one size and layout. A run counts once for each loss name and step."""
    series = [to_records(log) for log in logs]
    _, roles, tasks, samples = logs[0].losses.shape
    derived = series[0][0].derived
    parts: list[Values] = []
    with database.write() as connection:
        before = after = claim(connection, name, tasks, samples, logs[0].config)
        _check_kind(before, roles, {r.derived for records in series for r in records})
        for records in series:
            after, new_parts = _store_series(connection, after, records)
            parts += new_parts
        if added := after.last_number - before.last_number:
            _UPDATE(
                connection, experiment=after.id, runs=after.runs, last_number=after.last_number,
                roles=roles, derived_ids=derived,
            )  # fmt: skip
        # Last: if a page changes after these pushed it out of the cache, SQLite rereads its log.
        _ADD_PARTS.many(connection, parts, experiment_id=after.id)
    return UploadResult(added=added, unchanged=sum(map(len, series)) - added, runs=after.runs)


def _check_kind(experiment: ExperimentRow, roles: int, derived: set[bool]) -> None:
    if experiment.roles not in (None, roles):
        kinds = LAYOUT_NAMES[roles], LAYOUT_NAMES[experiment.roles]
        detail = "This is a {} log, but the experiment holds {} logs.".format(*kinds)
        raise Conflict(detail, "losses", "Use another experiment name.")
    if len(derived | ({experiment.derived_ids} if experiment.runs else set())) > 1:
        detail = "Uploads with and without run ids do not mix, or the same runs could count twice."
        advice = "Leave run out" if experiment.derived_ids else "Send run"
        raise Conflict(detail, "run", f"{advice}, as before, or use another experiment name.")


def _conflict(record: Record, index: int, what: str) -> Conflict:
    name = f"Run {shown(record.run)} of supersample {shown(record.supersample)}"
    if record.derived:
        detail = f"{name} takes its id from its masks, which came before with other {what}."
        return Conflict(detail, "run", "Send run ids, or use another experiment name.", [index])
    detail = f"{name} came before with other {what}."
    return Conflict(detail, "run", "Give it another id, or retract the stored run.", [index])


@cache
def _lookup(size: int) -> Prepared:
    """Subqueries go by the whole key. For a join, Postgres scans what it has no statistics of."""
    pairs = ",".join(f"(:supersample{k}, :run{k})" for k in range(size))
    own = "experiment_id = :experiment_id AND supersample = column1 AND run = column2"
    return Prepared(
        text(f"""
            SELECT column1, column2,
                (SELECT number FROM runs WHERE {own}),
                (SELECT mask_digest FROM runs WHERE {own}),
                (SELECT summary FROM losses WHERE {own} AND loss = :loss AND step = :step)
            FROM (VALUES {pairs}) AS wanted
        """)
    )


def _known(connection: Connection, series: dict[str, Any], records: list[Record]) -> Iterator[Any]:
    """The stored runs of these records."""
    for chunk in chunks(records, LOOKUP_SIZES[-1]):
        size = next(x for x in LOOKUP_SIZES if x >= len(chunk))
        wanted: dict[str, str | None] = {}
        for k, record in zip_longest(range(size), chunk):  # a spare place is null, and finds no run
            wanted[f"supersample{k}"] = record.supersample if record else None
            wanted[f"run{k}"] = record.run if record else None
        yield from (row for row in _lookup(size)(connection, **series, **wanted) if row[2])


def _store_series(
    connection: Connection, experiment: ExperimentRow, records: list[Record]
) -> tuple[ExperimentRow, Sequence[Values]]:
    """Returns the experiment with its new counts, and the rows of `loss_parts` still to add."""
    series = {"experiment_id": experiment.id, "loss": records[0].loss, "step": records[0].step}
    run_numbers: dict[Identity, int] = {}
    masks: dict[Identity, bytes] = {}
    digests: dict[Identity, bytes] = {}
    known = _known(connection, series, records) if experiment.runs else ()
    for supersample, run, number, mask_digest, summary in known:
        run_numbers[supersample, run], masks[supersample, run] = number, mask_digest
        if summary is not None:
            digests[supersample, run] = summary[:DIGEST_BYTES]

    new: dict[Identity, Record] = {}
    for index, record in enumerate(records):
        identity, digest = (record.supersample, record.run), record.summary[:DIGEST_BYTES]
        if masks.setdefault(identity, record.mask_digest) != record.mask_digest:
            raise _conflict(record, index, "masks")
        if identity not in digests:
            digests[identity], new[identity] = digest, record
        elif digests[identity] != digest:
            raise _conflict(record, index, "losses")

    new_runs, new_losses, parts = [], [], []
    for number, (identity, record) in enumerate(new.items(), experiment.last_number + 1):
        row = {"supersample": record.supersample, "run": record.run, "number": number}
        if identity not in run_numbers:
            new_runs.append(row | {"mask_digest": record.mask_digest})
        run_number = run_numbers.get(identity, number)
        new_losses.append(row | {"run_number": run_number, "summary": record.summary})
        parts += [{"number": number, "part": k, "data": x} for k, x in enumerate(record.parts)]
    _ADD_RUNS.many(connection, new_runs, experiment_id=experiment.id)
    _ADD_LOSSES.many(connection, new_losses, **series)
    runs_now, last_number = experiment.runs + len(new_runs), experiment.last_number + len(new)
    return experiment._replace(runs=runs_now, last_number=last_number), parts
