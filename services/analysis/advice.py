"""What a convergence result says in words."""

from typing import NamedTuple

import numpy as np

from models.analyses import Report
from models.trust import Limit
from services.arrays import Array
from services.information.scope import ENOUGH

JUDGED = ("ld_sqrt", "fast_rate")  # one of each family; they apply wherever any bound does
SETTLED = 0.1  # an error below this share of a bound changes no conclusion

ESTIMATE = (
    "A limit is an estimate of what the bound would be with unlimited runs on these supersamples. "
    "It is not guaranteed and does not replace the reported bound. Its 95% interval leaves out "
    "the draw of the supersamples."
)
ESTIMATE_FOR_FRESH_DATA = (
    "A limit is an estimate of what the bound would be with unlimited runs, each on a new "
    "supersample. It is not guaranteed and does not replace the reported bound."
)
FLOOR = (
    "The noise floor is what a bound gives when masks are shuffled across runs, so that they "
    "carry no information. Do not subtract it: that lands far below the truth."
)


class Refusal(NamedTuple):
    """Why a report gets no limits."""

    reason: str
    fix: str | None = None  # where more runs are not the answer


class Advice(NamedTuple):
    more_runs_help: bool | None
    more_supersamples_help: bool | None
    advice: str


def notes(report: Report, has_limits: bool, share_of_cells: float) -> list[str]:
    found = []
    if has_limits:
        found.append(ESTIMATE_FOR_FRESH_DATA if report.runs == report.supersamples else ESTIMATE)
    if report.bounds:
        found.append(FLOOR)
    if 0 < share_of_cells < 1:
        note = (
            f"These come from a random {100 * share_of_cells:.3g}% of the cells. The limits' "
            "intervals include the error of that."
        )
        if report.scope == "pooled":
            note += " A pooled noise floor from part of the cells errs high."
        found.append(note)
    return found


def advise(
    report: Report, run_counts: Array, limits: dict[str, Limit], refusal: Refusal | None
) -> Advice:
    if not report.bounds:
        reason = report.not_applicable[JUDGED[0]]
        return Advice(None, None, f"No bound applies, so none can converge: {reason}.")
    if refusal:
        words = f"No limit is offered: {refusal.reason}. {refusal.fix or 'More runs would help.'}"
        return Advice(None if refusal.fix else True, None, words)
    runs_help, about_runs = _about_runs(report, limits)
    supersamples_help, about_supersamples = _about_supersamples(report, run_counts, limits)
    return Advice(runs_help, supersamples_help, f"{about_runs} {about_supersamples}")


def _distance(report: Report, limits: dict[str, Limit], name: str) -> float:
    """How far the reported value may be from its limit."""
    value, limit = report.bounds[name].value, limits[name]
    return max(value - limit.low, limit.high - value)


def _about_runs(report: Report, limits: dict[str, Limit]) -> tuple[bool, str]:
    for name in JUDGED:
        value, limit = report.bounds[name].value, limits[name]
        if _distance(report, limits, name) > SETTLED * value:
            return True, (
                f"More runs would help: {name} is {value:.3g} now, and its limit is estimated at "
                f"{limit.value:.3g} ({limit.low:.3g} to {limit.high:.3g})."
            )
    names = " and ".join(JUDGED)
    return (
        False,
        f"More runs would change little: {names} are within {SETTLED:.0%} of their limits.",
    )


def _about_supersamples(
    report: Report, run_counts: Array, limits: dict[str, Limit]
) -> tuple[bool | None, str]:
    if report.supersamples == 1:
        return True, (
            "More supersamples would help: with one, nothing shows how much the bounds depend on "
            "the draw of the data."
        )
    if report.scope != "conditional":
        if report.supersamples < ENOUGH:
            return True, f"More supersamples would help: this scope wants {ENOUGH} or more."
        return None, "In this scope, give each new run a new supersample."
    # A bound weighs supersamples by their runs, so uneven ones average out less.
    weights = run_counts / run_counts.sum()
    errors = {
        name: 2 * spread.deviation * float(np.linalg.norm(weights))
        for name in JUDGED
        if (spread := report.bounds[name].spread)
    }
    for name, error in errors.items():
        if error > SETTLED * report.bounds[name].value:
            compared = "more" if error > _distance(report, limits, name) else "less"
            return True, (
                f"More supersamples would help: their draw moves {name} by about {error:.2g} (two "
                f"standard errors), which is {compared} than the number of runs may."
            )
    return False, (
        f"More supersamples would change little: their draw moves these bounds by under "
        f"{SETTLED:.0%} (two standard errors)."
    )
