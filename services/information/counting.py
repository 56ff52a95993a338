"""Adds runs to count tables.

A cell's code is (2 t + s) * 2**roles, plus its losses as bits if all are 0 or 1. It is then
the cell's row in a table of two levels. Bits above `CODE_BITS` are ignored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from services.information.jit import kernel, summing_kernel
from services.information.tables import TableShape

CODE_BITS = 63
TILE = 256  # cells whose counts stay in cache while the runs go by
RUNS_PER_CALL = 16  # a tuple's length is part of a kernel's type, so it is fixed
CLIPPED, FRACTIONAL = 4, 5  # columns of a run's sums, after one for each role
RUN_SUMS = 6
FUSE = ["contract"]

Codes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Losses = NDArray[np.floating[Any]]


def weight_table(rows: int, columns: int) -> Floats:
    """An empty table for `spread_losses`: in Fortran order, and starting on a cache line."""
    room = np.zeros(rows * columns + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + rows * columns].reshape(columns, rows).T


def count_codes(codes: Codes, table: NDArray[np.uint32], pool: bool = False) -> None:
    """Add runs of 0/1 losses, `codes` [runs, cells], to `table` [rows, cells].

    With `pool` the cells share `TILE` columns.
    """
    _count_codes(_frozen(codes), table, pool)


def spread_losses(
    runs: Sequence[tuple[Codes, Losses]],
    shape: TableShape,
    loss_range: tuple[float, float],
    table: Floats,
    pool: bool = False,
) -> Floats:
    """Add runs of (codes [cells], losses [roles, cells]), all of one dtype, to `table`.

    Each loss is clipped, scaled to [0, 1] and spread over its two nearest levels so that its
    mean is kept. `table` is [rows, cells] in Fortran order. Returns [runs, RUN_SUMS]: the sum of
    each role's scaled losses, how many were clipped, and a sum that is 0 only if all are 0 or 1.
    """
    sums = np.zeros((len(runs), RUN_SUMS))
    low, high = map(float, loss_range)
    for start in range(0, len(runs), RUNS_PER_CALL):
        batch = [(_frozen(c), _frozen(x)) for c, x in runs[start : start + RUNS_PER_CALL]]
        codes, losses = zip(*batch + batch[:1] * (RUNS_PER_CALL - len(batch)), strict=True)
        _spread_runs(
            codes, losses, low, high, shape.levels, shape.side_levels,
            table.T.reshape(-1, copy=False), pool, sums[start : start + len(batch)],
        )  # fmt: skip
    return sums


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Numba compiles again for each layout and for writable arrays, so it sees only one kind."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _count_codes(codes: Codes, table: NDArray[np.uint32], pool: bool) -> None:
    rows, cells = len(table), codes.shape[1]
    tile = np.empty((CODE_BITS + 1, TILE), np.uint8)  # bytes, to stay in the first-level cache
    flat = tile.reshape(-1)
    for start in range(0, cells, TILE):
        width = min(TILE, cells - start)
        for first in range(0, len(codes), 255):
            tile.fill(0)
            for run in range(first, min(first + 255, len(codes))):
                own = codes[run, start:]
                if width == TILE:  # a constant length lets the compiler unroll
                    for lane in range(TILE):
                        flat[(own[lane] & CODE_BITS) * TILE + lane] += 1
                else:
                    for lane in range(width):
                        tile[own[lane] & CODE_BITS, lane] += 1
            for row in range(rows):
                target = table[row, 0 if pool else start :]
                for lane in range(width):
                    target[lane] += tile[row, lane]


@summing_kernel
def _scale(losses: Losses, low: float, high: float, scaled: Floats) -> tuple[float, int, float]:
    total, clipped, fractional = 0.0, 0, 0.0
    # Rounded up and then capped, so that `high` maps to exactly 1.
    factor = np.nextafter(1 / (high - low), np.inf) if high - low != 1 else 1.0
    for lane in range(len(losses)):
        loss = np.float64(losses[lane])
        x = min(max((loss - low) * factor, 0.0), 1.0)
        scaled[lane] = x
        total += x
        clipped += int((loss < low) | (loss > high))
        fractional += x * (1 - x)
    return total, clipped, fractional


@intrinsic  # type: ignore[untyped-decorator]
def _add_corners(_context: Any, table: Any, at: Any, losses: Any) -> Any:
    """table[at : at + 16] += the weights of four losses' 16 roundings to 0 or 1.

    Written as vectors of four, which Numba does not form by itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, offset, members = arguments
        vector = ir.VectorType(ir.DoubleType(), 4)
        lane = ir.Constant(ir.VectorType(ir.IntType(32), 4), None)

        def everywhere(role: int) -> Any:
            loss = builder.extract_value(members, role)
            first = builder.insert_element(vector(None), loss, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, lane)

        def rounded(role: int, ones: list[float]) -> Any:
            signed = builder.fmul(everywhere(role), vector([2 * x - 1 for x in ones]), flags=FUSE)
            return builder.fadd(signed, vector([1 - x for x in ones]), flags=FUSE)

        blocks = [builder.fmul(rounded(2, [0.0, 0, 1, 1]), rounded(3, [0.0, 1, 0, 1]))]
        for role in (0, 1):
            ups = [builder.fmul(block, everywhere(role)) for block in blocks]
            blocks = [
                x for b, up in zip(blocks, ups, strict=True) for x in (builder.fsub(b, up), up)
            ]
        data = context.make_array(signature.args[0])(context, builder, array).data
        start = builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())
        for index, block in enumerate(blocks):
            address = builder.gep(start, [ir.IntType(32)(index)])
            builder.store(builder.fadd(builder.load(address, align=8), block), address, align=8)

    return types.void(table, types.intp, losses), generate


