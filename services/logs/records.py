"""A `Log` as the records that are stored, each with its identity and digests, and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, groupby, repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128

from services.arrays import Array, Bits
from services.information.jit import frozen
from services.logs.log import Log
from services.logs.parts import Encoding, decode, encode, encoding_of, narrowed
from services.logs.summary import SUMMARY, summarise

DIGEST_BYTES = SUMMARY["digest"].itemsize
BLOCK_BYTES = 2**19  # of losses that are encoded together, while they are in the cache


class Record(NamedTuple):
    """One run's losses under one name and step."""

    supersample: str
    run: str
    derived: bool  # the id comes from the masks
    loss: str
    step: int
    mask_digest: bytes
    summary: bytes  # starts with the digest
    parts: list[bytes]


def _digest(*pieces: bytes | memoryview) -> bytes:
    """Guards against accidents only: whoever could forge a run may also delete it."""
    state = xxh3_128()
    for piece in pieces:
        state.update(piece)
    return state.digest()


def to_records(log: Log) -> list[Record]:
    masks = frozen(log.masks)
    mask_digests = [_digest(own.data) for own in masks]
    prefixes = [f"masks-{each[:8].hex()}-" for each in mask_digests]
    runs = log.runs or _numbered(log.supersamples, prefixes)
    # An export names derived ids, and they stay derived when it is uploaded again.
    derived = map(str.startswith, runs, prefixes)
    parts: list[list[bytes]] = []
    summaries: list[bytes] = []
    for block, encoding in _blocks(log.losses):
        losses = narrowed(log.losses[block], encoding)
        parts += encode(losses, masks[block])
        digests = [
            (_digest(f"{log.supersamples[k]}\0{runs[k]}\0".encode(), *parts[k]), mask_digests[k])
            for k in range(block.start, block.stop)
        ]
        summaries += summarise(losses, masks[block], encoding, digests)
    series = repeat(log.loss), repeat(log.step)
    return list(
        map(Record, log.supersamples, runs, derived, *series, mask_digests, summaries, parts)
    )


def _numbered(supersamples: Sequence[str], prefixes: Sequence[str]) -> list[str]:
    """Each prefix, and how often it came before in its supersample."""
    earlier: defaultdict[tuple[str, str], Iterator[int]] = defaultdict(count)
    return [f"{key[1]}{next(earlier[key])}" for key in zip(supersamples, prefixes, strict=True)]


def _blocks(losses: Array) -> Iterator[tuple[slice, Encoding]]:
    """Neighbouring runs of one encoding."""
    size = BLOCK_BYTES // losses[0].nbytes + 1
    for start in range(0, len(losses), size):
        for encoding, same in groupby(map(encoding_of, losses[start : start + size])):
            yield slice(start, start := start + len(list(same))), encoding


def from_parts(parts: Sequence[bytes], encoding: int, roles: int, tasks: int) -> tuple[Array, Bits]:
    """One run of `Log.losses` and `Log.masks`."""
    codes, losses = zip(*(decode(part, encoding, roles) for part in parts), strict=True)
    masks = np.concatenate(codes).reshape(tasks, -1) >> roles & 7
    return np.concatenate(losses, axis=1).reshape(roles, tasks, -1), masks
