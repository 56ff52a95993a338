"""Stored runs: choosing a series of them, reading their arrays, listing and retracting them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from sqlalchemy import Connection, Table, bindparam, delete, func, select, update

from models.common import Paging
from models.experiments import RunId, RunPage, SeriesQuery
from models.tables import experiments, gradient_series, loss_parts, losses, runs
from services.arrays import Array, Bits
from services.errors import Invalid, NotFound, listed, shown
from services.information.tables import ROLES
from services.logs.parts import cell_bytes, part_spans
from services.logs.records import from_parts
from services.logs.summary import SUMMARY
from services.storage.database import Database, chunks
from services.storage.experiments import ExperimentRow, find, series
from services.storage.prepared import Prepared

READ_BYTES = 2 * 2**20
READ_RUNS = 512

_OWN = losses.c.experiment_id == bindparam("experiment")
_NAMED = losses.c.loss == bindparam("loss")
_MEMBERS = Prepared(
    select(*losses.c["supersample", "run", "number", "summary"]).where(
        _OWN, _NAMED, losses.c.step == bindparam("step")
    )
)
# One aggregate in each subquery, so that each is a single look into the index.
_FIRST_AND_LAST_LOSS = Prepared(
    select(
        *(select(end(losses.c.loss)).where(_OWN).scalar_subquery() for end in (func.min, func.max))
    )
)
_LAST_STEP = Prepared(select(func.max(losses.c.step)).where(_OWN, _NAMED))
_LISTED = Prepared(
    select(*losses.c["run_number", "loss", "step", "summary"])
    .where(_OWN, losses.c.run_number.between(bindparam("first"), bindparam("last")))
    .order_by(losses.c.loss, losses.c.step)
)


class RunsChanged(Exception):
    """A run was retracted after it was listed."""


@dataclass(frozen=True)
class RunSet:
    """The runs of one loss name and step at one moment, in an order that uploads do not affect."""

    experiment: ExperimentRow
    loss: str
    step: int
    supersamples: Sequence[str]
    runs: Sequence[str]
    ids: Array  # the numbers of their rows in `losses`, which rise in order of arrival
    summaries: Array

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where each supersample's runs are."""
        spans, start = {}, 0
        for supersample, group in groupby(self.supersamples):
            spans[supersample] = slice(start, start := start + len(list(group)))
        return spans

    @cached_property
    def run_counts(self) -> Array:
        return np.array([span.stop - span.start for span in self.spans.values()])

    def subset(self, chosen: Array) -> "RunSet":
        supersamples, names = [self.supersamples[k] for k in chosen], [self.runs[k] for k in chosen]
        return RunSet(
            self.experiment, self.loss, self.step,
            supersamples, names, self.ids[chosen], self.summaries[chosen],
        )  # fmt: skip


def _choose_series(
    connection: Connection, experiment: ExperimentRow, query: SeriesQuery
) -> tuple[str, int]:
    stored = series(connection, experiment)
    names = list(dict.fromkeys(entry.loss for entry in stored))
    owner = f"Experiment {shown(experiment.name)}"
    if not names:
        raise Invalid(f"{owner} has no runs.", "name", "Upload some first.")
    choices = f"Set loss to one of {listed(map(shown, names))}."
    if query.loss is None and len(names) > 1:
        raise Invalid(f"{owner} has several losses.", "loss", choices)
    loss = query.loss or names[0]
    if loss not in names:
        raise Invalid(f"{owner} has no loss named {shown(loss)}.", "loss", choices)
    counts = {entry.step: entry.runs for entry in reversed(stored) if entry.loss == loss}
    step = max(counts) if query.step is None else query.step
    per_step = f"Runs per step: {listed((f'{k}: {n}' for k, n in counts.items()), 12)}."
    if step not in counts:
        raise Invalid(f"{owner} has no step {step}. {per_step}", "step", "Choose one of these.")
    if query.step is None and len(counts) > 1:
        having = select(func.count(losses.c.run_number.distinct())).where(
            losses.c.experiment_id == experiment.id, losses.c.loss == loss
        )
        if connection.execute(having).scalar_one() > counts[step]:
            detail = f"Not all runs of {shown(experiment.name)} have the last step. {per_step}"
            raise Invalid(detail, "step", "Give step, to use the runs that have it.")
    return loss, step


def series_runs(connection: Connection, experiment: ExperimentRow, loss: str, step: int) -> RunSet:
    """One statement, and so one consistent set."""
    rows = _MEMBERS(connection, experiment=experiment.id, loss=loss, step=step)
    # Shorter ids first, which puts "run-9" before "run-10".
    rows.sort(key=lambda row: (len(row[0]), row[0], len(row[1]), row[1]))
    supersamples, names, ids, summaries = zip(*rows, strict=True) if rows else [()] * 4
    summary = np.frombuffer(b"".join(summaries), SUMMARY)
    return RunSet(experiment, loss, step, supersamples, names, np.array(ids, np.int64), summary)


