"""Student intervals for means of independent units."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from services.arrays import Floats

CONFIDENCE = 0.95
NORMAL_QUANTILE = float(special.ndtri((1 + CONFIDENCE) / 2))


def variance_of_mean(values: Floats, weights: Floats) -> Floats:
    """Of the weighted mean of `values` [..., units], for at least two units.

    Units are taken to vary alike. One with few runs varies more and weighs less, so this errs wide.
    """
    variance: Floats = values.var(axis=-1, ddof=1) * np.square(weights / weights.sum()).sum()
    return variance


def half_width(variance: Floats, freedom: float) -> Floats:
    width: Floats = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    return width


def rare_error_lean(variance: float, errors: float, subtracted: float = 0.0) -> float:
    """How far to extend one end of an interval for the rate `errors`, less the rate `subtracted`.

    A log that drew few errors also shows a small spread, so a symmetric interval falls short. This
    is the shift of a score interval for Poisson counts. It fades as errors become common.
    """
    total = errors + subtracted
    if not 0 < total < math.inf:
        return 0.0
    return NORMAL_QUANTILE**2 / 2 * (variance / total) * ((errors - subtracted) / total)


def is_constant(values: Floats) -> NDArray[np.bool_]:
    """Whether the units differ by no more than rounding, and so say nothing of their spread."""
    constant: NDArray[np.bool_] = np.ptp(values, axis=-1) <= 1e-12 * np.abs(values).max(axis=-1)
    return constant
