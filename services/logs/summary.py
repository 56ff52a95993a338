"""What is worked out about a run once, at upload, so that lists and checks read no arrays."""

import numpy as np

from services.logs.log import Array, Bits, to_sides

HEAD_BITS = 64
SKETCH_BITS = 1024

# Stored as raw bytes: a change needs a migration.
SUMMARY = np.dtype(
    [
        ("digest", "V16"),  # of the run's identity, masks and losses
        ("mask_digest", "<u8"),
        ("task_head", "<u8"),  # the mask's first HEAD_BITS coins, the first one lowest
        ("sample_head", "<u8"),
        ("task_ones", "<u4"),
        ("sample_ones", "<u4"),
        ("sample_coins", "<u4"),  # m, n m or 2 n m: the fewest that give this mask
        ("encoding", "<u4"),
        ("risks", "<f8", 4),  # plain means, in the order of ROLES
        ("lowest", "<f8"),
        ("highest", "<f8"),
        ("deviation", "<f8"),  # of the train and test losses together
        ("sample_side_score", "<f8"),  # see _side_score
        ("task_side_score", "<f8"),
        ("sketch", "u1", SKETCH_BITS // 8),  # which of some losses, as drawn, exceed their mean
    ]
)


def summarise(losses: Array, masks: Bits) -> Array:
    """One SUMMARY for each run of a `Log`, less the digests and the encoding."""
    count, roles = losses.shape[:2]
    summary = np.zeros(count, SUMMARY)
    _describe_masks(masks, summary)

    # In float64 and C order, the sums do not depend on how the runs arrived.
    values = np.ascontiguousarray(losses, np.float64)
    flat = values.reshape(count, roles, -1)
    risks = flat.sum(axis=2) / flat.shape[2]
    summary["risks"][:, :roles] = risks
    summary["lowest"], summary["highest"] = losses.min(axis=(1, 2, 3)), losses.max(axis=(1, 2, 3))
    pair = flat[:, :2].reshape(count, -1)
    centred = pair - risks[:, :2].mean(axis=1, keepdims=True)
    summary["deviation"] = np.sqrt(np.square(centred, out=centred).mean(axis=1))

    train, test = values[:, 0], values[:, 1]
    sample_sign = 1 - 2 * (masks & 1).view(np.int8)
    summary["sample_side_score"] = _side_score(((test - train) * sample_sign).sum(axis=1))
    if roles == 4:
        task_sign = 1 - (masks[:, :, 0] & 2).view(np.int8)
        summary["task_side_score"] = _side_score((values[:, 3] - train).sum(axis=2) * task_sign)

    chosen = slice(0, None, -(-flat.shape[2] * roles // SKETCH_BITS))
    sample = flat[:, :, None, chosen]
    above = sample > sample.mean(axis=(1, 2, 3), keepdims=True)
    drawn = to_sides(above.view(np.uint8), masks.reshape(count, 1, -1)[:, :, chosen])
    sketch = np.packbits(drawn.reshape(count, -1), axis=1)
    summary["sketch"][:, : sketch.shape[1]] = sketch
    return summary


def sketch_length(cells: int, roles: int) -> int:
    return roles * len(range(0, cells, -(-cells * roles // SKETCH_BITS)))


def _side_score(contrasts: Array) -> Array:
    """Side 1 minus side 0, summed over pairs, in units of its own size.

    If sides are stored as drawn, each pair's sign is a fair coin, so this is 1-sub-Gaussian.
    """
    size = np.sqrt(np.square(contrasts).sum(axis=1))
    scores: Array = contrasts.sum(axis=1) / np.where(size > 0, size, 1)
    return scores


def _head(coins: Bits) -> Array:
    first = coins[:, :HEAD_BITS].astype(np.uint64)
    heads: Array = (first << np.arange(first.shape[1], dtype=np.uint64)).sum(axis=1)
    return heads


def _describe_masks(masks: Bits, summary: Array) -> None:
    count, tasks, samples = masks.shape
    task_mask, first = masks[:, :, 0] >> 1 & 1, masks & 1
    summary["task_head"], summary["task_ones"] = _head(task_mask), task_mask.sum(axis=1)
    summary["sample_head"] = _head(first[:, 0])
    summary["sample_ones"], summary["sample_coins"] = first[:, 0].sum(axis=1), samples
    per_side = masks.reshape(count, -1).max(axis=1) > 3
    per_task = per_side | (first != first[:, :1]).any(axis=(1, 2))
    if per_task.any():
        ones = first.sum(axis=(1, 2)) + per_side * (first ^ masks >> 2).sum(axis=(1, 2))
        summary["sample_ones"][per_task] = ones[per_task]
        summary["sample_coins"][per_task] = (tasks * samples * (1 + per_side))[per_task]
