"""Runs over some cells, held in memory, and the bounds that a report would give on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from services.arrays import Array, Bits, Floats
from services.information.bounds import BOUNDS, close_bounds
from services.information.counting import count_codes, to_codes
from services.information.evaluate import group_values
from services.information.spreading import UNCHANGED, spread_losses
from services.information.tables import Table, TableShape, empty_table, pooled
from services.logs.sides import to_roles, to_sides


class Panel(NamedTuple):
    """Runs that share their groups."""

    losses: Array  # [runs, roles, cells] in [0, 1]: uint8 if all are 0 or 1, else float32
    masks: Bits  # [runs, cells]: 2 t + s

    def take(self, runs: Array) -> "Panel":
        return Panel(self.losses[runs], self.masks[runs])

    def shuffled(self, rng: np.random.Generator) -> "Panel":
        """Each run's losses, sides as drawn, under the masks of another run."""
        masks = self.masks[rng.permutation(len(self.masks))]
        if self.losses.shape[1] == 2:
            # t xor s says which two examples a pair holds, so it stays with the losses.
            has_task_mask = np.ptp(self.masks >> 1) > 0
            masks = self.masks ^ ((masks ^ self.masks) & 1) * np.uint8(3 if has_task_mask else 1)
        # to_roles reads one task mask for each row, so each cell is a task of one sample.
        sides = to_sides(self.losses[..., None], self.masks[..., None])
        return Panel(to_roles(sides, masks[..., None])[..., 0], masks)

    def table(self, shape: TableShape, pool: bool = False) -> Floats:
        """[rows, cells], or with `pool` [rows, 1]."""
        whole = self.losses.dtype == np.uint8
        table = empty_table(shape, len(self.masks), self.masks.shape[1], whole, pool)
        codes = to_codes(self.masks, self.losses)
        if whole:
            count_codes(codes, table, pool)
        else:
            runs = list(zip(codes, self.losses, strict=True))
            spread_losses(runs, shape, UNCHANGED, table, pool)
        return table.total() if pool else table.columns().astype(np.float64, copy=False)


@dataclass(frozen=True)
class Sample:
    """Some cells of a log, and how its report turns their counts into bounds."""

    panels: Sequence[Panel]  # one for each supersample in the conditional scope, else one
    weights: Floats  # of each cell, in the order of panels; they sum to 1
    shape: TableShape
    balanced: bool
    pool: bool
    variance: float  # V / gamma^2
    share: float  # of the log's cells

    @cached_property
    def task_sides(self) -> tuple[int, ...]:
        """The values of t that occur."""
        ends = [end for panel in self.panels for end in (panel.masks.min(), panel.masks.max())]
        return tuple(sorted({int(end) >> 1 for end in ends}))

    @property
    def hides_tasks(self) -> bool:
        """Whether it is a pair log without a task mask, which says which examples a pair holds."""
        return self.shape.roles == 2 and self.task_sides == (0,)

    @cached_property
    def whole_table(self) -> Floats:
        return self.table(self.panels)

    def table(self, panels: Iterable[Panel]) -> Floats:
        return np.vstack([panel.table(self.shape, self.pool).T for panel in panels]).T

    def cell_values(self, table: Floats) -> Floats:
        """[groups, QUANTITIES]"""
        groups = pooled(Table.of(table)) if self.pool else Table.of(table)
        return group_values(groups, self.shape, self.balanced).T

    def means(self, table: Floats) -> Floats:
        values = self.cell_values(table)
        return values[0] if self.pool else self.weights @ values

    def close(self, means: Floats) -> Floats:
        """From [..., QUANTITIES] to [..., BOUNDS]."""
        closed = close_bounds(means.clip(0), np.array(self.variance))
        return np.stack([closed[bound.name]["value"] for bound in BOUNDS], axis=-1)

    def bounds(self, panels: Iterable[Panel]) -> Floats:
        return self.close(self.means(self.table(panels)))
