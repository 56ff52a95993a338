"""Counts stored runs into tables, as independent jobs on an executor, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from models.analyses import Scope
from models.common import UNIT_RANGE
from services.arrays import Array
from services.backend import Backend
from services.information.counting import count_codes
from services.information.spreading import RUN_SUMS, RUNS_PER_CALL, Scale, spread_losses
from services.information.tables import Table, TableShape, empty_table, pooled
from services.logs.parts import Encoding, cell_bytes, decode, part_spans
from services.storage.database import Database, chunks
from services.storage.runs import RunSet, read_joined_bits, read_parts, runs_per_read

TABLE_BYTES = 32 * 2**20  # a larger table is counted a few cells at a time
SMALL_JOB, LARGE_JOB = 2**21, 2**24  # in observations
JOBS_AHEAD = 8

Reduce = Callable[[Table], Array]


@dataclass(frozen=True)
class Counter:
    """How one set of runs is counted."""

    shape: TableShape
    scale: Scale
    whole_counts: bool  # every loss is already 0 or 1
    runs: int

    @classmethod
    def of(cls, runs: RunSet, levels: int, loss_range: list[float] | None) -> "Counter":
        low, high = loss_range or UNIT_RANGE
        whole = (low, high) == UNIT_RANGE and not runs.summaries["encoding"].any()
        clips = runs.summaries["lowest"].min() < low or runs.summaries["highest"].max() > high
        scale = Scale(float(low), float(high), bool(clips))
        # 0 and 1 are levels of every grid, so finer ones would only add empty rows.
        return cls(
            TableShape(2 if whole else levels, runs.experiment.roles), scale, whole, len(runs)
        )


@dataclass(frozen=True)
class Job:
    """Some runs, over some cells of one part."""

    database: Database
    counter: Counter
    experiment: int
    runs: slice
    ids: Array
    encodings: Array
    part: int
    part_cells: int
    cells: slice
    pool: bool
    reduce: Reduce | None  # given where the job has all the runs of its groups

    def part_bytes(self, encoding: int) -> int:
        return self.part_cells * cell_bytes(self.counter.shape.roles, encoding)


class Block(NamedTuple):
    """What `reduce` made of the table of some neighbouring groups."""

    group: int  # the supersample in the conditional scope, else 0
    result: Array


def run_job(job: Job) -> tuple[Any, Array | None]:
    """The job's table, reduced if it may be, and its runs' sums unless the counts are whole."""
    counter, cells = job.counter, job.cells.stop - job.cells.start
    table = empty_table(counter.shape, counter.runs, cells, counter.whole_counts, job.pool)
    sums = (_count if counter.whole_counts else _spread)(job, table)
    if job.pool:
        table = Table.of(table.total())
    return job.reduce(table) if job.reduce else table, sums


def _count(job: Job, table: Table) -> None:
    size = runs_per_read(job.part_bytes(Encoding.BITS))
    for ids in chunks(job.ids.tolist(), size):
        joined = read_joined_bits(job.database, job.experiment, ids, job.part)
        codes = np.frombuffer(joined, np.uint8).reshape(len(ids), job.part_cells)
        count_codes(codes[:, job.cells], table, job.pool)


def _spread(job: Job, table: Table) -> Array:
    shape, sums = job.counter.shape, np.zeros((len(job.ids), RUN_SUMS))
    for encoding in sorted(set(job.encodings.tolist())):
        calls = runs_per_read(job.part_bytes(encoding)) // RUNS_PER_CALL
        size = max(calls, 1) * RUNS_PER_CALL
        for places in chunks(np.flatnonzero(job.encodings == encoding).tolist(), size):
            sums[places] = spread_losses(
                _read(job, places, encoding), shape, job.counter.scale, table, job.pool
            )
    return sums


def _read(job: Job, places: Sequence[int], encoding: int) -> list[tuple[Array, Array]]:
    ids = job.ids[places].tolist()
    parts = read_parts(job.database, job.experiment, ids, job.part, job.part_bytes(encoding))
    runs = (decode(part, encoding, job.counter.shape.roles) for part in parts)
    dtype = np.float64 if encoding == Encoding.FLOAT64 else np.float32
    return [(codes[job.cells], x[:, job.cells].astype(dtype, copy=False)) for codes, x in runs]


def _plan(
    database: Database, runs: RunSet, counter: Counter, scope: Scope, reduce: Reduce
) -> Iterator[tuple[int, bool, Job]]:
    """Each job, with its group and whether it is the last of its block."""
    pool = scope == "pooled"
    groups = runs.spans.values() if scope == "conditional" else [slice(0, len(runs))]
    spans = part_spans(runs.experiment.tasks * runs.experiment.samples)
    encodings = runs.summaries["encoding"]
    # Adding jobs' tables takes time, unless they are pooled, but two jobs can use two cores.
    half = len(runs) * spans[-1][1] // 2
    observations = SMALL_JOB if pool else min(max(half, SMALL_JOB), LARGE_JOB)
    for group, span in enumerate(groups):
        for part, (start, stop) in enumerate(spans):
            cells = stop - start
            width = cells if pool else min(cells, TABLE_BYTES // (8 * counter.shape.rows))
            most = observations // width + 1
            for first_cell in range(0, cells, width):
                for first in range(span.start, span.stop, most):
                    own = slice(first, min(first + most, span.stop))
                    job = Job(
                        database, counter, runs.experiment.id, own, runs.ids[own], encodings[own],
                        part, cells, slice(first_cell, min(first_cell + width, cells)), pool, None,
                    )  # fmt: skip
                    alone = own == span and not pool
                    last = own.stop == span.stop and (stop == spans[-1][1] or not pool)
                    yield group, last, replace(job, reduce=reduce) if alone else job


class Tally:
    """Starts counting at once, so that the caller can do other work before reading `blocks`."""

    def __init__(
        self, backend: Backend, runs: RunSet, counter: Counter, scope: Scope, reduce: Reduce
    ) -> None:
        self._executor, self._threads = backend.executor_for(runs), backend.threads
        self._reduce = reduce
        self._plan = _plan(backend.database, runs, counter, scope, reduce)
        self._started: deque[tuple[int, bool, Job, Future[tuple[Any, Array | None]]]] = deque()
        self.run_sums = np.zeros((len(runs), RUN_SUMS))
        self._start(range(JOBS_AHEAD))

    def _start(self, slots: Iterable[int]) -> None:
        for _, (group, last, job) in zip(slots, self._plan, strict=False):
            self._started.append((group, last, job, self._executor.submit(run_job, job)))

    def blocks(self) -> Iterator[Block]:
        """In the order of groups, then cells. It is fixed, so every executor gives equal sums."""
        total = None
        while self._started:
            group, last, job, future = self._started.popleft()
            result, sums = future.result()
            self._start(range(1))
            if sums is not None:
                self.run_sums[job.runs] += sums
            if job.reduce:
                yield Block(group, result)
                continue
            if total is None:
                total = np.require(result.blocks, requirements="W")  # a cluster's may be read-only
            else:
                total += result.blocks
            if last:
                table, total = Table(total, result.groups), None
                yield from (Block(group, x) for x in self._reduced(table, job.pool))

    def _reduced(self, table: Table, pool: bool) -> Iterable[Array]:
        if pool or self._started:
            return [self._reduce(pooled(table) if pool else table)]
        return self._threads.map(self._reduce, table.halves())  # or a core would now be idle
