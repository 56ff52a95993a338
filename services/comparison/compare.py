"""Gathers the reports of a comparison, with the same options and one scope."""

from typing import Any
from urllib.parse import urlencode

import numpy as np

from models.analyses import Options, Report, Scope
from models.comparison import MAX_ROWS, Comparison, ComparisonQuery, Estimate, Row
from services.analysis.analyse import report_of
from services.analysis.convergence import convergence, stored_convergence
from services.analysis.selection import select
from services.backend import Backend
from services.comparison import fairness
from services.comparison.differences import differences
from services.comparison.overlays import overlays
from services.errors import Invalid
from services.information.scope import ENOUGH, choose_scope
from services.storage import experiments
from services.storage.analyses import get_report
from services.storage.consistency import on_consistent_runs
from services.storage.database import Database
from services.storage.runs import RunSet, select_runs
from services.storage.tags import tags_by_name

MAX_STEPS = 25  # of one experiment in a curve
FEW_ROWS = 10  # whose limits are estimated unasked


@on_consistent_runs
def compare(backend: Backend, query: ComparisonQuery) -> Comparison:
    database = backend.database
    if not (query.experiment or query.analysis or query.prediction or query.gradients):
        raise Invalid(
            "There is nothing to compare.", "experiment", "Add ?experiment=a&experiment=b."
        )
    reports = [get_report(database, analysis_id) for analysis_id in query.analysis]
    reports = list({r.id: r for r in reports + _analysed(backend, query)}.values())
    tags = tags_by_name(database, {report.experiment for report in reports})
    # Only JSON holds the differences, and only it and CSV the limits.
    with_differences, with_limits = query.format == "json", query.format in ("json", "csv")
    estimate = query.limits == "all" or (query.limits == "auto" and len(reports) <= FEW_ROWS)
    rows = [
        Row(
            **dict(report),
            tags=tags.get(report.experiment, {}),
            runs_per_supersample=report.runs / report.supersamples,
            limit=_limits(backend, report, estimate) if with_limits else None,
            marks=marks,
        )
        for report, marks in zip(reports, fairness.marks(reports, query.x == "step"), strict=True)
    ]
    scopes = {row.scope for row in rows}
    return Comparison(
        scope=scopes.pop() if len(scopes) == 1 else None,
        rows=rows,
        differences=differences(database, rows) if with_differences else [],
        overlays=overlays(database, query, reports),
        warnings=fairness.warnings(rows),
        permalink=f"/v1/comparison?{urlencode(pinned(rows, query), doseq=True)}",
    )


def pinned(rows: list[Row], query: ComparisonQuery) -> dict[str, Any]:
    """The parameters that ask for these very analyses again, whatever is uploaded meanwhile."""
    kept = {"prediction", "gradients", "x", "group", "bound"}
    if query.gradients:
        kept.add("loss_range")  # it scales the bound of an experiment that has no row
    return {"analysis": [row.id for row in rows]} | query.model_dump(
        include=kept, exclude_none=True
    )


def _limits(backend: Backend, report: Report, estimate: bool) -> dict[str, Estimate] | None:
    found = stored_convergence(backend.database, report.id)
    if found is None and estimate and not report.retracted_runs:
        found = convergence(backend, report.id)
    return {name: Estimate(**dict(x)) for name, x in found.limit.items()} if found else None


def _analysed(backend: Backend, query: ComparisonQuery) -> list[Report]:
    options = Options(**query.model_dump(include=set(Options.model_fields)))
    wanted = [
        (name, options.model_copy(update={"step": step}))
        for name in dict.fromkeys(query.experiment)
        for step in (_steps(backend.database, name, options) if query.x == "step" else [query.step])
    ]
    if len(wanted) + len(query.analysis) > MAX_ROWS:
        raise Invalid(f"A comparison has at most {MAX_ROWS} rows.", "experiment", "Choose fewer.")
    chosen = [select_runs(backend.database, name, own) for name, own in wanted]
    natural = [choose_scope(None, runs.run_counts).scope for runs in chosen]
    common = _common_scope(natural, chosen) if options.scope == "auto" else options.scope
    reports = []
    for runs, own in zip(chosen, natural, strict=True):
        # Where `auto` gives the common scope anyway, the experiment's usual report is reused.
        scope = "auto" if options.scope == "auto" and own == common else common
        reports.append(
            report_of(backend, select(runs, options.model_copy(update={"scope": scope})))[0]
        )
    return reports


def _common_scope(natural: list[Scope], chosen: list[RunSet]) -> Scope:
    if len(set(natural)) == 1:
        return natural[0]
    return "unconditional" if all(len(runs.spans) >= ENOUGH for runs in chosen) else "pooled"


def _steps(database: Database, name: str, options: Options) -> list[int | None]:
    """Evenly spaced among the logged ones, with the first and the last."""
    with database.read() as connection:
        series = experiments.series(connection, experiments.find(connection, name))
    steps = sorted({entry.step for entry in series if options.loss in (None, entry.loss)})
    places = np.linspace(0, len(steps) - 1, min(len(steps), MAX_STEPS)).round().astype(int)
    return [steps[place] for place in places] or [None]
