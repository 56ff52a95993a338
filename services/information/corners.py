"""Adds runs of real losses to a table of two levels, a vector of cells at a time.

A corner is one way to round a cell's losses to 0 or 1. The runs go by once for each mask, so
that the weights of that mask's corners stay in registers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from services.arrays import Floats
from services.information.counting import Codes
from services.information.jit import inner
from services.information.lanes import FLOATS, INDEX, WIDTH, Code, fetch, vector_at
from services.information.tables import LANES, MASKS, TILE

NO_MASK = MASKS  # of a lane that holds no cell
NOW, LATER = range(2)
AT_ONCE = 2 * WIDTH  # corners, which take half of the vector registers


class Tile(NamedTuple):
    """Up to `TILE` cells of up to 64 runs."""

    masks: Codes  # [runs, TILE]
    rows: NDArray[np.intp]  # [runs, NOW or LATER, 4]: where each role's losses start
    having: NDArray[np.uint64]  # room for _find_runs

    @classmethod
    def empty(cls, runs: int) -> "Tile":
        having = np.empty((MASKS, TILE // LANES), np.uint64)
        return cls(np.empty((runs, TILE), np.uint8), np.zeros((runs, 2, 4), np.intp), having)


@inner
def add_corners(
    tile: Tile, runs: int, roles: int, cells: int, now: Any, later: Any, table: Floats
) -> None:
    """Add the losses at NOW, which are in [0, 1], while those at LATER are fetched.

    `now` and `later` are any numbers of their dtypes. The losses fill whole blocks of `LANES`.
    """
    masks, rows, having = tile
    blocks = -(-cells // LANES)
    _find_runs(masks[:runs], blocks, having)
    for block in range(blocks):
        for mask in range(MASKS):
            chosen = having[mask, block]
            for lane in range(0, LANES if chosen else 0, WIDTH):
                cell, at = block * LANES + lane, ((block * MASKS + mask) * LANES << roles) + lane
                if roles == 4:
                    _add_runs(4, chosen, mask, cell, at, masks, rows, table, now, later)
                else:
                    _add_runs(2, chosen, mask, cell, at, masks, rows, table, now, later)


@inner
def _find_runs(masks: Codes, blocks: int, having: NDArray[np.uint64]) -> None:
    """A bit for each run that has the mask in some cell of the block. Most have only one t."""
    ones, words = np.uint64(0x0101010101010101), masks.view(np.uint64)
    tops = ones << np.uint64(7)
    for mask in range(MASKS):
        own, wanted = having[mask], ones * np.uint64(mask)
        own[:] = 0
        for run in range(len(masks)):
            for block in range(blocks):
                equal = (tops - (words[run, block] ^ wanted)) & tops
                own[block] |= np.uint64(equal != 0) << np.uint64(run)


def _weights(code: Code, chosen: Any, losses: list[Any]) -> list[Any]:
    """Of each corner, in the order of a table's rows. They are 0 in lanes not `chosen`."""

    def corners(first: list[Any], second: Any) -> list[Any]:
        ups = [code.multiply(weight, second) for weight in first]
        return [code.subtract(first[0], ups[0]), ups[0], code.subtract(first[1], ups[1]), ups[1]]

    train, test, *others = losses
    first = [code.subtract(1, train), train]
    pair = corners([code.builder.select(chosen, x, code.floats(0)) for x in first], test)
    if not others:
        return pair
    rest = corners([code.subtract(1, others[0]), others[0]], others[1])
    return [code.multiply(a, b) for a in pair for b in rest]


@contextmanager
def _each_bit(do: ir.IRBuilder, bits: Any) -> Iterator[Any]:
    """A loop over the places of the ones."""
    left = cgutils.alloca_once_value(do, bits)
    with cgutils.for_range(do, do.ctpop(bits)):
        yield do.cttz(rest := do.load(left), cgutils.true_bit)
        do.store(do.and_(rest, do.sub(rest, bits.type(1))), left)


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _add_runs(
    _: Any, roles: Any, chosen: Any, mask: Any, cell: Any, at: Any,
    masks: Any, rows: Any, table: Any, now: Any, later: Any,
) -> Any:  # fmt: skip
    """Adds the `chosen` runs' `WIDTH` cells, where they have `mask`, to rows from table[at] on."""
    count = roles.literal_value

    def generate(context: Any, do: Any, _signature: Any, arguments: Any) -> None:
        _, chosen, mask, cell, at, all_masks, all_rows, target, _, _ = arguments
        code, whole, bytes_ = Code(do), cell.type, ir.VectorType(ir.IntType(8), WIDTH)
        wanted = do.insert_element(bytes_(None), do.trunc(mask, bytes_.element), INDEX(0))
        wanted = do.shuffle_vector(wanted, wanted, ir.VectorType(INDEX, WIDTH)(None))
        starts = context.make_array(rows)(context, do, all_rows).data

        def place(run: Any, when: int, role: Any) -> Any:
            start = do.add(do.mul(run, whole(8)), do.add(whole(4 * when), role))
            kind = context.get_data_type((now, later)[when])
            first = do.gep(do.inttoptr(do.load(do.gep(starts, [start])), kind.as_pointer()), [cell])
            return do.bitcast(first, ir.VectorType(kind, WIDTH).as_pointer())

        def weights_of(run: Any) -> list[Any]:
            for role in range(0, count, 2):  # a run goes by for each s, and fetches half each time
                fetch(do, place(run, LATER, do.add(whole(role), do.and_(mask, whole(1)))))
            own = vector_at(context, do, masks, all_masks, do.add(do.mul(run, whole(TILE)), cell))
            losses = [do.load(place(run, NOW, whole(role)), align=1) for role in range(count)]
            losses = [x if x.type == FLOATS else do.fpext(x, FLOATS) for x in losses]
            return _weights(code, do.icmp_unsigned("==", do.load(own, align=1), wanted), losses)

        for first in range(0, 2**count, AT_ONCE):
            corners = range(2**count)[first : first + AT_ONCE]
            sums = {corner: cgutils.alloca_once_value(do, code.floats(0)) for corner in corners}
            with _each_bit(do, chosen) as run:
                weights = weights_of(run)
                for corner, total in sums.items():
                    do.store(code.add(do.load(total), weights[corner]), total)
            for corner, total in sums.items():
                row = vector_at(context, do, table, target, do.add(at, whole(corner * LANES)))
                do.store(code.add(do.load(row, align=8), do.load(total)), row, align=8)
                fetch(do, do.gep(row, [whole(MASKS * 2**count * LANES // WIDTH)]))  # the next block

    return types.void(roles, chosen, *[types.intp] * 3, masks, rows, table, now, later), generate
