"""The bounds that unlimited runs would give, with intervals. Values are [BOUNDS]."""

from typing import NamedTuple

import numpy as np

from services.arrays import Floats
from services.convergence.examples import exact_table, examples_of, replicate
from services.convergence.margins import DRAWS, draw_risks
from services.convergence.panels import Sample
from services.convergence.resampling import repeats, run_variance
from services.statistics.intervals import half_width

BATCHES = 16
LEAST_REPLICATES = 2
CLEAR = 1.5  # jackknife deviations, which are on the large side

# No resampling shows the error of the model itself. These allowances for it, as shares of the
# distance extrapolated, were set on the tuning logs of benchmarks/accuracy.py.
MODEL_ERROR_BELOW = 0.1  # runs cannot tell cells with little information from cells with none
MODEL_ERROR_ABOVE = 0.05
MODEL_ERROR_LEVELS = 0.4  # above 2 levels the beta law's shape matters too
FRACTIONS = 1.25  # widens intervals where losses are not 0 or 1, and their noise is modelled
HIDDEN_TASKS = 1.5  # widens intervals where a pair's two losses depend through a hidden mask


class Estimate(NamedTuple):
    shift: Floats  # the limit minus the bound on the sample
    below: Floats  # from the limit to the ends of its interval
    above: Floats


def limit_of(sample: Sample, floor: Floats, rng: np.random.Generator) -> Estimate:
    """The bounds on the cells' exact laws, averaged over the posterior of those laws."""
    if sample.pool:
        return _pooled_limit(sample, floor, rng)
    examples, observed = examples_of(sample), sample.cell_values(sample.whole_table)
    every = DRAWS // max(repeats(sample), LEAST_REPLICATES)
    draws, replicates, modelled = [], [], np.zeros_like(observed)
    for index, draw in enumerate(draw_risks(*examples.evidence(), rng)):
        risks = draw.reshape(examples.sums.shape)
        values = sample.cell_values(exact_table(examples, risks, sample.shape))
        modelled += values / DRAWS
        draws.append(sample.weights @ values)
        if index % every == 0:
            replicates.append(sample.bounds(replicate(sample, examples, risks, rng)))
    now = sample.close(sample.weights @ observed)
    over_runs, freedom = run_variance(sample, rng)

    # Logs simulated from a right model give the bounds that the real one gave. What differs
    # beyond noise is added back, so that with many runs the limit follows the data, not the model.
    misfit = now - np.mean(replicates, axis=0)
    doubt = np.maximum(misfit**2 + over_runs, np.finfo(float).tiny)
    shift = sample.close(sample.weights @ modelled) - now + misfit**3 / doubt

    # The jackknife counts twice the noise that the posterior holds already.
    variance = sample.close(np.array(draws)).var(axis=0) + over_runs / 2 + misfit**2 / 2
    variance += _cell_variance(sample, observed, modelled)
    if examples.dispersion.min() < 1:
        variance *= FRACTIONS**2
    if sample.hides_tasks:
        variance *= HIDDEN_TASKS**2
    shares = [MODEL_ERROR_BELOW, MODEL_ERROR_ABOVE]
    if sample.shape.levels > 2:
        shares[1] = MODEL_ERROR_LEVELS
    below, above = (half_width(variance + (share * shift) ** 2, freedom) for share in shares)
    # A bound that is not clearly above its noise floor may have no information behind it.
    unclear = now - floor < CLEAR * np.sqrt(over_runs)
    return Estimate(shift, np.where(unclear, np.inf, below), above)


def _cell_variance(sample: Sample, observed: Floats, modelled: Floats) -> Floats | float:
    """Of the shift over the choice of cells, by leaving out batches of neighbouring ones."""
    cells = len(sample.weights)
    batches = min(BATCHES, cells)
    if sample.share >= 1 or batches < 2:
        return 0.0
    weights = sample.weights * (np.arange(cells) * batches // cells != np.arange(batches)[:, None])
    weights /= weights.sum(axis=1, keepdims=True)
    shifts = sample.close(weights @ modelled) - sample.close(weights @ observed)
    variance: Floats = shifts.var(axis=0) * (batches - 1) * (1 - sample.share)
    return variance


def _pooled_limit(sample: Sample, floor: Floats, rng: np.random.Generator) -> Estimate:
    """One histogram has data enough to need no model, so the estimate is the bound itself.

    Noise adds to it in quadrature, which matters only near the noise `floor`.
    """
    now = sample.close(sample.means(sample.whole_table))
    width = half_width(*run_variance(sample, rng))
    without_noise = np.sqrt(np.maximum(now**2 - (2 * floor) ** 2, 0))
    return Estimate(np.zeros_like(now), width + now - without_noise, width)
