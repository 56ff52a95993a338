"""A report's values for each independent unit, and the intervals that follow from them."""

import numpy as np

from models.analyses import Interval, Uncertainty, Units
from models.common import GAPS
from services.arrays import Array
from services.information.tables import MASKS, ROLES
from services.keys import digest
from services.statistics.intervals import half_width, is_constant, rare_error_lean, variance_of_mean
from services.storage.runs import RunSet

ACROSS_SUPERSAMPLES = "The intervals are for the mean over fresh supersamples and masks."
ACROSS_RUNS = (
    "The intervals hold given this supersample. They cover the masks and the training noise, "
    "not the draw of the data, which usually matters more."
)


def with_gaps(risks: Array) -> dict[str, Array]:
    """Each risk of `risks` [..., roles], and each gap between them."""
    named = dict(zip(ROLES, np.moveaxis(risks, -1, 0), strict=False))
    gaps = {gap: named[a] - named[b] for gap, (a, b) in GAPS.items() if a in named and b in named}
    return named | gaps


def supersample_means(runs: RunSet, values: Array) -> Array:
    """Of `values` [runs, columns]."""
    sums: Array = np.add.reduceat(values, [span.start for span in runs.spans.values()])
    means: Array = sums / runs.run_counts[:, None]
    return means


def independent_runs(runs: RunSet, run_risks: Array, repeats: bool) -> dict[str, Array]:
    """The risks and gaps of each run, where there is only one supersample."""
    if len(runs.spans) > 1:
        return {}
    # In the order of their masks, the runs of two experiments that share masks line up.
    masks = runs.summaries["mask_digest"]
    order = np.unique(masks, return_index=True)[1] if repeats else masks.argsort(kind="stable")
    return with_gaps(run_risks[order])


def unit_values(
    runs: RunSet, supersample_risks: Array, bounds: dict[str, Array], by_run: dict[str, Array]
) -> Units:
    masks = runs.summaries["mask_digest"]
    return Units(
        supersample=list(runs.spans),
        runs=runs.run_counts.tolist(),
        masks=[digest(np.sort(masks[span]).data)[:8].hex() for span in runs.spans.values()],
        values={name: x.tolist() for name, x in with_gaps(supersample_risks).items()},
        bounds={name: x.tolist() for name, x in bounds.items()},
        run_values={name: by_run[name].tolist() for name in ("test", "gap") if by_run},
    )


def intervals(
    units: Units,
    by_run: dict[str, Array],
    centres: dict[str, float],
    risk_range: tuple[float, float],
) -> tuple[dict[str, Interval], Uncertainty]:
    values = np.array([(by_run or units.values)[name] for name in centres])
    weights = np.ones(values.shape[1]) if by_run else np.array(units.runs, float)
    missing: dict[str, str] = {}
    if not units.bounds or units.run_values:
        missing["spread"] = "it needs bounds in the conditional scope, on two or more supersamples"
    if len(weights) < 2:
        missing |= dict.fromkeys(centres, "there is only one independent run")
        meaning = "No interval can be given from one independent run."
        return {}, Uncertainty(across=None, meaning=meaning, not_available=missing)

    variances = variance_of_mean(values, weights)
    # Centres that are not the units' means were reweighted, which can add noise of its own.
    moved = values @ weights / weights.sum() - list(centres.values())
    if (np.square(moved) > 1e-9 * variances).any():
        variances *= 1 + MASKS / sum(units.runs)
    widths = half_width(variances, len(weights) - 1).tolist()
    errors = {name: centres[name] - risk_range[0] for name in ROLES if name in centres}
    found = {}
    for (name, centre), width, variance, constant in zip(
        centres.items(), widths, variances.tolist(), is_constant(values), strict=True
    ):
        low, high = risk_range if name in ROLES else (-np.inf, np.inf)
        if constant:
            missing[name] = "it never varied, so its spread is unknown"
        else:
            lean = rare_error_lean(variance, *(errors[risk] for risk in GAPS.get(name, [name])))
            found[name] = Interval(
                low=max(centre - width + min(lean, 0), low),
                high=min(centre + width + max(lean, 0), high),
            )
    if units.run_values:
        return found, Uncertainty(across="runs", meaning=ACROSS_RUNS, not_available=missing)
    return found, Uncertainty(
        across="supersamples", meaning=ACROSS_SUPERSAMPLES, not_available=missing
    )
