"""Each cell's information in a stored analysis."""

from functools import partial

import numpy as np

from models.analyses import Report
from models.common import UNIT_RANGE
from models.trust import InformationMap, InformationQuery, Leak
from services.analysis.tally import Counter, Tally
from services.arrays import Array
from services.backend import Backend
from services.errors import Invalid, listed, shown
from services.information.bounds import INFORMATION, QUANTITIES
from services.information.evaluate import group_values
from services.information.tables import Table, TableShape
from services.storage.analyses import get_report, runs_of
from services.storage.consistency import on_consistent_runs
from services.storage.runs import RunSet

MOST_CELLS = 2**18  # in one answer

NOISY = (
    "Each value is estimated from the runs alone, so a cell that leaks nothing can score above 0, "
    "and the top cells are partly the luckiest. Confirm them with more runs."
)
ONE_SUPERSAMPLE = (
    "The cells of other supersamples hold other data. A sample's position also holds different "
    "data in each task, so per_sample shows effects of position, not of one example."
)
POSITIONS = (
    "In the unconditional scope a cell is a position, filled by different data in each "
    "supersample. Use the conditional scope to find the examples that leak."
)


@on_consistent_runs
def information_map(
    backend: Backend, analysis_id: str, query: InformationQuery | None = None
) -> InformationMap:
    query = query or InformationQuery()
    report = get_report(backend.database, analysis_id)
    _check(report, query)
    runs, supersample = _chosen_runs(runs_of(backend.database, report), report, query)
    counter = Counter.of(runs, report.levels, report.loss_range)
    reduce = partial(_per_cell, counter.shape, report.estimator == "balanced", query.term)
    tally = Tally(backend, runs, counter, report.scope, reduce)
    information, *risks = np.hstack([block.result for block in tally.blocks()])

    low, high = report.loss_range or UNIT_RANGE
    leaks = []
    for cell in _largest(information, query.top).tolist():
        task, sample = divmod(cell, report.samples)
        train, test = (low + (high - low) * float(risk[cell]) for risk in risks)
        value = float(information[cell])
        leaks.append(Leak(task=task, sample=sample, information=value, train=train, test=test))
    grid = information.reshape(report.tasks, report.samples)
    stop = query.first_task + max(MOST_CELLS // report.samples, 1)
    return InformationMap(
        analysis=report.id,
        scope=report.scope,
        supersample=supersample,
        runs=len(runs),
        term=INFORMATION[query.term],
        mean=float(grid.mean()),
        first_task=query.first_task,
        next_task=stop if stop < report.tasks else None,
        cells=grid[query.first_task : stop].tolist(),
        per_task=grid.mean(axis=1).tolist(),
        per_sample=grid.mean(axis=0).tolist(),
        top=leaks,
        notes=[NOISY, POSITIONS if supersample is None else ONE_SUPERSAMPLE],
    )


def _check(report: Report, query: InformationQuery) -> None:
    if report.scope == "pooled":
        detail = "A pooled analysis puts all cells in one group, so it has no value for each."
        raise Invalid(detail, "id", "Analyse with the conditional scope, on 16 or more runs.")
    if INFORMATION[query.term] not in report.information:
        reason = report.not_applicable["ecmi_sqrt" if query.term == "quad" else "ld_sqrt"]
        detail = f"This analysis has no {INFORMATION[query.term]}: {reason}."
        raise Invalid(detail, "term" if report.information else "id")
    if query.first_task >= report.tasks:
        raise Invalid(f"There are {report.tasks} tasks, counted from 0.", "first_task")


def _chosen_runs(
    runs: RunSet, report: Report, query: InformationQuery
) -> tuple[RunSet, str | None]:
    if report.scope == "unconditional":
        if query.supersample is not None:
            detail = "An unconditional analysis takes each cell over all supersamples."
            raise Invalid(detail, "supersample", "Leave it out, or use the conditional scope.")
        return runs, None
    supersample = query.supersample or runs.supersamples[0]
    if supersample not in runs.spans:
        detail = f"This analysis used no supersample {shown(supersample)}."
        raise Invalid(detail, "supersample", f"Choose one of {listed(map(shown, runs.spans))}.")
    return runs.subset(np.arange(len(runs))[runs.spans[supersample]]), supersample


def _per_cell(shape: TableShape, balanced: bool, term: str, table: Table) -> Array:
    rows = [QUANTITIES.index(name) for name in (term, "train", "test")]
    return group_values(table, shape, balanced)[rows]


def _largest(values: Array, count: int) -> Array:
    """The places of the largest positive values, largest first and then in order."""
    count = min(count, len(values))
    least = np.partition(values, -count)[-count] if count else np.inf
    places = np.flatnonzero((values >= least) & (values > 0))
    return places[np.argsort(-values[places], kind="stable")[:count]]