@kernel
def _nearest(x: float, levels: int) -> tuple[int, float]:
    """The level below x, and the weight of the one above."""
    if levels == 2:
        return 0, x
    below = min(int(x * (levels - 1)), levels - 2)
    return below, x * (levels - 1) - below


@kernel
def _weights(x: float, y: float) -> tuple[float, float, float, float]:
    return (1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y


@kernel
def _spread_tile(codes: Codes, scaled: Floats, levels: int, side: int, table: Floats) -> None:
    per_mask = levels * levels * side * side
    shift = 2 if side == 1 else 4
    if per_mask == 16 and side == 2:  # the default: with constant strides it is twice as fast
        for lane in range(len(codes)):
            losses = scaled[0, lane], scaled[1, lane], scaled[2, lane], scaled[3, lane]
            _add_corners(table, lane * 64 + (codes[lane] & 48), losses)
        return
    for lane in range(len(codes)):
        start = (lane * 4 + ((codes[lane] >> shift) & 3)) * per_mask
        train, x = _nearest(scaled[0, lane], levels)
        test, y = _nearest(scaled[1, lane], levels)
        seen, u = _nearest(scaled[2, lane], max(side, 2))
        unseen, v = _nearest(scaled[3, lane], max(side, 2))
        main, other = _weights(x, y), _weights(u, v)
        for corner in range(4):
            at = start + ((train + corner // 2) * levels + test + corner % 2) * side * side
            at += seen * side + unseen
            for near in range(1 if side == 1 else 4):
                table[at + near // 2 * side + near % 2] += main[corner] * other[near]


@kernel
def _spread_runs(
    codes: tuple[Codes, ...],
    losses: tuple[Losses, ...],
    low: float,
    high: float,
    levels: int,
    side: int,
    table: Floats,
    pool: bool,
    sums: Floats,
) -> None:
    roles, cells = losses[0].shape
    rows = 4 * levels * levels * side * side
    scaled = np.zeros((4, TILE))  # a pair log's last two losses stay 0
    for start in range(0, cells, TILE):
        stop = min(start + TILE, cells)
        columns = table[0 if pool else start * rows :]
        for run in range(len(sums)):
            own = losses[run]
            for role in range(roles):
                total, clipped, fractional = _scale(own[role, start:stop], low, high, scaled[role])
                sums[run, role] += total
                sums[run, CLIPPED] += clipped
                sums[run, FRACTIONAL] += fractional
            _spread_tile(codes[run][start:stop], scaled, levels, side, columns)
