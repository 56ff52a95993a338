"""The layout of a count table, from which every information term is read.

A table has one column per group and one row per (t, s, train, test, seen_task_test,
unseen_task_train), in that order, where each loss is the index of a rounding level.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from services.arrays import Floats

ROLES = ("train", "test", "seen_task_test", "unseen_task_train")
MASKS = 4  # the values of 2 t + s
MAX_QUAD_LEVELS = 4
TILE = 512  # cells whose counts stay in cache while the runs go by
LANES = 8  # cells whose weights fill a cache line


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


class Table(NamedTuple):
    """Columns in blocks, of the width at which the kernel that fills them reads memory best."""

    blocks: NDArray[Any]  # [blocks, rows, columns]; those past the last group are 0
    groups: int

    @classmethod
    def of(cls, columns: NDArray[Any]) -> "Table":
        """From [rows, groups]."""
        return cls(columns.T[:, :, None], columns.shape[1])

    def columns(self) -> NDArray[Any]:
        return self.blocks.swapaxes(0, 1).reshape(self.blocks.shape[1], -1)[:, : self.groups]

    def halves(self) -> list["Table"]:
        """Views of the first groups and of the rest, unless there are too few."""
        count, _, columns = self.blocks.shape
        if not (first := self.groups // 2 // LANES * LANES):
            return [self]
        at, axis = (first, 2) if count == 1 else (first // columns, 0)
        return list(map(Table, np.split(self.blocks, [at], axis), [first, self.groups - first]))

    def total(self) -> Floats:
        """[rows, 1]"""
        return np.asarray(self.blocks.sum(axis=(0, 2), dtype=np.float64))[:, None]


def empty_table(shape: TableShape, runs: int, cells: int, whole_counts: bool, pool: bool) -> Table:
    """Room for so many runs. With `pool` the cells share `TILE` columns."""
    groups = TILE if pool else cells
    columns = -(-groups // LANES) * LANES
    if whole_counts:
        dtype = np.uint16 if runs * -(-cells // groups) < 2**16 else np.uint64
        return Table(np.zeros((1, shape.rows, columns), dtype), groups)
    room = np.zeros(shape.rows * columns + LANES)
    aligned = room[-room.ctypes.data // 8 % LANES :][: len(room) - LANES]
    return Table(aligned.reshape(-1, shape.rows, LANES if shape.levels == 2 else 1), groups)


def pooled(table: Table) -> Table:
    """One group of all observations, each entered under all four masks."""
    histogram = table.total().reshape(MASKS, -1).sum(axis=0)
    return Table.of(np.tile(histogram / histogram.sum(), MASKS)[:, None])
