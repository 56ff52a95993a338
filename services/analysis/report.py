"""Puts a report together from measured means, in the loss's own units."""

import math
from datetime import UTC, datetime

import numpy as np

from models.analyses import BoundValue, Options, Report
from models.common import UNIT_RANGE, Risks
from services.analysis import remarks
from services.analysis.measure import Measured, Measurement
from services.analysis.selection import METHOD_VERSION, Selection
from services.analysis.uncertainty import (
    independent_runs,
    intervals,
    supersample_means,
    unit_values,
    with_gaps,
)
from services.arrays import Array
from services.backend import Backend
from services.checks.protocol import REPEATED_MASKS, check_protocol
from services.information.bounds import (
    BOUNDS,
    INFORMATION,
    QUANTITIES,
    close_bounds,
    refusal,
    scaled_variance,
)
from services.information.tables import ROLES, TableShape
from services.storage.analyses import Analysis
from services.storage.runs import RunSet

WITHHELD = "masks repeat, which makes the plugin estimate falsely small; use the balanced estimator"


def compute(backend: Backend, selection: Selection) -> Analysis:
    runs, options, choice = selection.used, selection.options, selection.choice
    experiment = runs.experiment
    low, high = options.loss_range or UNIT_RANGE
    outside = remarks.outside_range(runs, options)
    measurement = None if outside else Measurement(backend, runs, options, choice.scope)
    findings = check_protocol(selection.everything)  # while the counting goes on
    run_risks = raw = runs.summaries["risks"][:, : experiment.roles]

    measured = measurement.result() if measurement else None
    repeats = any(warning.code == REPEATED_MASKS for warning in findings.warnings)
    if measured is None:
        risks, risk_range = raw.mean(axis=0), (-math.inf, math.inf)
        refused = {bound.name: outside for bound in BOUNDS if outside}
    else:
        scaled_risks = np.clip(measured.means[: experiment.roles], 0, 1)
        risks, run_risks = (low + (high - low) * x for x in (scaled_risks, measured.run_risks))
        risk_range = low, high
        refused = _refusals(runs, options, measured, repeats)
    bounds, each = _bounds(runs, options, measured, refused) if measured else ({}, {})
    if measured and measured.supersample_means is not None:
        by_supersample = low + (high - low) * measured.supersample_means[:, : experiment.roles]
    else:
        by_supersample = supersample_means(runs, run_risks)

    by_run = independent_runs(runs, run_risks, repeats)
    units = unit_values(runs, by_supersample, each, by_run)
    values = {name: float(value) for name, value in with_gaps(risks).items()}
    found_intervals, uncertainty = intervals(units, by_run, values, risk_range)
    share_clipped = measured.share_clipped if measured else 0.0
    report = Report(
        **options.model_dump(exclude={"scope"}),
        **{name: value for name, value in values.items() if name not in ROLES},
        id=selection.id,
        experiment=experiment.name,
        scope=choice.scope,
        scope_reason=choice.reason,
        runs=len(runs),
        runs_left_out=len(selection.everything) - len(runs),
        supersamples=len(runs.spans),
        supersamples_left_out=[s for s in selection.everything.spans if s not in runs.spans],
        tasks=experiment.tasks,
        samples=experiment.samples,
        risks=_risks(risks),
        raw_risks=_risks(raw.mean(axis=0)),
        share_clipped=share_clipped,
        intervals=found_intervals,
        uncertainty=uncertainty,
        information=_information(measured, refused) if measured else {},
        bounds=bounds,
        not_applicable=refused,
        warnings=findings.warnings
        + remarks.warnings(selection, bounds, values["gap"], share_clipped),
        notes=findings.notes + remarks.notes(selection, bool(bounds)),
        retracted_runs=0,
        method_version=METHOD_VERSION,
        created_at=datetime.now(UTC),
    )
    return Analysis(report, units, runs)


def known_range(report: Report) -> list[float] | None:
    """The range of the report's losses, after any clipping. None if they are unbounded."""
    in_unit_range = report.bounds or WITHHELD in report.not_applicable.values()
    return report.loss_range or (list(UNIT_RANGE) if in_unit_range else None)


def _risks(values: Array) -> Risks:
    return Risks(**dict(zip(ROLES, values.tolist(), strict=False)))


def _refusals(runs: RunSet, options: Options, measured: Measured, repeats: bool) -> dict[str, str]:
    if repeats and options.estimator == "plugin":
        return {bound.name: WITHHELD for bound in BOUNDS}
    shape = TableShape(options.levels, runs.experiment.roles)
    reasons = {b.name: refusal(b, shape, measured.zero_one, measured.means[0]) for b in BOUNDS}
    return {name: reason for name, reason in reasons.items() if reason}


def _information(measured: Measured, refused: dict[str, str]) -> dict[str, float]:
    return {
        label: float(measured.means[QUANTITIES.index(term)])
        for term, label in INFORMATION.items()
        if ("ecmi_sqrt" if term == "quad" else "ld_sqrt") not in refused
    }


def _bounds(
    runs: RunSet, options: Options, measured: Measured, refused: dict[str, str]
) -> tuple[dict[str, BoundValue], dict[str, Array]]:
    """Each bound that applies, and its value on each supersample where the scope has one."""
    low, high = options.loss_range or UNIT_RANGE
    means, spans = measured.means[None], [slice(None)]
    if measured.supersample_means is not None:
        means, spans = (
            np.vstack([means, measured.supersample_means]),
            [*spans, *runs.spans.values()],
        )
    train = measured.run_risks[:, 0]
    variances = np.array([scaled_variance(train[span], options.variance_gamma) for span in spans])
    closed = close_bounds(means, variances)
    applying = [bound for bound in BOUNDS if bound.name not in refused]
    values = (high - low) * np.array([closed[b.name]["value"] for b in applying]).reshape(
        -1, len(means)
    )
    spreads: list[dict[str, float] | None] = [None] * len(applying)
    if len(means) > 2:
        each = values[:, 1:]
        columns = np.array([each.min(axis=1), each.max(axis=1), each.std(axis=1, ddof=1)])
        spreads = [{"low": a, "high": b, "deviation": c} for a, b, c in columns.T.tolist()]
    bounds, room = {}, 1 - 1e-12 - float(means[0, 0])
    for bound, value, spread in zip(applying, values[:, 0].tolist(), spreads, strict=True):
        details = {key: y for key, x in closed[bound.name].items() if (y := x.item(0)) < math.inf}
        bounds[bound.name] = BoundValue(
            **details | {"value": value, "spread": spread},
            source=bound.source,
            vacuous=details["value"] >= room,
            two_sided=bound.two_sided,
        )
    return bounds, dict(zip(bounds, values[:, 1:], strict=True)) if len(means) > 1 else {}
