"""The bounds on the gap. The report, the OpenAPI page and the manual's table follow from `BOUNDS`.

Every bound is a closing formula applied to a mean over groups, so groups can be measured in any
number of blocks and their sums added.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from services.arrays import Floats
from services.information.inversions import fast_rate, js_gap, kl_gap
from services.information.tables import MAX_QUAD_LEVELS, ROLES, TableShape
from services.information.terms import Terms

Values = dict[str, Floats]


class Need(Enum):
    QUAD = "all four losses of a cell"
    ZERO_ONE = "0/1 losses"
    ZERO_TRAIN_RISK = "a train risk of 0"


class Risk(NamedTuple):
    """What the closing formulas take besides their mean."""

    train: Floats
    variance: Floats  # V / gamma^2


def _mean_itself(mean: Floats, _: Risk) -> Values:
    return {"value": mean}


def _binary_kl(mean: Floats, risk: Risk) -> Values:
    return {"value": kl_gap(risk.train, mean), "information": mean}


def _binary_js(mean: Floats, risk: Risk) -> Values:
    return {"value": js_gap(risk.train, mean), "information": mean}


def _fast_rate(mean: Floats, risk: Risk) -> Values:
    return {**fast_rate(risk.train, mean)._asdict(), "information": mean}


def _variance(mean: Floats, risk: Risk) -> Values:
    return _fast_rate(mean, risk._replace(train=np.maximum(risk.variance, risk.train)))


def _interpolating(mean: Floats, _: Risk) -> Values:
    return {"value": mean / math.log(2), "information": mean}


def _gap(terms: Terms) -> Floats:
    gap: Floats = np.abs(terms.test - terms.train)
    return gap


@dataclass(frozen=True)
class Bound:
    name: str
    source: str
    formula: str
    per_group: Callable[[Terms], Floats]  # it is also run on `Lanes`
    close: Callable[[Floats, Risk], Values] = _mean_itself
    needs: tuple[Need, ...] = ()

    @property
    def two_sided(self) -> bool:
        """Whether it bounds |gap|, not only the gap."""
        return self.close is _mean_itself


WEN = "Wen et al. 2025"
BOUNDS = (
    Bound(
        "ld_sqrt",
        f"{WEN}, Theorems 3.13 (in its proof's sharper form) and 3.14",
        "mean sqrt(2 I(D; s))",
        lambda x: np.sqrt(2 * x.difference),
    ),
    Bound(
        "pair_sqrt",
        "Hellström & Durisi 2022, e-CMI of the pair",
        "mean sqrt(2 I(pair; s))",
        lambda x: np.sqrt(2 * x.pair),
    ),
    Bound(
        "ecmi_sqrt",
        f"{WEN}, Theorems 3.10 and 3.11",
        "mean sqrt(2 I(quad; (t, s)))",
        lambda x: np.sqrt(2 * x.quad),
        needs=(Need.QUAD,),
    ),
    Bound(
        "ecmi_kl",
        f"{WEN}, Theorem 3.12",
        "kl(mean I(quad; (t, s)))",
        lambda x: x.quad,
        _binary_kl,
        (Need.QUAD,),
    ),
    Bound(
        "pair_kl",
        f"{WEN}, Theorem 3.12, sharper form",
        "kl(mean I(pair; s))",
        lambda x: x.pair,
        _binary_kl,
    ),
    Bound(
        "ld_kl",
        f"{WEN}, Theorem 3.12, sharper form",
        "kl(mean I(D; s))",
        lambda x: x.difference,
        _binary_kl,
    ),
    Bound(
        "fast_rate",
        f"{WEN}, Theorem 3.16, sharp constants",
        "fast(R, mean min(I(pair; s), I+-))",
        lambda x: np.minimum(x.pair, x.sides),
        _fast_rate,
    ),
    Bound(
        "ld_fast_rate",
        f"{WEN}, Theorem 3.16, sharper form",
        "fast(R, mean min(I(D; s), I+-))",
        lambda x: np.minimum(x.difference, x.sides),
        _fast_rate,
    ),
    Bound(
        "variance",
        f"{WEN}, Definition 3.17 and Theorem 3.18",
        "fast(max(V / gamma^2, R), mean min(I(pair; s), I+-))",
        lambda x: np.minimum(x.pair, x.sides),
        _variance,
        (Need.ZERO_ONE,),
    ),
    Bound(
        "interpolating",
        f"{WEN}, Theorem 3.15",
        "mean I(D; s) / ln 2",
        lambda x: x.difference,
        _interpolating,
        (Need.ZERO_ONE, Need.ZERO_TRAIN_RISK),
    ),
    Bound(
        "two_step",
        f"{WEN}, Lemma 3.9 (the earlier baseline)",
        "mean sqrt(2 I((q[0][s], q[1][s]); t)) + mean sqrt(2 I((q[1-t][0], q[1-t][1]); s))",
        lambda x: x.task_step + x.sample_step,
        needs=(Need.QUAD,),
    ),
    Bound("binary_js", "Dong et al. 2025", "js(mean I+-)", lambda x: x.sides, _binary_js),
    Bound(
        "ld_moment",
        "Wang & Mao 2024",
        "mean sqrt(2 (E D^2 + G) I(D; s))",
        lambda x: np.sqrt(2 * (x.second_moment + _gap(x)) * x.difference),
    ),
    Bound(
        "ld_hellinger",
        "Wang & Mao 2024",
        "mean sqrt((4 E D^2 + 2 G) sum (sqrt P - sqrt Q)^2)",
        lambda x: np.sqrt((4 * x.second_moment + 2 * _gap(x)) * x.hellinger),
    ),
    Bound(
        "ld_js",
        "Wang & Mao 2024",
        "mean 2 sqrt((4 E D^2 + G) (KL(P, M) + KL(Q, M)))",
        lambda x: 2 * np.sqrt((4 * x.second_moment + _gap(x)) * x.jensen_shannon),
    ),
)

INFORMATION = {
    "difference": "I(D; s)",
    "pair": "I(pair; s)",
    "sides": "I(L+; s) + I(L-; s)",
    "quad": "I(quad; (t, s))",
}
_PLAIN = (*ROLES, *INFORMATION)
QUANTITIES = (*_PLAIN, *(bound.name for bound in BOUNDS))


def per_group(terms: Terms) -> list[Floats]:
    """Each of `QUANTITIES`."""
    return [getattr(terms, name) for name in _PLAIN] + [b.per_group(terms) for b in BOUNDS]


def scaled_variance(run_train_risks: Floats, gamma: float) -> float:
    """V / gamma^2, from each run's plain train risk."""
    variance = run_train_risks.mean() - (1 - gamma**2) * np.square(run_train_risks).mean()
    return float(variance / gamma**2)


