"""Stores an upload, all or nothing, under the identity rules."""

from collections.abc import Sequence

from sqlalchemy import Connection, and_, bindparam, insert, select, update

from models.experiments import UploadResult
from models.tables import experiments, loss_parts, losses, runs
from services.errors import Conflict, shown
from services.logs.log import Log
from services.logs.records import DIGEST_BYTES, Record, to_records
from services.storage.database import Database, chunks
from services.storage.experiments import LAYOUT_NAMES, ExperimentRow, claim

Identity = tuple[str, str]

_WITH_SUMMARIES = (
    select(runs.c.supersample, runs.c.run, runs.c.id, runs.c.mask_digest, losses.c.summary)
    .outerjoin(
        losses,
        and_(
            losses.c.run_id == runs.c.id,
            losses.c.loss == bindparam("loss"),
            losses.c.step == bindparam("step"),
        ),
    )
    .where(runs.c.experiment_id == bindparam("experiment"))
)
_IDENTITY = runs.c.supersample, runs.c.run
_KNOWN = _WITH_SUMMARIES.where(*(c.in_(bindparam(c.name, expanding=True)) for c in _IDENTITY))
_KNOWN_ONE = _WITH_SUMMARIES.where(*(c == bindparam(c.name) for c in _IDENTITY))  # twice as fast
_ADD_RUNS = insert(runs).returning(runs.c.supersample, runs.c.run, runs.c.id)
_ADD_LOSSES = insert(losses).returning(losses.c.run_id, losses.c.id)
_ADD_PARTS = insert(loss_parts)
_UPDATE = update(experiments).where(experiments.c.id == bindparam("experiment"))


def store_logs(database: Database, name: str, logs: Sequence[Log]) -> UploadResult:
    """`logs` are of one size and layout. A run counts once for each loss name and step."""
    series = [to_records(log) for log in logs]
    _, roles, tasks, samples = logs[0].losses.shape
    derived = series[0][0].derived
    with database.write() as connection:
        experiment = claim(connection, name, tasks, samples, logs[0].config)
        _check_kind(experiment, roles, {r.derived for records in series for r in records})
        added, total = 0, experiment.runs
        for records in series:
            new_records, new_runs = _store_series(connection, experiment.id, records, total > 0)
            added, total = added + new_records, total + new_runs
        if total != experiment.runs:
            values = {"runs": total, "roles": roles, "derived_ids": derived}
            connection.execute(_UPDATE, {"experiment": experiment.id, **values})
    return UploadResult(added=added, unchanged=sum(map(len, series)) - added, runs=total)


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


def _store_series(
    connection: Connection, experiment: int, records: list[Record], has_runs: bool
) -> tuple[int, int]:
    """Returns how many records, and how many runs, were new."""
    series = {"loss": records[0].loss, "step": records[0].step}
    run_ids: dict[Identity, int] = {}
    masks: dict[Identity, bytes] = {}
    digests: dict[Identity, bytes] = {}
    for chunk in chunks(records, 200) if has_runs else ():
        query, wanted = _KNOWN_ONE, {c.name: getattr(chunk[0], c.name) for c in _IDENTITY}
        if len(chunk) > 1:
            query, wanted = _KNOWN, {key: list({getattr(r, key) for r in chunk}) for key in wanted}
        known = connection.execute(query, {"experiment": experiment, **series, **wanted})
        for supersample, run, run_id, mask_digest, summary in known:
            run_ids[supersample, run], masks[supersample, run] = run_id, mask_digest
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

    owner = {"experiment_id": experiment}
    new_runs = [
        {**owner, "supersample": r.supersample, "run": r.run, "mask_digest": r.mask_digest}
        for identity, r in new.items()
        if identity not in run_ids
    ]
    if new_runs:
        run_ids |= {(a, b): run_id for a, b, run_id in connection.execute(_ADD_RUNS, new_runs)}
    if new:
        rows = [
            {**owner, **series, "run_id": run_ids[i], "summary": r.summary} for i, r in new.items()
        ]
        loss_ids: dict[int, int] = dict(connection.execute(_ADD_LOSSES, rows).all())
        parts = [
            {"loss_id": loss_ids[run_ids[identity]], "part": part, "data": data}
            for identity, record in new.items()
            for part, data in enumerate(record.parts)
        ]
        connection.execute(_ADD_PARTS, parts)
    return len(new), len(new_runs)
