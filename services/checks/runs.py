"""Checks that the runs of a supersample are independent retrainings on the same data."""

import math

import numpy as np
from scipy import special

from services.arrays import Array
from services.checks.significance import FALSE_ALARM, p_above_zero

SMALL_CORRELATION = 0.02
SOME_CORRELATION = 0.001  # the p-value below which runs clearly share data
SKETCHED_RUNS = 128  # ample power, at a cost that does not grow with the log
SKETCHED_PER_SUPERSAMPLE = 32


def trend(test_risks: list[Array]) -> str | None:
    """`test_risks` has each supersample's runs, in the order in which they were made."""
    series = [risks for risks in test_risks if len(risks) > 2]
    freedom = sum(len(risks) - 1 for risks in series) - 1
    if freedom < 8:
        return None
    order = np.concatenate([np.arange(len(x)) - (len(x) - 1) / 2 for x in series])
    risk = np.concatenate([x - x[0] - (x - x[0]).mean() for x in series])
    size = math.sqrt(order @ order) * math.sqrt(risk @ risk)
    correlation = float(order @ risk) / size if size else 0.0
    # The two-sided p-value of Pearson's correlation.
    if special.betainc(freedom / 2, 0.5, max(1 - correlation**2, 0)) >= FALSE_ALARM:
        return None
    return (
        f"The test risk {'rises' if correlation > 0 else 'falls'} with the order of the runs "
        f"(correlation {correlation:.2f}). Each run probably starts from the one before (a warm "
        "start). Build a new model and optimiser for every run."
    )


def redrawn(sketches: list[Array], length: int) -> str | None:
    """A sample that is hard in one run is hard in the next, if it is the same sample.

    `sketches` are those of the supersamples that have several runs.
    """
    covariances: list[Array] = []
    variances: list[Array] = []
    for packed in sketches[:SKETCHED_RUNS]:
        if sum(map(len, covariances)) < SKETCHED_RUNS:
            bits = np.unpackbits(packed[:SKETCHED_PER_SUPERSAMPLE], axis=1, count=length)
            centred = bits.astype(np.float32)
            centred -= centred.mean(axis=1, keepdims=True)
            variances.append(np.einsum("re,re->r", centred, centred))
            with_all = np.einsum("re,e->r", centred, centred.sum(axis=0))
            covariances.append((with_all - variances[-1]) / (len(bits) - 1))
    if not covariances:
        return None
    covariance, variance = (np.concatenate(x, dtype=float) for x in (covariances, variances))
    # Every pair of runs counts in two of these means, so the jackknife's error is twice theirs.
    correlated = p_above_zero(covariance, inflate=2) < SOME_CORRELATION
    if correlated or p_above_zero(SMALL_CORRELATION * variance - covariance, 2) >= FALSE_ALARM:
        return None
    return (
        "The losses of a supersample's runs are uncorrelated. The data were probably redrawn or "
        "reshuffled for each run. Draw a supersample once, or give new data a new supersample id."
    )
