"""The one type that every upload ends in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from services.arrays import Array, Bits


@dataclass(frozen=True)
class Log:
    """Runs of one loss name and step.

    `losses` is [runs, roles, tasks, samples], with the roles of `ROLES`: two for a pair log, else
    four. `masks` is [runs, tasks, samples]: bit 0 is s on task side 0, bit 1 is t, and bit 2 is
    set where task side 1 has the other s.
    """

    losses: Array
    masks: Bits
    supersamples: list[str]
    runs: list[str] | None
    loss: str = "loss"
    step: int = 0
    config: dict[str, Any] | None = None


def pack_masks(task_mask: Bits, sample_mask: Bits) -> Bits:
    """`Log.masks` from [K, n] and [K, n or 1, 2 or 1, m]."""
    first, last = sample_mask[:, :, 0], sample_mask[:, :, -1]
    masks: Bits = np.bitwise_or(task_mask[:, :, None] * 2, first | (first ^ last) * 4, order="C")
    return masks


def unpack_masks(masks: Bits) -> tuple[Bits, Bits]:
    """The task mask, and the sample mask in the smallest of its three shapes that holds it."""
    task_mask, first = masks[:, :, 0] >> 1 & 1, masks & 1
    if masks.max() > 3:
        return task_mask, np.stack([first, first ^ masks >> 2], axis=2)
    return task_mask, first[:, 0] if (first == first[:, :1]).all() else first