def _plain_choice(
    connection: Connection, experiment: ExperimentRow, query: SeriesQuery
) -> RunSet | None:
    """The runs, where the choice is clear without counting those of every loss and step."""
    loss, step = query.loss, query.step
    if loss is None:
        ((loss, last),) = _FIRST_AND_LAST_LOSS(connection, experiment=experiment.id)
        if loss is None or loss != last:
            return None
    if step is None:
        ((step,),) = _LAST_STEP(connection, experiment=experiment.id, loss=loss)
    chosen = series_runs(connection, experiment, loss, step)
    return chosen if len(chosen) >= (max(experiment.runs, 1) if query.step is None else 1) else None


def select_runs(database: Database, name: str, query: SeriesQuery) -> RunSet:
    with database.snapshot() as connection:
        experiment = find(connection, name)
        return _plain_choice(connection, experiment, query) or series_runs(
            connection, experiment, *_choose_series(connection, experiment, query)
        )


def _parts_of(database: Database, experiment: int, ids: Sequence[int], part: int) -> str:
    where = f"experiment_id = {experiment:d} AND part = {part:d}"
    return database.rows_among("loss_parts", where, "number", ids)


def read_parts(
    database: Database, experiment: int, ids: Sequence[int], part: int, size: int
) -> list[bytes]:
    """Each has up to `size` bytes."""
    rows = _parts_of(database, experiment, ids, part)
    found = database.read_bytes("loss_parts", "data", "number", rows, size)
    if len(found) < len(ids):
        raise RunsChanged
    return [found[number] for number in ids]


def read_joined_bits(database: Database, experiment: int, ids: Sequence[int], part: int) -> bytes:
    """Parts of 0/1 losses, end to end in any order. One row takes the GIL only once."""
    count, joined = database.read_joined("data", _parts_of(database, experiment, ids, part))
    if count < len(ids):
        raise RunsChanged
    return joined


def runs_per_read(size: int) -> int:
    return min(max(READ_BYTES // size, 1), READ_RUNS)


def read_runs(database: Database, chosen: RunSet) -> Iterator[tuple[Array, Bits]]:
    """Each run of `Log.losses` and `Log.masks`."""
    experiment, encodings = chosen.experiment, chosen.summaries["encoding"].tolist()
    cells = experiment.tasks * experiment.samples
    parts = range(len(part_spans(cells)))
    size = cells * cell_bytes(experiment.roles, max(encodings))
    for own in chunks(range(len(chosen)), runs_per_read(size)):
        ids = chosen.ids[own].tolist()
        stored = [read_parts(database, experiment.id, ids, part, size) for part in parts]
        for place, *pieces in zip(own, *stored, strict=True):
            yield from_parts(pieces, encodings[place], experiment.roles, experiment.tasks)


def list_runs(database: Database, name: str, paging: Paging) -> RunPage:
    """In order of arrival."""
    with database.snapshot() as connection:
        experiment = find(connection, name)
        own = select(*runs.c["number", "supersample", "run", "created_at"])
        own = own.filter_by(experiment_id=experiment.id).order_by(runs.c.number)
        items = {
            number: {"supersample": supersample, "run": run, "created_at": made, "losses": []}
            for number, supersample, run, made in connection.execute(
                own.limit(paging.limit).offset(paging.offset)
            ).all()
        }
        first, last = min(items, default=0), max(items, default=0)
        rows = _LISTED(connection, experiment=experiment.id, first=first, last=last)
    risks = np.frombuffer(b"".join(row[-1] for row in rows), SUMMARY)["risks"]
    for (number, loss, step, _), own_risks in zip(
        rows, risks[:, : experiment.roles].tolist(), strict=True
    ):
        raw_risks = dict(zip(ROLES, own_risks, strict=False))
        items[number]["losses"].append({"loss": loss, "step": step, "raw_risks": raw_risks})
    return RunPage.model_validate({"items": list(items.values()), "total": experiment.runs})


def retract_run(database: Database, name: str, which: RunId) -> None:
    """Removes the run under every loss name and step, and its gradients."""
    with database.write() as connection:
        owner = find(connection, name, lock=True).id
        had_gradients = delete_run(connection, gradient_series, owner, which)
        if delete_run(connection, runs, owner, which):
            numbers = select(losses.c.number).filter_by(experiment_id=owner, **which.model_dump())
            parts = delete(loss_parts).filter_by(experiment_id=owner)
            connection.execute(parts.where(loss_parts.c.number.in_(numbers)))
            delete_run(connection, losses, owner, which)
            counts = {"runs": experiments.c.runs - 1, "retractions": experiments.c.retractions + 1}
            connection.execute(update(experiments).filter_by(id=owner).values(counts))
        elif not had_gradients:
            raise no_such_run(which, "runs")


def delete_run(connection: Connection, table: Table, experiment: int, which: RunId) -> bool:
    own = delete(table).filter_by(experiment_id=experiment, **which.model_dump())
    return bool(connection.execute(own).rowcount)


def no_such_run(which: RunId, listing: str) -> NotFound:
    detail = f"Supersample {shown(which.supersample)} has no run {shown(which.run)}."
    return NotFound(detail, "run", f"GET the experiment's {listing} to see their ids.")
