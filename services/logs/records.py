"""A `Log` as the records that are stored, each with its identity and digests, and back."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from services.logs.log import Array, Bits, Log
from services.logs.parts import decode, encode
from services.logs.summary import SUMMARY, summarise
from services.logs.validate import batches

DIGEST_BYTES = SUMMARY["digest"].itemsize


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


def digest(*pieces: bytes | memoryview) -> bytes:
    state = hashlib.sha256()
    for piece in pieces:
        state.update(piece)
    return state.digest()[:DIGEST_BYTES]


def to_records(log: Log) -> list[Record]:
    count, roles, tasks, samples = log.losses.shape
    earlier: Counter[tuple[str, bytes]] = Counter()
    records: list[Record] = []
    for batch in batches(count, tasks * samples):
        losses, masks = log.losses[batch], log.masks[batch]
        summaries = summarise(losses, masks)
        cell_masks = masks.reshape(len(masks), -1)
        encoded = encode(losses.reshape(len(masks), roles, -1), cell_masks)
        for summary, own_masks, (encoding, parts) in zip(
            summaries, cell_masks, encoded, strict=True
        ):
            supersample, mask_digest = log.supersamples[len(records)], digest(own_masks.data)
            # An export names derived ids, and they stay derived when it is uploaded again.
            prefix = f"masks-{mask_digest[:8].hex()}-"
            run = (
                log.runs[len(records)]
                if log.runs
                else f"{prefix}{earlier[supersample, mask_digest]}"
            )
            earlier[supersample, mask_digest] += 1
            summary["digest"] = digest(f"{supersample}\0{run}\0".encode(), *parts)
            summary["mask_digest"] = int.from_bytes(mask_digest[:8])
            summary["encoding"] = encoding
            records.append(
                Record(
                    supersample, run, run.startswith(prefix), log.loss, log.step,
                    mask_digest, summary.tobytes(), parts,
                )
            )  # fmt: skip
    return records


def from_parts(parts: Sequence[bytes], encoding: int, roles: int, tasks: int) -> tuple[Array, Bits]:
    """One run of `Log.losses` and `Log.masks`."""
    codes, losses = zip(*(decode(part, encoding, roles) for part in parts), strict=True)
    masks = np.concatenate(codes).reshape(tasks, -1) >> roles
    return np.concatenate(losses, axis=1).reshape(roles, tasks, -1), masks
