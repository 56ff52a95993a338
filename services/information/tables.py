"""The layout of a count table, from which every information term is read.

A table has one column per group and one row per (t, s, train, test, seen_task_test,
unseen_task_train), in that order, where each loss is the index of a rounding level.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ROLES = ("train", "test", "seen_task_test", "unseen_task_train")
MASKS = 4  # the values of 2 t + s
MAX_QUAD_LEVELS = 4

Labels = NDArray[np.intp]


@dataclass(frozen=True)
class TableShape:
    levels: int
    roles: int  # 4 for a full log, 2 for a pair log

    @property
    def has_quad(self) -> bool:
        return self.roles == 4 and self.levels <= MAX_QUAD_LEVELS

    @property
    def side_levels(self) -> int:
        """Levels of the last two losses. Two keep their means when the quad is too large."""
        if self.roles == 2:
            return 1
        return self.levels if self.has_quad else 2

    @property
    def rows(self) -> int:
        return MASKS * self.levels**2 * self.side_levels**2


class Marginals(NamedTuple):
    """For each variable, the row of its law that each row of a finer law adds to."""

    levels: int
    side_levels: int
    has_quad: bool
    # From the table:
    quad: Labels  # the four losses, sides as drawn
    train_test: Labels  # (t, s, train, test)
    train_unseen: Labels  # (t, s, train, unseen_task_train)
    test_unseen: Labels  # (t, s, test, unseen_task_train)
    seen: Labels  # (t, s, seen_task_test)
    # From the three laws above that hold two losses:
    pair: Labels  # (s, L+, L-)
    task_step: Labels  # (s, q[0][s], q[1][s])
    sample_step: Labels  # (t, q[1-t][0], q[1-t][1])
    # From (s, L+, L-):
    difference: Labels  # (s, D)
    plus: Labels  # (s, L+)
    minus: Labels  # (s, L-)


def _label(digits: list[Labels], sizes: list[int]) -> Labels:
    return np.ravel_multi_index(digits, sizes).ravel()


def _swapped(flip: Labels, first: Labels, second: Labels) -> list[Labels]:
    return [np.where(flip, second, first), np.where(flip, first, second)]


@cache
def marginals(shape: TableShape) -> Marginals:
    main, side = shape.levels, shape.side_levels
    t, s, train, test, seen, unseen = np.indices((2, 2, main, main, side, side))
    trained, other = _swapped(s, train, seen), _swapped(s, unseen, test)
    left, right = (_swapped(t, trained[b], other[b]) for b in (0, 1))
    t2, s2, first, second = np.indices((2, 2, main, main))
    s1, plus, minus = np.indices((2, main, main))
    return Marginals(
        levels=main,
        side_levels=side,
        has_quad=shape.has_quad,
        quad=_label(left + right, [main] * 4),
        train_test=_label([t, s, train, test], [2, 2, main, main]),
        train_unseen=_label([t, s, train, unseen], [2, 2, main, side]),
        test_unseen=_label([t, s, test, unseen], [2, 2, main, side]),
        seen=_label([t, s, seen], [2, 2, side]),
        pair=_label([s2, *_swapped(s2, first, second)], [2, main, main]),
        task_step=_label([s2, *_swapped(t2, first, second)], [2, main, main]),
        sample_step=_label([t2, *_swapped(s2, second, first)], [2, main, main]),
        difference=_label([s1, minus - plus + main - 1], [2, 2 * main - 1]),
        plus=_label([s1, plus], [2, main]),
        minus=_label([s1, minus], [2, main]),
    )


def pooled(table: NDArray[np.generic]) -> NDArray[np.float64]:
    """One group of all observations, each entered under all four masks."""
    histogram = table.sum(axis=1, dtype=np.float64).reshape(MASKS, -1).sum(axis=0)
    return np.tile(histogram / histogram.sum(), MASKS)[:, None]
