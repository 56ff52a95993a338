"""The stored form of one run's losses. Released databases depend on every detail of it.

Cells, in row-major order, are cut into equal parts of at most `PART_CELLS`, so that an analysis
reads a bounded amount at a time. A part is its losses [roles, cells] as little-endian floats,
then a byte per cell: `Log.masks` shifted left by `roles`, plus 128. If all of a run's losses are 0
or 1, they are that byte's low bits, `train` highest, and there are no floats. Such a part has no
zero byte, so that SQLite can join many into one value.
"""

from enum import IntEnum
from functools import lru_cache
from itertools import pairwise

import numpy as np

from services.arrays import Array, Bits
from services.information.counting import to_codes

PART_CELLS = 2**15
NEVER_ZERO = np.uint8(128)


class Encoding(IntEnum):
    """The narrowest form that holds a run exactly. The value is the bytes of one loss."""

    BITS = 0
    FLOAT32 = 4
    FLOAT64 = 8


@lru_cache(64)
def part_spans(cells: int) -> list[tuple[int, int]]:
    count = -(-cells // PART_CELLS)
    return list(pairwise(cells * part // count for part in range(count + 1)))


def cell_bytes(roles: int, encoding: int) -> int:
    return encoding * roles + 1


def is_zero_one(losses: Array) -> bool:
    if losses.dtype.kind in "bu":
        return bool(losses.max() <= 1)
    return losses.flat[0] in (0, 1) and bool(((losses == 0) | (losses == 1)).all())


def encoding_of(losses: Array) -> Encoding:
    """Of one run. It depends on the values alone, and not on their dtype."""
    if is_zero_one(losses):
        return Encoding.BITS
    if np.can_cast(losses.dtype, np.float32):
        return Encoding.FLOAT32
    with np.errstate(over="ignore"):  # the first few nearly always tell a true float64 run
        fits = all((x.astype(np.float32) == x).all() for x in (losses.flat[:8], losses))
    return Encoding.FLOAT32 if fits else Encoding.FLOAT64


def narrowed(losses: Array, encoding: Encoding) -> Array:
    if encoding == Encoding.BITS:
        return losses.astype(np.uint8, copy=False)
    floats: Array = losses.astype(f"<f{encoding}", copy=False)
    return floats + 0  # which turns -0.0 into 0.0


def encode(losses: Array, masks: Bits) -> list[list[bytes]]:
    """Each run's parts, from a `Log`'s arrays with `narrowed` losses."""
    losses = losses.reshape(*losses.shape[:2], -1)
    codes = to_codes(masks.reshape(len(masks), -1), losses)
    codes |= NEVER_ZERO
    layers = [codes] if losses.dtype == np.uint8 else [*losses.swapaxes(0, 1), codes]
    spans = part_spans(codes.shape[1])
    return [
        [b"".join([layer[run, a:b].data for layer in layers]) for a, b in spans]
        for run in range(len(codes))
    ]


def decode(part: bytes, encoding: int, roles: int) -> tuple[Bits, Array]:
    """A part's codes [cells] and losses [roles, cells]."""
    cells = len(part) // cell_bytes(roles, encoding)
    codes = np.frombuffer(part, np.uint8, offset=len(part) - cells)
    if encoding == Encoding.BITS:
        return codes, codes >> np.arange(roles - 1, -1, -1, dtype=np.uint8)[:, None] & 1
    return codes, np.ndarray((roles, cells), f"<f{encoding}", part)
