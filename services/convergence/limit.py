"""The bounds that unlimited runs would give, with intervals. Values are [BOUNDS]."""

from typing import NamedTuple

import numpy as np

from services.convergence.examples import exact_table, examples_of, replicate
from services.convergence.margins import DRAWS, draw_risks
from services.convergence.panels import Floats, Sample
from services.convergence.resampling import repeats, run_variance
from services.statistics.intervals import half_width

BATCHES = 16
MODEL_ERROR = 0.15


class Estimate(NamedTuple):
    """Of the limit minus the bound on the sample, and how far the limit may lie either side."""

    shift: Floats
    below: Floats
    above: Floats


def parts(sample: Sample, rng: np.random.Generator):  # type: ignore
    examples = examples_of(sample)
    observed = sample.cell_values(sample.table(sample.panels))
    exact, again, cells = [], [], np.zeros_like(observed)
    for draw in draw_risks(*examples.evidence(), rng):
        risks = draw.reshape(examples.sums.shape)
        values = sample.cell_values(exact_table(examples, risks, sample.shape))
        cells += values / DRAWS
        exact.append(sample.weights @ values)
        if len(again) < repeats(sample, DRAWS):
            again.append(sample.means(sample.table(replicate(sample, examples, risks, rng))))
    return sample.weights @ observed, np.array(exact), np.array(again), *run_variance(sample, rng)


def estimate_limit(sample: Sample, rng: np.random.Generator) -> Estimate:
    if sample.pool:
        variance, freedom = run_variance(sample, rng)
        width = half_width(variance, freedom)
        return Estimate(np.zeros_like(width), width, width)
    observed, exact, _, variance, freedom = parts(sample, rng)
    shift = sample.close(exact.mean(axis=0)) - sample.close(observed)
    variance += sample.close(exact).var(axis=0) + (MODEL_ERROR * shift) ** 2
    width = half_width(variance, freedom)
    return Estimate(shift, width, width)
