"""Stored runs: choosing a series of them, reading their arrays, listing and retracting them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, bindparam, delete, func, select, update

from models.common import Paging
from models.experiments import RunId, RunPage, SeriesQuery
from models.tables import experiments, gradient_series, loss_parts, losses, runs
from services.errors import Invalid, NotFound, listed, shown
from services.information.tables import ROLES
from services.logs.log import Array, Bits
from services.logs.records import from_parts
from services.logs.summary import SUMMARY
from services.storage.database import Database
from services.storage.experiments import ExperimentRow, find, series

_MEMBERS = (
    select(runs.c.supersample, runs.c.run, losses.c.id, losses.c.summary)
    .join_from(losses, runs)
    .where(
        losses.c.experiment_id == bindparam("experiment"),
        losses.c.loss == bindparam("loss"),
        losses.c.step == bindparam("step"),
    )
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
    ids: Array  # of their rows in `losses`, which rise in order of arrival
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


def choose_series(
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
        having = select(func.count(losses.c.run_id.distinct())).where(
            losses.c.experiment_id == experiment.id, losses.c.loss == loss
        )
        if connection.execute(having).scalar_one() > counts[step]:
            detail = f"Not all runs of {shown(experiment.name)} have the last step. {per_step}"
            raise Invalid(detail, "step", "Give step, to use the runs that have it.")
    return loss, step


def series_runs(connection: Connection, experiment: ExperimentRow, loss: str, step: int) -> RunSet:
    """One statement, and so one consistent set."""
    found = connection.execute(_MEMBERS, {"experiment": experiment.id, "loss": loss, "step": step})
    # Shorter ids first, which puts "run-9" before "run-10".
    rows = sorted([(len(a), a, len(b), b, c, d) for a, b, c, d in found.all()])
    _, supersamples, _, names, ids, summaries = zip(*rows, strict=True) if rows else [()] * 6
    summary = np.frombuffer(b"".join(summaries), SUMMARY)
    return RunSet(experiment, loss, step, supersamples, names, np.array(ids, np.int64), summary)


def select_runs(database: Database, name: str, query: SeriesQuery) -> RunSet:
    with database.read() as connection:
        experiment = find(connection, name)
        chosen = series_runs(connection, experiment, *choose_series(connection, experiment, query))
    if not len(chosen):
        raise RunsChanged
    return chosen


def read_parts(database: Database, ids: Sequence[int], part: int) -> list[bytes]:
    # Whole numbers are safe to write into SQL, and binding hundreds costs as much as the read.
    wanted = f"part = {part:d} AND loss_id IN ({','.join(map(int.__repr__, ids))})"
    with database.long_read, database.read() as connection:
        rows = connection.exec_driver_sql(f"SELECT loss_id, data FROM loss_parts WHERE {wanted}")
        found: dict[int, bytes] = dict(rows.all())
    if len(found) < len(ids):
        raise RunsChanged
    return [found[loss_id] for loss_id in ids]


def read_run(database: Database, chosen: RunSet, index: int) -> tuple[Array, Bits]:
    """One run of `Log.losses` and `Log.masks`."""
    own = select(loss_parts.c.data).where(loss_parts.c.loss_id == int(chosen.ids[index]))
    with database.read() as connection:
        parts = connection.scalars(own.order_by(loss_parts.c.part)).all()
    if not parts:
        raise RunsChanged
    encoding = int(chosen.summaries["encoding"][index])
    return from_parts(parts, encoding, chosen.experiment.roles, chosen.experiment.tasks)


def list_runs(database: Database, name: str, paging: Paging) -> RunPage:
    """In order of arrival."""
    with database.read() as connection:
        experiment = find(connection, name)
        own = select(runs).where(runs.c.experiment_id == experiment.id).order_by(runs.c.id)
        page = own.limit(paging.limit).offset(paging.offset).subquery()
        columns = page.c.id, page.c.supersample, page.c.run, page.c.created_at
        rows = connection.execute(
            select(*columns, losses.c.loss, losses.c.step, losses.c.summary)
            .join_from(page, losses, losses.c.run_id == page.c.id)
            .order_by(page.c.id, losses.c.loss, losses.c.step)
        ).all()
    risks = np.frombuffer(b"".join(row[-1] for row in rows), SUMMARY)["risks"][
        :, : experiment.roles
    ]
    items: dict[int, dict[str, Any]] = {}
    for row, own_risks in zip(rows, risks.tolist(), strict=True):
        run_id, supersample, run, created_at, loss, step, _ = row
        entry = {"supersample": supersample, "run": run, "created_at": created_at, "losses": []}
        raw_risks = dict(zip(ROLES, own_risks, strict=False))
        items.setdefault(run_id, entry)["losses"].append(
            {"loss": loss, "step": step, "raw_risks": raw_risks}
        )
    return RunPage.model_validate({"items": list(items.values()), "total": experiment.runs})


def retract_run(database: Database, name: str, which: RunId) -> None:
    """Removes the run under every loss name and step, and its gradients."""
    with database.write() as connection:
        owner = find(connection, name, lock=True).id
        had_gradients = delete_run(connection, gradient_series, owner, which)
        if delete_run(connection, runs, owner, which):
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
