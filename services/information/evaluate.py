"""Evaluates every term and bound on each group of a count table.

Tables of two levels, the default, run as one kernel that is traced from `group_terms`. Larger
ones would take too long to compile, and run through NumPy a tile at a time.
"""

from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic
from numpy.typing import NDArray

from services.arrays import Floats
from services.information.bounds import QUANTITIES, per_group
from services.information.jit import kernel, loop
from services.information.lanes import WIDTH, Code, Lanes, transposed, vector_at
from services.information.tables import LANES, Table, TableShape
from services.information.terms import group_terms

Counts = NDArray[Any]

TILE = 128  # groups whose values the kernel holds at once
NUMPY_TILE_COUNTS = 2**19
VALUES = len(QUANTITIES)


def group_values(table: Table, shape: TableShape, balanced: bool, summed: bool = False) -> Floats:
    """[QUANTITIES, groups], or with `summed` their sums [QUANTITIES]."""
    if shape.levels > 2:
        values = _through_numpy(table.columns(), shape, balanced)
    else:
        blocks, whole = table.blocks, table.blocks.dtype == np.uint16
        if blocks.shape[2] % LANES:
            blocks = np.pad(table.columns(), [(0, 0), (0, -table.groups % LANES)])[None]
        counts = np.arange(blocks[0, :, 0].sum() + 1.0 if whole else 0.0)  # as in every group
        values = np.zeros((VALUES, TILE if summed else table.groups))
        _kernel(shape.roles, balanced, whole)(
            np.ascontiguousarray(blocks, np.uint16 if whole else np.float64), table.groups,
            counts * np.log(np.maximum(counts, 1)), summed, values,
        )  # fmt: skip
    return values.sum(axis=1) if summed else values


@cache
def _kernel(roles: int, balanced: bool, whole: bool) -> Callable[..., None]:
    def all_values(blocks: Counts, groups: int, known: Floats, summed: bool, out: Floats) -> None:
        values, (_, rows, columns) = np.empty((VALUES, TILE)), blocks.shape
        for start in range(0, groups, TILE):
            width = min(TILE, groups - start)
            for lane in range(0, width, WIDTH):
                block, column = divmod(start + lane, columns)
                place = block * rows * columns + column, columns
                _evaluate(blocks, place, known, values, lane, roles, balanced)
            for row in range(VALUES):
                target = out[row, 0 if summed else start :]
                for lane in range(width):
                    target[lane] += values[row, lane]

    # Processes that write to one cache file at once can mix up its entries, so each has its own.
    all_values.__qualname__ = f"all_values_{roles}_{balanced}_{whole}"
    return kernel(all_values)


@loop
def _load_groups(by_group: Counts, start: int, tile: Counts) -> int:
    rows, lanes = tile.shape
    own = by_group[start : start + lanes]
    square_rows, square_lanes = rows // WIDTH * WIDTH, len(own) // WIDTH * WIDTH
    for lane in range(0, square_lanes, WIDTH):
        for row in range(0, square_rows, WIDTH):
            _transpose(own, (lane * rows + row, rows), tile, (row * lanes + lane, lanes))
    for lane in range(len(own)):
        for row in range(square_rows if lane < square_lanes else 0, rows):
            tile[row, lane] = own[lane, row]
    return len(own)


def _rows(context: Any, builder: Any, kind: Any, located: Any, count: int) -> list[Any]:
    """Addresses of vectors, from an array and a place: its first element and a row's length."""
    array, place = located
    first, length = unpack_tuple(builder, place)
    starts = accumulate([first] + [length] * (count - 1), builder.add)
    return [vector_at(context, builder, kind, array, start) for start in starts]


@intrinsic  # type: ignore[untyped-decorator]
def _transpose(_: Any, source: Any, source_place: Any, target: Any, target_place: Any) -> Any:
    """Copies a square of `WIDTH`."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        rows = _rows(context, builder, source, arguments[:2], WIDTH)
        columns = _rows(context, builder, target, arguments[2:], WIDTH)
        vectors = transposed(builder, [builder.load(address, align=1) for address in rows])
        for vector, address in zip(vectors, columns, strict=True):
            builder.store(vector, address, align=1)

    return types.void(source, source_place, target, target_place), generate


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _evaluate(
    _: Any, blocks: Any, place: Any, known: Any, out: Any, lane: Any, roles: Any, balanced: Any
) -> Any:
    """Writes the values of `WIDTH` groups to `out` [VALUES, TILE], from `lane` on."""
    shape = TableShape(2, roles.literal_value)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        code = Code(builder, context.make_array(known)(context, builder, arguments[2]).data)
        rows = _rows(context, builder, blocks, arguments[:2], shape.rows)
        table = Lanes.of([[builder.load(address, align=1)] for address in rows], code)
        terms = group_terms(table, shape, balanced.literal_value, Lanes.xlogx)
        for number, value in enumerate(per_group(terms)):
            at = builder.add(arguments[4], arguments[4].type(number * TILE))
            builder.store(value.item(), vector_at(context, builder, out, arguments[3], at), align=1)

    return types.void(blocks, place, known, out, types.intp, roles, balanced), generate


def _through_numpy(table: Floats, shape: TableShape, balanced: bool) -> Floats:
    by_group = np.ascontiguousarray(table.T)
    width = min(NUMPY_TILE_COUNTS // shape.rows, len(by_group)) // WIDTH * WIDTH + WIDTH
    tile, blocks = np.ones((shape.rows, width)), []
    for start in range(0, len(by_group), width):
        _load_groups(by_group, start, tile)
        blocks.append(per_group(group_terms(tile, shape, balanced, _xlogx)))
    return np.hstack(blocks)[:, : len(by_group)]


def _xlogx(x: Floats) -> Floats:
    sums = np.zeros(x.shape[-1])
    _add_rows_xlogx(x.ravel("K"), sums)  # in memory's order, where groups are innermost
    return sums


@loop
def _add_rows_xlogx(rows: Floats, sums: Floats) -> None:
    for start in range(0, len(rows), len(sums)):
        for lane in range(0, len(sums), WIDTH):
            _add_xlogx(rows, start + lane, sums, lane)


@intrinsic  # type: ignore[untyped-decorator]
def _add_xlogx(_: Any, rows: Any, at: Any, sums: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (
            vector_at(context, builder, signature.args[k], *arguments[k : k + 2]) for k in (0, 2)
        )
        code = Code(builder)
        term = code.xlogx([builder.load(source, align=1)])
        builder.store(code.add(builder.load(target, align=1), term), target, align=1)

    return types.void(rows, types.intp, sums, types.intp), generate
