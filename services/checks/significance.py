"""The levels of the protocol checks, and the p-values that they share."""

import math

from scipy import special

from services.arrays import Array

# Of each test. There are under 20, so a correct log gets a warning less than 0.4% of the time.
FALSE_ALARM = 2e-4
FEWEST_RUNS = 4


def p_above_zero(values: Array, inflate: float = 1.0) -> float:
    """One-sided Student test that independent `values` have a positive mean."""
    count = len(values)
    if count < FEWEST_RUNS:
        return 1.0
    mean = float(values.sum()) / count
    centred = values - mean
    error = inflate * math.sqrt(float(centred @ centred) / (count * (count - 1)))
    # Coarse values often agree by chance, so among them no result may beat the sign test's best.
    best = 0.5**count if len(set(values[:64].tolist())) <= count / 2 else 0.0
    if error == 0:
        return best if mean > 0 else 1.0
    return max(float(special.stdtr(count - 1, -mean / error)), best)


def p_unfair(ones: int, tosses: int) -> float:
    """Two-sided exact test that coins are fair."""
    fewer = min(ones, tosses - ones)
    return 2 * float(special.betainc(tosses - fewer, fewer + 1, 0.5))
