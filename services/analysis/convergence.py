"""An analysis's noise floors, curves and limits, computed once and stored."""

import numpy as np

from models.analyses import Report
from models.common import UNIT_RANGE
from models.trust import Convergence, CurvePoint, Limit
from services.analysis import advice
from services.analysis.subsample import read_sample
from services.analysis.tally import Counter
from services.arrays import Floats
from services.backend import Backend
from services.convergence.limit import Estimate, limit_of
from services.convergence.panels import Sample
from services.convergence.resampling import curve, noise_floor, share_of
from services.information.bounds import BOUNDS
from services.storage.analyses import find_result, get_report, runs_of, store_result
from services.storage.consistency import on_consistent_runs
from services.storage.database import Database
from services.storage.runs import RunSet

# Raise it with any change to these numbers, so that stored ones are not reused.
METHOD_VERSION = 1
KIND = f"convergence-{METHOD_VERSION}"
SEED = 0
LEAST_RUNS = 8  # with fewer, an example has not been seen twice in each role
LEAST_POOLED_RUNS = 4
MOST_LEVELS = 4  # at 16, some intervals held the truth in under 80% of trials
NOT_FAIR_RUNS = ("repeated_masks", "biased_masks", "dependent_masks", "trend_over_runs")


def stored_convergence(database: Database, analysis_id: str) -> Convergence | None:
    body = find_result(database, analysis_id, KIND)
    return None if body is None else Convergence.model_validate_json(body)


@on_consistent_runs
def convergence(backend: Backend, analysis_id: str) -> Convergence:
    database = backend.database
    if stored := stored_convergence(database, analysis_id):
        return stored
    report = get_report(database, analysis_id)
    result = _compute(database, report, runs_of(database, report))
    store_result(database, analysis_id, KIND, result.model_dump_json())
    return result


def _compute(database: Database, report: Report, runs: RunSet) -> Convergence:
    rng = np.random.default_rng(SEED)
    limit: dict[str, Limit] = {}
    floor: dict[str, float] = {}
    points: list[CurvePoint] = []
    share = 0.0
    refusal = _why_no_limit(report, runs)
    if report.bounds:
        sample = read_sample(database, runs, report, rng)
        share, shuffled = sample.share, noise_floor(sample, rng)
        floor, points = _named(report, shuffled), _curve(report, runs, sample, rng)
        limit = {} if refusal else _limits(report, limit_of(sample, shuffled, rng))
    verdict = advice.advise(report, runs.run_counts, limit, refusal)
    return Convergence(
        analysis=report.id,
        scope=report.scope,
        limit=limit,
        limit_not_offered=report.not_applicable
        | (dict.fromkeys(report.bounds, refusal.reason) if refusal else {}),
        noise_floor=floor,
        curve=points,
        **verdict._asdict(),
        notes=advice.notes(report, bool(limit), share),
        share_of_cells=share,
        method_version=METHOD_VERSION,
    )


def _why_no_limit(report: Report, runs: RunSet) -> advice.Refusal | None:
    if broken := [warning.code for warning in report.warnings if warning.code in NOT_FAIR_RUNS]:
        reason = f"it needs independent runs with fair masks, and the report warns of {broken[0]}"
        return advice.Refusal(reason, "Fix that first.")
    levels = Counter.of(runs, report.levels, report.loss_range).shape.levels
    if report.scope != "pooled" and levels > MOST_LEVELS:
        reason = f"its interval is not reliable above {MOST_LEVELS} levels"
        return advice.Refusal(reason, "Analyse with fewer levels, which also need fewer runs.")
    if report.scope == "conditional":
        if 2 * runs.run_counts[runs.run_counts >= LEAST_RUNS].sum() <= report.runs:
            reason = f"it needs most runs to be in supersamples with at least {LEAST_RUNS} runs"
            return advice.Refusal(reason)
    elif report.runs < (least := LEAST_POOLED_RUNS if report.scope == "pooled" else LEAST_RUNS):
        return advice.Refusal(f"it needs at least {least} runs")
    if report.scope == "pooled" and not np.ptp(runs.summaries["risks"], axis=0).any():
        return advice.Refusal("every run has the same risks, so nothing shows how far off they are")
    return None


def _named(report: Report, values: Floats) -> dict[str, float]:
    """The bounds that apply, in the loss's units."""
    low, high = report.loss_range or UNIT_RANGE
    each = zip(BOUNDS, ((high - low) * values).tolist(), strict=True)
    return {bound.name: value for bound, value in each if bound.name in report.bounds}


def _shifted(report: Report, shift: Floats) -> dict[str, float]:
    """Only changes are taken from the sample of cells, which cancels most of its own error."""
    return {
        name: max(report.bounds[name].value + change, 0.0)
        for name, change in _named(report, shift).items()
    }


def _curve(
    report: Report, runs: RunSet, sample: Sample, rng: np.random.Generator
) -> list[CurvePoint]:
    whole = sample.close(sample.means(sample.whole_table))
    counts = runs.run_counts if report.scope == "conditional" else np.array([report.runs])
    points = []
    for share, values in [*curve(sample, rng), (1.0, whole)]:
        total = int(share_of(counts, share).sum())
        each = max(total / report.supersamples, 1)
        bounds = _shifted(report, values - whole)
        points.append(CurvePoint(runs=total, runs_per_supersample=each, bounds=bounds))
    return points


def _limits(report: Report, estimate: Estimate) -> dict[str, Limit]:
    shift, below, above = estimate
    # No bound's limit is below the true gap, so no estimate is put below the measured one.
    values = {name: max(value, report.gap) for name, value in _shifted(report, shift).items()}
    lows, rises = _shifted(report, shift - below), _named(report, above)
    return {
        name: Limit(value=value, low=lows[name], high=value + rises[name])
        for name, value in values.items()
    }
