"""Stored gradient logs. A series is one run's steps of one update, kept in blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, func, insert, select

from models.common import Paging
from models.experiments import RunId, UploadResult
from models.gradients import GradientRun, GradientRunPage
from models.tables import gradient_blocks as blocks
from models.tables import gradient_series as series
from services.arrays import Array
from services.errors import Conflict, Invalid, NotFound, shown
from services.gradients.log import Form, GradientLog, Stretch
from services.storage.database import Database, chunks
from services.storage.experiments import ExperimentRow, claim, find
from services.storage.runs import RunsChanged, delete_run, no_such_run

BLOCKS_AT_ONCE = 32

_SERIES = (
    select(*series.c["id", "supersample", "run", *Form._fields])
    .where(series.c.experiment_id == bindparam("experiment"))
    .order_by(series.c.id)
)
_ONE_SERIES = _SERIES.where(
    series.c.supersample == bindparam("supersample"),
    series.c.run == bindparam("run"),
    series.c["update"] == bindparam("update"),
)
_OVERLAPPING = (
    select(*blocks.c["series_id", "start", "data"])
    .where(
        blocks.c.series_id.in_(bindparam("series", expanding=True)),
        blocks.c.stop > bindparam("start"),
        blocks.c.stop < bindparam("reach"),  # implied by the next, but the index can use it
        blocks.c.start < bindparam("stop"),
    )
    .order_by(blocks.c.series_id, blocks.c.stop)
)
_ADD_SERIES = insert(series)
_ADD_BLOCKS = insert(blocks)


class Series(NamedTuple):
    id: int
    supersample: str
    run: str
    form: Form
    spans: list[range]  # of the stored steps, in order and with gaps between them

    @property
    def complete_steps(self) -> int:
        """How many there are before the first one missing."""
        return 0 if self.spans[0].start else self.spans[0].stop


def store_gradients(database: Database, name: str, log: GradientLog) -> UploadResult:
    with database.write() as connection:
        experiment = claim(connection, name, *_sizes(connection, name, log), log.config)
        _check_form(connection, experiment, log.form)
        grew: dict[tuple[str, str], bool] = defaultdict(bool)
        for index, stretch in enumerate(log.stretches):
            is_new = _store_stretch(connection, experiment.id, log.form, stretch, index)
            grew[stretch.supersample, stretch.run] |= is_new
        own = select(*series.c["supersample", "run"]).filter_by(experiment_id=experiment.id)
        total = connection.execute(select(func.count()).select_from(own.distinct().subquery()))
        added = sum(grew.values())
        return UploadResult(added=added, unchanged=len(grew) - added, runs=total.scalar_one())


def _sizes(connection: Connection, name: str, log: GradientLog) -> tuple[int, int]:
    if log.tasks and log.samples:
        return log.tasks, log.samples
    try:
        experiment = find(connection, name)
    except NotFound:
        field = "samples" if log.tasks else "tasks"
        fix = "Give tasks and samples: the training tasks, and the training samples of each."
        raise Invalid(f"{field} is required, since the experiment is new.", field, fix) from None
    return log.tasks or experiment.tasks, log.samples or experiment.samples


def _check_form(connection: Connection, experiment: ExperimentRow, form: Form) -> None:
    if (form.query_samples or 0) > experiment.samples:
        detail = f"query_samples is {form.query_samples}, but a task has {experiment.samples}."
        raise Invalid(detail, "query_samples", "samples counts support and query samples together.")
    own = select(*series.c[Form._fields]).filter_by(experiment_id=experiment.id).limit(1)
    # The stored series agree with each other, so one speaks for all: of this update, if any.
    alike = connection.execute(own.filter_by(update=form.update)).all()
    for stored in map(Form._make, alike or connection.execute(own)):
        if stored.update == form.update:
            shared = ["dimension", "query_samples", "inner_steps"]
        else:
            shared = ["update"] if "joint" in (stored.update, form.update) else []
        for field in shared:
            if (sent := getattr(form, field)) != (fixed := getattr(stored, field)):
                detail = f"{field} is {sent}, but in the experiment's gradients it is {fixed}."
                raise Conflict(detail, field, "An experiment is one learner. Use another name.")


def _store_stretch(
    connection: Connection, experiment: int, form: Form, stretch: Stretch, index: int
) -> bool:
    """Whether any of its steps was new."""
    supersample, run, start, rows = stretch
    identity = {"supersample": supersample, "run": run, "update": form.update}
    name = f"Run {shown(run)} of supersample {shown(supersample)}"
    fix = "Give it another id, or retract the stored run."
    new = np.ones(len(rows), bool)
    known = connection.execute(_ONE_SERIES, {"experiment": experiment, **identity}).first()
    if known is None:
        row = {"experiment_id": experiment, **identity, **form._asdict()}
        key: Any = connection.execute(_ADD_SERIES, row).inserted_primary_key
        series_id = key.id
    elif known.summary != form.summary:
        raise Conflict(f"{name} came before with {known.summary}.", "run", fix, [index])
    else:
        series_id = known.id
        steps = range(start, start + len(rows))
        for own, stored in _overlapping(connection, [series_id], form, steps):
            if (differs := (stored != rows[own]).any(axis=1)).any():
                step = steps[own][differs.argmax()]
                detail = f"{name} came before with other gradients at step {step}."
                raise Conflict(detail, "run", fix, [index])
            new[own] = False

    for first, stop in np.flatnonzero(np.diff(new, prepend=False, append=False)).reshape(-1, 2):
        for piece in _windows(range(start + first, start + stop), form.block_steps):
            data = rows[piece.start - start : piece.stop - start].tobytes()
            block = {"series_id": series_id, "start": piece.start, "stop": piece.stop, "data": data}
            connection.execute(_ADD_BLOCKS, block)
    return bool(new.any())


def _windows(steps: range, size: int) -> Iterator[range]:
    """Cut at multiples of `size`, so that the blocks of all runs line up."""
    for start in range(steps.start - steps.start % size, steps.stop, size):
        yield range(max(start, steps.start), min(start + size, steps.stop))


def _overlapping(
    connection: Connection, ids: Sequence[int], form: Form, steps: range
) -> Iterator[tuple[slice, Array]]:
    """The stored rows of these steps, a block at a time, each with its place in `steps`."""
    for window in _windows(steps, form.block_steps * max(1, BLOCKS_AT_ONCE // len(ids))):
        ends = {"start": window.start, "stop": window.stop, "reach": window.stop + form.block_steps}
        for _, start, data in connection.execute(_OVERLAPPING, {"series": ids, **ends}).all():
            rows = np.frombuffer(data, "<f8").reshape(-1, form.columns)
            first, stop = max(start, window.start), min(start + len(rows), window.stop)
            yield slice(first - steps.start, stop - steps.start), rows[first - start : stop - start]


def read_steps(
    database: Database, chosen: Sequence[Series], steps: range
) -> Iterator[tuple[slice, Array]]:
    """As `_overlapping`, for series of one form that were listed with all of these steps."""
    missing = len(chosen) * len(steps)
    with database.read() as connection:
        for part in chunks(chosen, BLOCKS_AT_ONCE):
            for own, rows in _overlapping(connection, [x.id for x in part], part[0].form, steps):
                missing -= len(rows)
                yield own, rows
    if missing:
        raise RunsChanged


def _listed(connection: Connection, experiment: int) -> list[Series]:
    """In order of arrival. One statement, and so one consistent set."""
    joined = _SERIES.add_columns(blocks.c.start, blocks.c.stop).join_from(series, blocks)
    found: dict[int, Series] = {}
    rows = connection.execute(joined.order_by(blocks.c.stop), {"experiment": experiment})
    for series_id, supersample, run, *form, start, stop in rows:
        if series_id not in found:
            found[series_id] = Series(series_id, supersample, run, Form(*form), [])
        spans = found[series_id].spans
        if spans and spans[-1].stop == start:
            start = spans.pop().start
        spans.append(range(start, stop))
    return list(found.values())


def stored_series(database: Database, name: str) -> tuple[ExperimentRow, list[Series]]:
    with database.read() as connection:
        experiment = find(connection, name)
        found = _listed(connection, experiment.id)
    if not found:
        raise Invalid(f"Experiment {shown(name)} has no gradients.", "name", "Upload some first.")
    return experiment, found


def list_gradient_runs(database: Database, name: str, paging: Paging) -> GradientRunPage:
    with database.read() as connection:
        found = _listed(connection, find(connection, name).id)
    items = [
        GradientRun(
            supersample=each.supersample,
            run=each.run,
            update=each.form.update,
            summary=each.form.summary,
            dimension=each.form.dimension,
            steps=sum(map(len, each.spans)),
            last_step=each.spans[-1][-1],
        )
        for each in found[paging.offset :][: paging.limit]
    ]
    return GradientRunPage(items=items, total=len(found))


def retract_gradients(database: Database, name: str, which: RunId) -> None:
    with database.write() as connection:
        if not delete_run(connection, series, find(connection, name, lock=True).id, which):
            raise no_such_run(which, "gradients/runs")
