"""The term ln det(I + a Sigma) of a noisy step, and its upper forms (Wen et al. 2025, 4.1)."""

from typing import NamedTuple, get_args

import numpy as np

from models.gradients import Summary
from services.arrays import Array
from services.gradients.log import NOISE, RATE, VALUES, Form

COARSEST_FIRST: tuple[Summary, ...] = get_args(Summary)
SINGULAR = 1e-6  # an eigenvalue below this share of the largest may be float32's rounding of 0


class Terms(NamedTuple):
    values: Array
    singular: Array


def is_noiseless(rows: Array) -> Array:
    noiseless: Array = (rows[:, NOISE] == 0) & (rows[:, RATE] > 0)
    return noiseless


def signal_to_noise(rows: Array) -> Array:
    """a of each step; 0 where there is no noise."""
    noise = rows[:, NOISE]
    ratio: Array = np.divide(rows[:, RATE], noise, out=np.zeros(len(rows)), where=noise > 0)
    return ratio * ratio


def scaled_summary(rows: Array, form: Form, wanted: Summary) -> Array:
    """a Sigma [steps, numbers] in the form `wanted`, which is no finer than the rows' own."""
    values = rows[:, VALUES]
    if form.summary == "covariance" and wanted != "covariance":
        values = values[:, :: form.dimension + 1]
    if wanted == "trace":
        values = values.sum(axis=1, keepdims=True)
    scaled: Array = values * signal_to_noise(rows)[:, None]
    return scaled


def terms_of(scaled: Array, form: Form) -> Terms:
    """From `scaled_summary`, averaged over runs."""
    size, singular = form.dimension, np.zeros(len(scaled), bool)
    if form.summary == "trace":
        return Terms(size * np.log1p(scaled[:, 0] / size), singular)
    if form.summary == "covariance":
        # Eigenvalues keep the precision of a tiny a Sigma, which I + a Sigma would lose.
        scaled = np.maximum(np.linalg.eigvalsh(scaled.reshape(-1, size, size)), 0)
        singular = scaled[:, 0] < SINGULAR * scaled[:, -1]
    return Terms(np.log1p(scaled).sum(axis=1), singular)


def sample_trace(samples: Array) -> Array:
    """The unbiased trace of the covariance, from gradients [steps, B, d]."""
    chunk = max(1, 2**18 // samples[0].size)
    pieces = (samples[start : start + chunk] for start in range(0, len(samples), chunk))
    # In float64 and C order, the sums do not depend on how the samples arrived.
    return np.concatenate(
        [np.ascontiguousarray(x, np.float64).var(axis=1, ddof=1).sum(axis=1) for x in pieces]
    )
