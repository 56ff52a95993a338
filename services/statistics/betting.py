"""Upper confidence bounds on the mean of independent values in [0, 1].

If the mean is mu, each E_i = (1 - x_i) / (1 - mu) is a fair bet. Let A_k be the mean of the
products of k of them. Then A_(k+1) - A_k is the mean over i of (E_i - 1) A_k(without i), and a
function that rises with E_i is not negatively correlated with it. So once some A_k has reached
1 / delta the later steps add nothing negative on average, and as E A_n = 1 that happens with
probability at most delta. The best k may therefore be chosen after seeing the data.

Staking one fraction on every bet gives a binomial mixture of the A_k, so the best fraction is
valid too, and by convexity its wealth is at least the exp(n kl) of the binary-KL bound.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from services.arrays import Floats

MOST_FOR_PRODUCTS = 2048  # they take quadratic time
HALVINGS = 60


def betting_upper_bound(values: Floats, delta: float) -> float:
    """It is below the true mean with probability at most `delta`."""
    method = _best_products if len(values) <= MOST_FOR_PRODUCTS else _best_fraction
    return float(np.clip(method(1 - values, math.log(delta)), values.mean(), 1))


def kl_upper_bound(mean: float, count: int, delta: float) -> float:
    """The largest mu with count * d(mean || mu) <= ln(1 / delta)."""

    def is_allowed(mu: float) -> bool:
        divergence = special.rel_entr(mean, mu) + special.rel_entr(1 - mean, 1 - mu)
        return bool(count * divergence <= -math.log(delta))

    return _last(is_allowed, mean, 1.0)


def _last(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Just above the point where `holds` turns false."""
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high


def _best_products(rests: Floats, log_delta: float) -> float:
    """A_k >= 1 / delta rules out every mu above 1 - (delta * mean product of k rests)^(1 / k)."""
    count = len(rests)
    log_sums = np.full(count + 1, -np.inf)
    log_sums[0] = 0
    for seen, log_rest in enumerate(np.log(rests[rests > 0]), 1):
        log_sums[1 : seen + 1] = np.logaddexp(log_sums[1 : seen + 1], log_sums[:seen] + log_rest)
    sizes = np.arange(1, count + 1)
    log_means = log_sums[1:] - np.log((count + 1 - sizes) / sizes).cumsum()
    return float(-np.expm1(((log_delta + log_means) / sizes).max()))


def _best_fraction(rests: Floats, log_delta: float) -> float:
    """Each reserve c > 0 rules out every mu above 1 + c - (delta * prod(c + rests))^(1 / n)."""

    def growth(reserve: float) -> float:
        return float(np.log1p(rests / reserve).mean() + log_delta / len(rests))

    def is_falling(share: float) -> bool:
        reserve = share / (1 - share)
        return bool(growth(reserve) + np.log(np.mean(reserve / (reserve + rests))) > 0)

    share = _last(is_falling, 0.0, 1 - 1e-9)
    reserve = share / (1 - share)
    return 1 - reserve * math.expm1(growth(reserve))