def close_bounds(means: Floats, variance: Floats) -> dict[str, Values]:
    """Every bound, applicable or not, from `means` [..., QUANTITIES] and `scaled_variance`."""
    risk = Risk(np.clip(means[..., 0], 0, 1), variance)
    return {
        bound.name: bound.close(means[..., column], risk)
        for column, bound in enumerate(BOUNDS, len(_PLAIN))
    }


def refusal(bound: Bound, shape: TableShape, zero_one: bool, train_risk: float) -> str | None:
    """Why the bound does not apply, or None if it does."""
    if Need.QUAD in bound.needs and shape.roles == 2:
        return "it needs all four losses of a cell, and this is a pair log"
    if Need.QUAD in bound.needs and not shape.has_quad:
        return f"it needs levels of at most {MAX_QUAD_LEVELS}"
    if Need.ZERO_ONE in bound.needs and not zero_one:
        return "the losses are not all 0 or 1"
    if Need.ZERO_TRAIN_RISK in bound.needs and train_risk > 0:
        return "the train risk is not 0"
    return None


def bounds_table() -> str:
    """`BOUNDS` in Markdown."""
    rows = [["name", "value", "bounds", "needs", "source"], ["---"] * 5]
    for bound in BOUNDS:
        needs = ", ".join(need.value for need in bound.needs)
        target = "abs(gap)" if bound.two_sided else "gap"
        rows.append([f"`{bound.name}`", f"`{bound.formula}`", target, needs, bound.source])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
