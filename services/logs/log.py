"""The one type that every upload ends in, and its conversion from and to sides as drawn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bits = NDArray[Any]  # uint8, which NumPy's annotations lose under bit operations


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


def pack_masks(task_mask: Bits, sample_mask: Bits, samples: int) -> Bits:
    """`Log.masks` from [K, n] and [K, n or 1, 2 or 1, m]."""
    first, last = sample_mask[:, :, 0], sample_mask[:, :, -1]
    masks = (task_mask[:, :, None] * np.uint8(2)) | (first | (first ^ last) * np.uint8(4))
    return np.ascontiguousarray(np.broadcast_to(masks, (*task_mask.shape, samples)))


def unpack_masks(masks: Bits) -> tuple[Bits, Bits]:
    """The task mask, and the sample mask in the smallest of its three shapes that holds it."""
    task_mask, first = masks[:, :, 0] >> 1 & 1, masks & 1
    if masks.max() > 3:
        return task_mask, np.stack([first, first ^ masks >> 2], axis=2)
    return task_mask, first[:, 0] if (first == first[:, :1]).all() else first


def swapped(flip: Bits, first: Array, second: Array) -> tuple[Array, Array]:
    """Exchange two arrays where `flip` is 1. On random flips XOR beats `np.where` several times."""
    bits = np.dtype(f"u{first.itemsize}")
    change = (first.view(bits) ^ second.view(bits)) * flip
    return (first.view(bits) ^ change).view(first.dtype), (second.view(bits) ^ change).view(
        first.dtype
    )


def _sample_sides(masks: Bits) -> tuple[Bits, Bits]:
    """s on the training task and on the unseen task."""
    first, task, differs = masks & 1, masks >> 1 & 1, masks >> 2
    trained = first ^ (differs & task)
    return trained, trained ^ differs


def to_roles(sides: Array, masks: Bits) -> Array:
    """`Log.losses` from `losses` [K, n, 2, m, 2] or `loss_pairs` [K, n, m, 2]."""
    if sides.ndim == 4:
        return np.stack(swapped(masks & 1, sides[..., 0], sides[..., 1]), axis=1)
    run, task = np.ogrid[: len(masks), : masks.shape[1]]
    task_mask = masks[:, :, 0] >> 1 & 1
    trained, unseen = sides[run, task, task_mask], sides[run, task, 1 - task_mask]
    on_trained, on_unseen = _sample_sides(masks)
    train, seen_task_test = swapped(on_trained, trained[..., 0], trained[..., 1])
    unseen_task_train, test = swapped(on_unseen, unseen[..., 0], unseen[..., 1])
    return np.stack([train, test, seen_task_test, unseen_task_train], axis=1)


def to_sides(losses: Array, masks: Bits) -> Array:
    """The inverse of `to_roles`."""
    if losses.shape[1] == 2:
        return np.stack(swapped(masks & 1, losses[:, 0], losses[:, 1]), axis=-1)
    on_trained, on_unseen = _sample_sides(masks)
    trained = np.stack(swapped(on_trained, losses[:, 0], losses[:, 2]), axis=-1)
    unseen = np.stack(swapped(on_unseen, losses[:, 3], losses[:, 1]), axis=-1)
    return np.stack(swapped((masks >> 1 & 1)[..., None], trained, unseen), axis=2)
