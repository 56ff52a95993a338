"""Which observations share a group, and which supersamples take part."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.analyses import Scope

ENOUGH = 16  # runs of a supersample, or supersamples, to estimate a cell's law from


class ScopeChoice(NamedTuple):
    scope: Scope
    reason: str
    kept: NDArray[np.bool_]  # for each supersample


def choose_scope(asked: Scope | None, run_counts: NDArray[np.intp]) -> ScopeChoice:
    everything = np.ones(len(run_counts), bool)
    if asked is not None:
        return ScopeChoice(asked, "It was asked for by name.", everything)
    filled = run_counts >= ENOUGH
    held, total = run_counts[filled].sum(), run_counts.sum()
    if 2 * held >= total:
        reason = f"Supersamples with at least {ENOUGH} runs hold {held} of the {total} runs."
        return ScopeChoice("conditional", reason, filled)
    few = f"Most runs are in supersamples with fewer than {ENOUGH} runs"
    if len(run_counts) >= ENOUGH:
        reason = f"{few}, but there are {len(run_counts)} supersamples."
        return ScopeChoice("unconditional", reason, everything)
    return ScopeChoice("pooled", f"{few}, and there are fewer than {ENOUGH} of those.", everything)
