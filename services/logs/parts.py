"""The stored form of one run's losses. Released databases depend on every detail of it.

Cells, in row-major order, are cut into equal parts of at most `PART_CELLS`, so that an analysis
reads a bounded amount at a time. A part is its losses [roles, cells] as little-endian floats,
then a byte per cell: `Log.masks` shifted left by `roles`. If all of a run's losses are 0 or 1, they
are that byte's low bits, `train` highest, and there are no floats.
"""

from enum import IntEnum
from itertools import pairwise

import numpy as np

from services.logs.log import Array, Bits

PART_CELLS = 2**14


class Encoding(IntEnum):
    """The narrowest form that holds a run exactly. The value is the bytes of one loss."""

    BITS = 0
    FLOAT32 = 4
    FLOAT64 = 8


def part_spans(cells: int) -> list[tuple[int, int]]:
    count = -(-cells // PART_CELLS)
    return list(pairwise(cells * part // count for part in range(count + 1)))


def encode(losses: Array, masks: Bits) -> list[tuple[Encoding, list[bytes]]]:
    """Each run of `losses` [runs, roles, cells]. Equal values give equal bytes in any dtype."""
    _, roles, cells = losses.shape
    spans = part_spans(cells)
    codes = masks * np.uint8(2**roles)
    ones = losses == 1
    zero_one = (ones | (losses == 0)).all(axis=(1, 2))
    if zero_one.any():
        for role in range(roles):
            place = np.where(zero_one, 2 ** (roles - 1 - role), 0).astype(np.uint8)
            codes |= ones[:, role] * place[:, None]
    encoded = []
    for own, own_codes, is_bits in zip(losses, codes, zero_one, strict=True):
        floats = own[:0] if is_bits else _narrowest(own)
        parts = [floats[:, a:b].tobytes() + own_codes[a:b].tobytes() for a, b in spans]
        encoded.append((Encoding(0 if is_bits else floats.itemsize), parts))
    return encoded


def _narrowest(losses: Array) -> Array:
    with np.errstate(over="ignore"):
        narrow = losses.astype("<f4", copy=False)
    exact = np.can_cast(losses.dtype, np.float32) or np.array_equal(narrow, losses)
    floats: Array = (narrow if exact else losses.astype("<f8")) + 0  # turns -0.0 into 0.0
    return floats


def decode(part: bytes, encoding: int, roles: int) -> tuple[Bits, Array]:
    """A part's codes [cells] and losses [roles, cells]."""
    cells = len(part) // (encoding * roles + 1)
    codes = np.frombuffer(part, np.uint8, offset=len(part) - cells)
    if encoding == Encoding.BITS:
        return codes, codes >> np.arange(roles - 1, -1, -1, dtype=np.uint8)[:, None] & 1
    return codes, np.ndarray((roles, cells), f"<f{encoding}", part)
