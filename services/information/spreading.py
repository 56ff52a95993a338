"""Adds runs of real losses to a table of weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from services.arrays import Floats
from services.information.corners import LATER, NO_MASK, NOW, Tile, add_corners
from services.information.counting import Codes
from services.information.jit import frozen, inner, inner_sum, loop
from services.information.lanes import prefetch
from services.information.tables import LANES, TILE, Table, TableShape

RUNS_PER_CALL = 32  # a tuple's length is part of a kernel's type, so it is fixed
CLIPPED, FRACTIONAL = 4, 5  # columns of a run's sums, after one for each role
RUN_SUMS = 6
AHEAD = 64  # cells between those that are spread in place and those that are fetched

Losses = NDArray[np.floating[Any]]


class Scale(NamedTuple):
    """The range that is mapped to [0, 1]."""

    low: float
    high: float
    clips: bool = True  # False promises that every loss is in the range


UNCHANGED = Scale(0.0, 1.0, clips=False)


def spread_losses(
    runs: Sequence[tuple[Codes, Losses]],
    shape: TableShape,
    scale: Scale,
    table: Table,
    pool: bool = False,
) -> Floats:
    """Add runs of (codes [cells], losses [roles, cells]), all of one dtype, to `table`.

    Each loss is clipped, scaled to [0, 1] and spread over its two nearest levels so that its
    mean is kept. Returns [runs, RUN_SUMS]: the sum of each role's scaled losses, how many were
    clipped, and a sum that is 0 only if all are 0 or 1. Under `UNCHANGED` they are incomplete.
    """
    sums, weights = np.zeros((len(runs), RUN_SUMS)), table.blocks.reshape(-1, copy=False)
    # A pair log's last two losses stay 0. The padding keeps rows out of each other's cache sets.
    scaled = np.zeros((min(len(runs), RUNS_PER_CALL), 4, TILE + LANES))
    tile = Tile.empty(len(scaled))
    for start in range(0, len(runs), RUNS_PER_CALL):
        batch = [(frozen(c), frozen(x)) for c, x in runs[start : start + RUNS_PER_CALL]]
        codes, losses = zip(*batch + batch[:1] * (RUNS_PER_CALL - len(batch)), strict=True)
        _spread_runs(
            codes, losses, scale, scale == UNCHANGED, shape.levels, shape.side_levels,
            weights, pool, tile, scaled, sums[start : start + len(batch)],
        )  # fmt: skip
    return sums


@inner_sum
def _scale(losses: Losses, scale: Scale, scaled: Floats, sums: Floats, role: int) -> None:
    low, high, clips = scale
    # Rounded up and then capped, so that `high` maps to exactly 1.
    factor = np.nextafter(1 / (high - low), np.inf) if high - low != 1 else 1.0
    total, clipped, fractional = 0.0, 0, 0.0
    seek_fraction = sums[FRACTIONAL] == 0
    for lane in range(len(losses)):  # the compiler makes a loop for each case of the two flags
        loss = np.float64(losses[lane])
        x = min((loss - low) * factor, 1.0)
        if clips:
            x = max(x, 0.0)
            clipped += int((loss < low) | (loss > high))
        if seek_fraction:
            fractional += x * (1 - x)
        scaled[lane] = x
        total += x
    sums[role] += total
    sums[CLIPPED] += clipped
    sums[FRACTIONAL] += fractional


@inner
def _nearest(x: float, levels: int) -> tuple[int, float]:
    """The level below x, and the weight of the one above."""
    if levels == 2:
        return 0, x
    below = min(int(x * (levels - 1)), levels - 2)
    return below, x * (levels - 1) - below


@inner
def _spread_any(
    masks: Codes, scaled: Floats, lane: int, levels: int, side: int, table: Floats
) -> None:
    """One cell of each run."""
    block = side * side
    for run in range(len(masks)):
        for line in range(8):  # of the next cell, whose rows they span at 4 or 8 levels
            prefetch(table, (lane + 1) * 4 * levels * levels * block + (run * 8 + line) * 8)
        train, x = _nearest(scaled[run, 0, lane], levels)
        test, y = _nearest(scaled[run, 1, lane], levels)
        seen, u = _nearest(scaled[run, 2, lane], max(side, 2))
        unseen, v = _nearest(scaled[run, 3, lane], max(side, 2))
        start = (((lane * 4 + masks[run, lane]) * levels + train) * levels + test) * block
        start += seen * side + unseen
        for at, weight in (
            (start, (1 - x) * (1 - y)),
            (start + block, (1 - x) * y),
            (start + levels * block, x * (1 - y)),
            (start + levels * block + block, x * y),
        ):
            table[np.uint64(at)] += weight * ((1 - u) * (1 - v))
            if side > 1:
                table[np.uint64(at + 1)] += weight * ((1 - u) * v)
                table[np.uint64(at + side)] += weight * (u * (1 - v))
                table[np.uint64(at + side + 1)] += weight * (u * v)


@loop
def _spread_runs(
    codes: tuple[Codes, ...],
    losses: tuple[Losses, ...],
    scale: Scale,
    unchanged: bool,
    levels: int,
    side: int,
    table: Floats,
    pool: bool,
    tile: Tile,
    scaled: Floats,
    sums: Floats,
) -> None:
    (roles, cells), runs, masks = losses[0].shape, len(sums), tile.masks
    stored = losses[0][0, 0]
    for start in range(0, cells, TILE):
        width = min(TILE, cells - start)
        in_place = unchanged and levels == 2 and width % LANES == 0
        ahead = losses[0].itemsize * (AHEAD if in_place else TILE)
        for run in range(runs):
            own, own_codes = losses[run], codes[run][start:]
            for role in range(roles):
                row, copy = own[role, start : start + width], scaled[run, role]
                if not in_place:
                    _scale(row, scale, copy, sums[run], role)
                tile.rows[run, NOW, role] = row.ctypes.data if in_place else copy.ctypes.data
                tile.rows[run, LATER, role] = np.intp(row.ctypes.data) + ahead
            for line in range(TILE, 2 * TILE, 64):
                prefetch(own_codes, line)
            for lane in range(width):
                masks[run, lane] = own_codes[lane] >> roles & 3
            masks[run, width:] = NO_MASK
        columns = table[0 if pool else start * 4 * (levels * side) ** 2 :]
        if in_place:
            add_corners(tile, runs, roles, width, stored, stored, columns)
        elif levels == 2:
            add_corners(tile, runs, roles, width, 0.0, stored, columns)
        else:
            for lane in range(width):
                _spread_any(masks[:runs], scaled, lane, levels, side, columns)
