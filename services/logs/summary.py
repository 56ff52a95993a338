"""What is worked out about a run once, at upload, so that lists and checks read no arrays."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from services.arrays import Array, Bits
from services.information.jit import frozen, inner, inner_sum, loop
from services.logs.sides import TEST, TRAIN, UNSEEN_TASK_TRAIN, is_second, roles_on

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
        ("sample_side_score", "<f8"),  # see _score_sides
        ("task_side_score", "<f8"),
        ("sketch", "u1", SKETCH_BITS // 8),  # which of some losses, as drawn, exceed their mean
    ]
)
_NUMBERS = SUMMARY[list(SUMMARY.names or ())[1:]]  # Numba has no type for the digest


def summarise(
    losses: Array, masks: Bits, encoding: int, digests: Iterable[tuple[bytes, bytes]]
) -> list[bytes]:
    """Each run's SUMMARY, from a `Log`'s arrays with narrowed losses, and its two digests."""
    size = SUMMARY.itemsize
    room = bytearray().join([(own + mask[:8]).ljust(size, b"\0") for own, mask in digests])
    summaries, by_sample = np.frombuffer(room, _NUMBERS), np.empty(masks.shape[2])
    _describe(frozen(losses), frozen(masks), int(encoding), by_sample, summaries)
    return [bytes(room[start : start + size]) for start in range(0, len(room), size)]


def sketch_length(cells: int, roles: int) -> int:
    return roles * len(range(0, cells, -(-cells * roles // SKETCH_BITS)))


@loop
def _describe(losses: Array, masks: Bits, encoding: int, room: Array, summaries: Array) -> None:
    for run in range(len(summaries)):
        summary, by_role = summaries[run], losses[run].reshape(losses.shape[1], -1)
        summary.encoding = encoding
        room[:] = 0
        _describe_masks(masks[run], summary)
        _describe_losses(by_role, summary)
        _score_sides(losses[run], masks[run], room, summary)
        _sketch(by_role, masks[run].reshape(-1), summary.sketch)


@inner
def _describe_masks(masks: Bits, summary: Any) -> None:
    tasks, samples = masks.shape
    for task in range(tasks):
        coin = np.uint64(masks[task, 0] >> 1 & 1)
        summary.task_ones += coin
        summary.task_head |= coin << np.uint64(task) if task < HEAD_BITS else np.uint64(0)
    for sample in range(samples):
        coin = np.uint64(masks[0, sample] & 1)
        summary.sample_ones += coin
        summary.sample_head |= coin << np.uint64(sample) if sample < HEAD_BITS else np.uint64(0)
    summary.sample_coins = samples
    differing, cells = np.uint8(0), masks.reshape(-1)
    later = cells[samples:]
    for cell in range(len(later)):
        differing = np.uint8(differing | (later[cell] ^ cells[cell]) & 5)
    for sample in range(samples):
        differing = np.uint8(differing | cells[sample] & 4)
    if differing:
        sides, ones = 2 if differing & 4 else 1, 0
        for side in range(sides):
            for cell in range(len(cells)):
                ones += is_second(side, cells[cell])
        summary.sample_ones, summary.sample_coins = ones, sides * len(cells)


@inner_sum
def _describe_losses(losses: Array, summary: Any) -> None:
    roles, cells = losses.shape
    lowest = highest = losses[0, 0]
    for role in range(roles):
        own, total = losses[role], 0.0
        for cell in range(cells):
            total += own[cell]
        for cell in range(cells):
            lowest, highest = min(lowest, own[cell]), max(highest, own[cell])
        summary.risks[role] = total / cells
    pair, squares = losses.reshape(-1)[: 2 * cells], 0.0
    mean = (summary.risks[TRAIN] + summary.risks[TEST]) / 2
    for cell in range(len(pair)):
        squares += (pair[cell] - mean) * (pair[cell] - mean)
    summary.lowest, summary.highest = lowest, highest
    summary.deviation = math.sqrt(squares / len(pair))


@inner_sum
def _score_sides(losses: Array, masks: Bits, by_sample: Array, summary: Any) -> None:
    """Side 1 minus side 0, summed over pairs, in units of its own size.

    If sides are stored as drawn, each pair's sign is a fair coin, so this is 1-sub-Gaussian.
    """
    total = squares = 0.0
    gap: float
    for task in range(len(masks)):
        own, train, test = masks[task], losses[TRAIN, task], losses[TEST, task]
        for j in range(len(own)):
            gap = np.float64(test[j]) - np.float64(train[j])
            by_sample[j] += -gap if own[j] & 1 else gap
        if len(losses) == 4:
            unseen, gap = losses[UNSEEN_TASK_TRAIN, task], 0.0
            for j in range(len(own)):
                gap += np.float64(unseen[j]) - np.float64(train[j])
            total, squares = total + (-gap if own[0] & 2 else gap), squares + gap * gap
    summary.task_side_score = total / math.sqrt(squares) if squares else 0.0
    total = squares = 0.0
    for gap in by_sample:
        total, squares = total + gap, squares + gap * gap
    summary.sample_side_score = total / math.sqrt(squares) if squares else 0.0


@inner
def _sketch(losses: Array, masks: Bits, sketch: Bits) -> None:
    roles, cells = losses.shape
    chosen, total = range(0, cells, -(-cells * roles // SKETCH_BITS)), 0.0
    for role in range(roles):
        for cell in chosen:
            total += losses[role, cell]
    mean = total / (roles * len(chosen))
    for place, cell in enumerate(chosen):
        for side in range(roles // 2):
            masked, other = roles_on(side, masks[cell], roles)
            first, second = losses[masked, cell] > mean, losses[other, cell] > mean
            bits = first + 2 * second if is_second(side, masks[cell]) else 2 * first + second
            at = place * roles + 2 * side
            sketch[at // 8] |= bits << 6 - at % 8
