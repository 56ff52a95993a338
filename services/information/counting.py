"""Adds runs of 0/1 losses to a table of counts.

A cell's code is (2 t + s) * 2**roles, plus its losses as bits if all are 0 or 1. It is then
the cell's row in a table of two levels. Higher bits are ignored.
"""

from typing import Any

import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from services.information.jit import frozen, inner, kernel, loop
from services.information.lanes import prefetch
from services.information.tables import TILE, Table

RUNS_PER_BYTE = 248  # a multiple of 8 that one byte can count

Codes = NDArray[np.uint8]
Counts = NDArray[np.unsignedinteger[Any]]


def to_codes(masks: Codes, losses: NDArray[Any]) -> Codes:
    """From `masks` [..., cells] and `losses` [..., roles, cells], which are uint8 if 0 or 1."""
    roles, cells = losses.shape[-2:]
    codes: Codes = masks * np.uint8(2**roles)
    if losses.dtype == np.uint8:
        _add_loss_bits(
            frozen(losses).reshape(-1, roles, cells), codes.reshape(-1, cells, copy=False)
        )
    return codes


def count_codes(codes: Codes, table: Table, pool: bool = False) -> None:
    """Add `codes` [runs, cells] to a table that `empty_table` made for them."""
    _count_codes(frozen(codes), table.blocks[0], pool)


@loop
def _add_loss_bits(losses: Codes, codes: Codes) -> None:
    runs, roles, cells = losses.shape
    for run in range(runs):
        for role in range(roles):
            own, target, place = losses[run, role], codes[run], np.uint8(1 << roles - 1 - role)
            for cell in range(cells):
                target[cell] |= place if own[cell] else np.uint8(0)


@intrinsic  # type: ignore[untyped-decorator]
def _ones_in(_context: Any, byte: Any) -> Any:
    return byte(byte), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@inner
def _bit_planes(words: NDArray[np.uint64], planes: NDArray[np.uint64]) -> None:
    """From a code for each of 8 runs to a byte for each bit of the code, with a bit a run."""
    for bit in range(len(planes)):
        chosen = np.uint64(0x0101010101010101)
        for word in range(TILE // 8):
            plane = np.uint64(0)
            for run in range(8):
                plane |= (words[run, word] >> np.uint64(bit) & chosen) << np.uint64(run)
            planes[bit, word] = plane


@inner
def _add_eight_runs(planes: Codes, present: int, halves: Codes, tile: Codes) -> None:
    """A row's count is the number of runs whose code agrees with both halves of the row's."""
    for half in range(2):
        a, b, c = planes[3 * half], planes[3 * half + 1], planes[3 * half + 2]
        for value in range(8):
            x, y, z = (value & 1) - 1, (value >> 1 & 1) - 1, (value >> 2) - 1
            for lane in range(TILE):
                halves[8 * half + value, lane] = (
                    (a[lane] ^ x) & (b[lane] ^ y) & (c[lane] ^ z) & present
                )
    for row in range(len(tile)):
        low, high = row & 7, 8 + (row >> 3)
        for lane in range(TILE):
            tile[row, lane] += _ones_in(np.uint8(halves[low, lane] & halves[high, lane]))


@inner
def _copy_rows(codes: Codes, first: int, count: int, start: int, width: int, out: Codes) -> None:
    for run in range(count):
        own = codes[first + run, start:]
        for line in range(TILE, 2 * TILE, 64):
            prefetch(own, line)
        for lane in range(TILE if width == TILE else width):
            out[run, lane] = own[lane]


@inner
def _add_tile(tile: Codes, start: int, width: int, table: Counts) -> None:
    for row in range(len(tile)):
        target = table[row, start:]
        for lane in range(width):
            target[lane] += tile[row, lane]


@kernel
def _count_codes(codes: Codes, table: Counts, pool: bool) -> None:
    """Counts eight runs with each population count, for a vector of cells at a time."""
    runs, cells = codes.shape
    eight, planes = np.zeros((8, TILE), np.uint8), np.zeros((6, TILE), np.uint8)
    words, plane_words = (
        eight.view(np.uint64),
        planes.view(np.uint64)[: 6 if len(table) > 16 else 4],
    )
    halves, tile = np.empty((16, TILE), np.uint8), np.empty((len(table), TILE), np.uint8)
    for start in range(0, cells, TILE):
        width = min(TILE, cells - start)
        for block in range(0, runs, RUNS_PER_BYTE):
            tile.fill(0)
            for first in range(block, min(block + RUNS_PER_BYTE, runs), 8):
                count = min(8, runs - first)
                _copy_rows(codes, first, count, start, width, eight)
                _bit_planes(words, plane_words)
                _add_eight_runs(planes, (1 << count) - 1, halves, tile)
            _add_tile(tile, 0 if pool else start, width, table)
