"""Moves losses between their sides as drawn and their roles in a run."""

import numpy as np

from services.arrays import Array, Bits
from services.information.jit import frozen, inner, loop

TRAIN, TEST, SEEN_TASK_TEST, UNSEEN_TASK_TRAIN = range(4)


def to_roles(sides: Array, masks: Bits) -> Array:
    """`Log.losses` from `losses` [K, n, 2, m, 2] or `loss_pairs` [K, n, m, 2]."""
    runs, tasks, samples = masks.shape
    losses = np.empty((runs, 4 if sides.ndim == 5 else 2, tasks, samples), sides.dtype)
    rows = _bits(frozen(sides)).reshape(runs, tasks, -1, 2 * samples)
    _to_roles(rows, frozen(masks), _bits(losses))
    return losses


def to_sides(losses: Array, masks: Bits) -> Array:
    """The inverse of `to_roles`."""
    runs, roles, tasks, samples = losses.shape
    rows = np.empty((runs, tasks, roles // 2, 2 * samples), losses.dtype)
    _to_sides(_bits(frozen(losses)), frozen(masks), _bits(rows))
    return rows.reshape(runs, tasks, *[2][: roles == 4], samples, 2)


def _bits(losses: Array) -> Array:
    """One kernel serves all dtypes of a size."""
    return losses.view(f"u{losses.itemsize}")


@inner
def roles_on(task_side: int, mask: int, roles: int) -> tuple[int, int]:
    """The roles of the masked sample and of the other one, on one side of a task pair."""
    if roles == 2:
        return TRAIN, TEST
    return (TRAIN, SEEN_TASK_TEST) if task_side == mask >> 1 & 1 else (UNSEEN_TASK_TRAIN, TEST)


@inner
def is_second(task_side: int, mask: int) -> bool:
    """Whether sample side 1 is the masked one."""
    return bool(np.uint8(mask ^ (mask >> 2 & task_side)) & np.uint8(1))


@loop
def _to_roles(rows: Array, masks: Bits, losses: Array) -> None:
    for run, task, side in np.ndindex(rows.shape[:3]):
        row, own = rows[run, task, side], masks[run, task]
        role, other_role = roles_on(side, own[0], losses.shape[1])
        masked, other = losses[run, role, task], losses[run, other_role, task]
        for j in range(len(own)):
            a, b, swap = row[np.uint64(2 * j)], row[np.uint64(2 * j + 1)], is_second(side, own[j])
            masked[j], other[j] = b if swap else a, a if swap else b


@loop
def _to_sides(losses: Array, masks: Bits, rows: Array) -> None:
    for run, task, side in np.ndindex(rows.shape[:3]):
        row, own = rows[run, task, side], masks[run, task]
        role, other_role = roles_on(side, own[0], losses.shape[1])
        masked, other = losses[run, role, task], losses[run, other_role, task]
        for j in range(len(own)):
            a, b, swap = masked[j], other[j], is_second(side, own[j])
            row[np.uint64(2 * j)], row[np.uint64(2 * j + 1)] = b if swap else a, a if swap else b
