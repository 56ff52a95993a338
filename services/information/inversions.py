"""The one-dimensional problems that close the binary-KL and fast-rate bounds.

All are solved by bisection and return the larger end of the bracket, so rounding can only loosen
a bound.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from services.arrays import Floats
from services.information.jit import kernel

HALVINGS = 60


class FastRate(NamedTuple):
    value: Floats
    c: Floats
    g: Floats  # infinite where the train risk is 0


def kl_gap(risk: ArrayLike, information: ArrayLike) -> Floats:
    """r - R for the largest r <= 1 with d(R || (R + r) / 2) <= information."""
    return _elementwise(_largest_gaps, risk, information, False)


def js_gap(risk: ArrayLike, information: ArrayLike) -> Floats:
    """r - R for the largest r <= 1 with d(R || M) + d(r || M) <= information, M = (R + r) / 2."""
    return _elementwise(_largest_gaps, risk, information, True)


def fast_rate(risk: ArrayLike, information: ArrayLike) -> FastRate:
    """The minimum over 0 < c < ln 2 of g(c) R + J / c, with g(c) = -ln(2 - e^c) / c - 1."""
    return FastRate(*_elementwise(_fast_rates, risk, information))


def _elementwise(
    solve: Callable[..., Floats], risk: ArrayLike, information: ArrayLike, *options: Any
) -> Floats:
    both = np.empty((2, *np.broadcast(risk, information).shape))
    both[0], both[1] = risk, information
    solved = solve(*both.reshape(2, -1), *options)
    return solved.reshape(solved.shape[:-1] + both.shape[1:])


@kernel
def _binary_kl(p: float, step: float) -> float:
    """d(p || p + step), accurate for a small step."""
    below = -p * math.log1p(step / p) if p > 1e-300 else 0.0
    return below - (1 - p) * math.log1p(-step / (1 - p)) if p < 1 else below


@kernel
def _largest_gaps(risks: Floats, informations: Floats, symmetric: bool) -> Floats:
    gaps = np.zeros(len(risks))
    for index in range(len(risks)):
        risk, information = risks[index], informations[index]
        if information <= 0 or risk >= 1:
            continue
        low, high = 0.0, 1 - risk
        for _ in range(HALVINGS):
            gap = (low + high) / 2
            divergence = _binary_kl(risk, gap / 2)
            if symmetric:
                divergence += _binary_kl(risk + gap, -gap / 2)
            low, high = (gap, high) if divergence <= information else (low, gap)
        gaps[index] = high
    return gaps


@kernel
def _fast_rates(risks: Floats, informations: Floats) -> Floats:
    """Solves for u = -ln(2 - e^c). Unlike c, it stays well apart from its limit as R -> 0."""
    rates = np.zeros((3, len(risks)))
    for index in range(len(risks)):
        risk, information = risks[index], informations[index]
        if information <= 0:
            continue
        low, high = 0.0, 700.0 if risk > 0 else np.inf
        for _ in range(HALVINGS if risk > 0 else 0):
            u = (low + high) / 2
            c = math.log1p(-math.expm1(-u))
            falling = risk * (2 * c * math.expm1(u) - u + c) < information
            low, high = (u, high) if falling else (low, u)
        c = math.log1p(-math.expm1(-high))
        g = high / c - 1
        rates[0, index] = (g * risk if risk > 0 else 0.0) + information / c
        rates[1, index], rates[2, index] = c, g
    return rates
