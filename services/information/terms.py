"""Turns each group's counts into a joint law, and reads risks and information terms from it.

The kernels hold a law as [values, LANES], one lane per group, so that every step is a vector
loop across groups. They are in one file because Numba's cache only watches the caller's file.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from services.information.jit import inner, kernel
from services.information.tables import MASKS, Labels, Marginals, TableShape, marginals

Floats = NDArray[np.float64]
Counts = NDArray[Any]

LANES = 128
LN2 = math.log(2)
RESOLUTION = 1e-14  # a difference of entropies below this is rounding error
# 2 atanh(z) / z as a polynomial in z^2, interpolated at Chebyshev nodes of |z| <= 0.172.
_SERIES = (
    2.0000000000000004,
    0.6666666666655222,
    0.400000000620566,
    0.28571415969715536,
    0.22223438289974737,
    0.18121810095796087,
    0.16839196030892756,
)
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000
_TWO_TO_52_BITS = 0x4330000000000000


class Terms(NamedTuple):
    """One value per group, in nats and on losses in [0, 1]. What a log lacks is 0."""

    train: Floats
    test: Floats
    seen_task_test: Floats
    unseen_task_train: Floats
    difference: Floats  # I(D; s)
    pair: Floats  # I((L+, L-); s)
    sides: Floats  # I(L+; s) + I(L-; s)
    quad: Floats  # I(quad; (t, s))
    task_step: Floats  # mean over s of sqrt(2 I((q[0][s], q[1][s]); t))
    sample_step: Floats  # mean over t of sqrt(2 I((q[1-t][0], q[1-t][1]); s))
    second_moment: Floats  # E D^2
    hellinger: Floats  # sum (sqrt P - sqrt Q)^2 on (D, s)
    jensen_shannon: Floats  # KL(P || M) + KL(Q || M) on (D, s)


(
    TRAIN, TEST, SEEN, UNSEEN, DIFFERENCE, PAIR, SIDES, QUAD,
    TASK_STEP, SAMPLE_STEP, SECOND_MOMENT, HELLINGER, JENSEN_SHANNON,
) = range(len(Terms._fields))  # fmt: skip


def group_terms(table: Counts, shape: TableShape, balanced: bool) -> Terms:
    """The terms of each column of `table` [rows, groups]: uint32 counts or float64 weights."""
    rows, groups = table.shape
    observations = table[:, 0].sum()
    if table.dtype == np.uint32 and observations < 2**16:  # every group then has as many
        whole = np.arange(observations + 1.0)
        known, table = whole * np.log(np.maximum(whole, 1)), np.ascontiguousarray(table)
    else:
        known, table = np.empty(0), np.ascontiguousarray(table.T, np.float64)
    tile = np.zeros((rows, LANES), np.uint16 if len(known) else np.float64)
    out = np.empty((len(Terms._fields), -(-groups // LANES), LANES))
    _all_terms(table, tile, marginals(shape), balanced, known, out)
    return Terms(*out.reshape(len(out), -1)[:, :groups])


@inner
def _clear(law: Counts) -> None:
    for row in range(len(law)):
        for lane in range(LANES):
            law[row, lane] = 0


@inner
def _add_xlogx(law: Counts, first: int, stop: int, sign: float, out: Floats, work: Floats) -> None:
    """out += sign * sum of p ln p over rows, with 0 ln 0 = 0, good to 1e-15.

    libm's logarithm does not vectorise, and NumPy's only with AVX-512. With p = 2^e f and f near
    1, ln f = 2 atanh(z) for z = (f - 1) / (f + 1). Two short loops overlap better than one.
    """
    for row in range(first, stop):
        for lane in range(LANES):
            bits = np.float64(law[row, lane]).view(np.uint64)
            bits += np.uint64(_ONE_BITS - _SQRT_HALF_BITS)
            exponent = np.uint64((bits >> np.uint64(52)) | np.uint64(_TWO_TO_52_BITS))
            fraction = np.uint64((bits & np.uint64(2**52 - 1)) + np.uint64(_SQRT_HALF_BITS))
            f = fraction.view(np.float64)
            z, p = (f - 1) / (f + 1), sign * law[row, lane]
            out[lane] += p * LN2 * (exponent.view(np.float64) - (2.0**52 + 1023))
            work[0, lane], work[1, lane] = p * z, z * z
        for lane in range(LANES):
            x = work[1, lane]
            x2 = x * x
            tail = (_SERIES[4] + x * _SERIES[5]) + x2 * _SERIES[6]
            series = (_SERIES[0] + x * _SERIES[1]) + x2 * (_SERIES[2] + x * _SERIES[3] + x2 * tail)
            out[lane] += work[0, lane] * series


@inner
def _add_rows(law: Counts, labels: Labels, out: Counts) -> None:
    _clear(out)
    for row in range(len(labels)):
        target = labels[row]
        for lane in range(LANES):
            out[target, lane] += law[row, lane]


@inner
def _add_weighted_rows(counts: Counts, weight: Floats, labels: Labels, out: Floats) -> None:
    """The law of a variable, from counts whose rows are ordered by mask."""
    _clear(out)
    per_mask = len(labels) // MASKS
    for row in range(len(labels)):
        target, mask = labels[row], row // per_mask
        for lane in range(LANES):
            out[target, lane] += weight[mask, lane] * counts[row, lane]


@inner
def _add_mean(counts: Counts, weight: Floats, levels: int, stride: int, out: Floats) -> None:
    """The mean of the loss whose level is row // stride % levels."""
    per_mask = len(counts) // MASKS
    for row in range(len(counts)):
        loss, mask = row // stride % levels / (levels - 1), row // per_mask
        if loss:
            for lane in range(LANES):
                out[lane] += loss * weight[mask, lane] * counts[row, lane]


class _Masks(NamedTuple):
    """The masks' part of P and Q, a row for each 2 t + s."""

    mass: Floats
    weight: Floats  # the mass of one observation
    mass_log_weight: Floats
    sample_mass: Floats  # P(s)
    sample_reference: Floats  # Q(s)
    sample_entropy: Floats  # -E ln Q(s)


@inner
def _weigh_masks(counts: Counts, balanced: bool, masks: _Masks, work: Floats) -> None:
    size = work[2:]
    _clear(size)
    per_mask = len(counts) // MASKS
    for row in range(len(counts)):
        mask = row // per_mask
        for lane in range(LANES):
            size[mask, lane] += counts[row, lane]
    _clear(masks.sample_mass)
    _clear(masks.mass_log_weight)
    for mask in range(MASKS):
        for lane in range(LANES):
            own, other_t = size[mask, lane], size[mask ^ 2, lane]
            other_s = size[mask ^ 1, lane] + size[mask ^ 3, lane]
            share = (0.5 if other_t else 1.0) * (0.5 if other_s else 1.0)
            share = share if balanced else own / (own + other_t + other_s)
            masks.mass[mask, lane] = share if own else 0.0
            masks.weight[mask, lane] = share / own if own else 0.0
        _add_xlogx(masks.weight, mask, mask + 1, 1.0, masks.mass_log_weight[mask], work)
        for lane in range(LANES):
            masks.mass_log_weight[mask, lane] *= size[mask, lane]
            masks.sample_mass[mask & 1, lane] += masks.mass[mask, lane]
    for s in range(2):
        for lane in range(LANES):
            masks.sample_reference[s, lane] = 0.5 if balanced else masks.sample_mass[s, lane]
            masks.sample_entropy[lane] = LN2 if balanced else 0.0
    if not balanced:
        _add_xlogx(masks.sample_mass, 0, 2, -1.0, masks.sample_entropy, work)


@inner
def _add_joint_xlogx(
    counts: Counts, mask: int, masks: _Masks, known: Floats, out: Floats, work: Floats
) -> None:
    """out += sum of p ln p over one mask's rows. Whole counts look n ln n up in `known`."""
    per_mask = len(counts) // MASKS
    _clear(work[2:3])
    if len(known):
        for first in range(mask * per_mask, (mask + 1) * per_mask, 4):  # they have two levels
            for lane in range(LANES):
                total = work[2, lane]
                for row in range(4):
                    total += known[np.uint32(counts[np.uint64(first + row), lane])]
                work[2, lane] = total
    else:
        _add_xlogx(counts, mask * per_mask, (mask + 1) * per_mask, 1.0, work[2], work)
    for lane in range(LANES):
        out[lane] += masks.weight[mask, lane] * work[2, lane] + masks.mass_log_weight[mask, lane]


@inner
def _add_information(
    law: Floats, masks: _Masks, marginal: Floats, out: Floats, work: Floats
) -> None:
    """out += I(X; s), from the law of (s, X). Leaves P(X) in `marginal`."""
    values = len(law) // 2
    for row in range(values):
        for lane in range(LANES):
            marginal[row, lane] = law[row, lane] + law[values + row, lane]
    _add_xlogx(law, 0, len(law), 1.0, out, work)
    _add_xlogx(marginal, 0, values, -1.0, out, work)
    for lane in range(LANES):
        out[lane] += masks.sample_entropy[lane]


@inner
def _difference_terms(
    law: Floats, masks: _Masks, marginal: Floats, out: Floats, work: Floats
) -> None:
    """Every term that is read from the law of (s, D). Overwrites `law`."""
    values = len(law) // 2
    _add_information(law, masks, marginal, out[DIFFERENCE], work)
    for row in range(len(law)):
        s, value = row // values, row % values
        square = (value / (values // 2) - 1) ** 2
        for lane in range(LANES):
            p, q = law[row, lane], marginal[value, lane] * masks.sample_reference[s, lane]
            out[SECOND_MOMENT, lane] += square * p
            out[HELLINGER, lane] += (math.sqrt(p) - math.sqrt(q)) ** 2
            law[row, lane] = (p + q) / 2
    # KL(P || M) + KL(Q || M) = 2 H(M) - H(P) - H(Q), where H(P) = H(Q) - I(D; s).
    _add_xlogx(law, 0, len(law), -2.0, out[JENSEN_SHANNON], work)
    _add_xlogx(marginal, 0, values, 2.0, out[JENSEN_SHANNON], work)
    for lane in range(LANES):
        out[JENSEN_SHANNON, lane] += out[DIFFERENCE, lane] - 2 * masks.sample_entropy[lane]


@inner
def _add_step(
    counts: Counts,
    law: Floats,
    given_bit: int,
    masks: _Masks,
    balanced: bool,
    known: Floats,
    out: Floats,
    work: Floats,
) -> None:
    """out += mean of sqrt(2 I(X; one mask)) over the other mask, which is `given_bit` of 2 t + s.

    `counts` is by (t, s, X) and `law` is that of (given mask, X).
    """
    values = len(law) // 2
    part = work[3:5]  # its mass, and its mass times its information
    for given in range(2):
        _clear(part)
        for mask in (given * given_bit, given * given_bit + 3 - given_bit):
            _add_joint_xlogx(counts, mask, masks, known, part[1], work)
            if not balanced:
                _add_xlogx(masks.mass, mask, mask + 1, -1.0, part[1], work)
            for lane in range(LANES):
                part[0, lane] += masks.mass[mask, lane]
        _add_xlogx(law, given * values, (given + 1) * values, -1.0, part[1], work)
        if not balanced:
            _add_xlogx(part, 0, 1, 1.0, part[1], work)
        for lane in range(LANES):
            information = part[1, lane] + (part[0, lane] * LN2 if balanced else 0.0)
            out[lane] += math.sqrt(2 * part[0, lane] * _resolved(information, 0.0))


@inner
def _resolved(information: float, floor: float) -> float:
    """A square root would blow rounding error up, so a known floor stands in for it."""
    return information if information > RESOLUTION else min(floor, RESOLUTION)


@inner
def _load_tile(table: Counts, start: int, by_group: bool, counts: Counts) -> None:
    """From `table` [rows, groups], or [groups, rows] if `by_group`."""
    if by_group:
        own = table[start : start + LANES]
        for first in range(0, len(counts), 4):
            for lane in range(len(own)):
                for row in range(4):
                    counts[np.uint64(first + row), lane] = own[lane, np.uint64(first + row)]
    else:
        for row in range(len(counts)):
            own_row = table[row, start : start + LANES]
            for lane in range(len(own_row)):
                counts[row, lane] = own_row[lane]


class _Room(NamedTuple):
    """Space for one tile's intermediate results."""

    twos: Counts  # by (t, s, two losses)
    pair: Floats
    marginal: Floats
    law: Floats
    work: Floats


@inner
def _tile_terms(
    counts: Counts,
    to: Marginals,
    balanced: bool,
    known: Floats,
    masks: _Masks,
    room: _Room,
    out: Floats,
) -> None:
    levels, side = to.levels, to.side_levels
    twos, pair, marginal, law, work = room
    with_unseen, seen = twos[: MASKS * levels * side], twos[: MASKS * side]
    _add_rows(counts, to.train_test, twos)
    _weigh_masks(twos, balanced, masks, work)
    _add_mean(twos, masks.weight, levels, levels, out[TRAIN])
    _add_mean(twos, masks.weight, levels, 1, out[TEST])
    _add_weighted_rows(twos, masks.weight, to.pair, pair)
    _add_information(pair, masks, marginal, out[PAIR], work)
    for labels in (to.plus, to.minus):
        _add_rows(pair, labels, law[: 2 * levels])
        _add_information(law[: 2 * levels], masks, marginal, out[SIDES], work)
    _add_rows(pair, to.difference, law[: 4 * levels - 2])
    _difference_terms(law[: 4 * levels - 2], masks, marginal, out, work)
    for lane in range(LANES):
        pinsker = (out[TEST, lane] - out[TRAIN, lane]) ** 2 / 2 if balanced else 0.0
        out[DIFFERENCE, lane] = _resolved(out[DIFFERENCE, lane], pinsker)
        out[PAIR, lane] = _resolved(out[PAIR, lane], pinsker)
        out[SIDES, lane] = _resolved(out[SIDES, lane], 2 * pinsker)
        out[JENSEN_SHANNON, lane] = _resolved(out[JENSEN_SHANNON, lane], out[HELLINGER, lane])
    if side == 1:
        return

    _add_rows(counts, to.seen, seen)
    _add_mean(seen, masks.weight, side, 1, out[SEEN])
    _add_rows(counts, to.train_unseen, with_unseen)
    _add_mean(with_unseen, masks.weight, side, 1, out[UNSEEN])
    if not to.has_quad:
        return

    _add_weighted_rows(twos, masks.weight, to.task_step, pair)
    _add_step(twos, pair, 1, masks, balanced, known, out[TASK_STEP], work)
    _add_rows(counts, to.test_unseen, twos)
    _add_weighted_rows(twos, masks.weight, to.sample_step, pair)
    _add_step(twos, pair, 2, masks, balanced, known, out[SAMPLE_STEP], work)

    _add_weighted_rows(counts, masks.weight, to.quad, law)
    _add_xlogx(law, 0, len(law), -1.0, out[QUAD], work)
    for mask in range(MASKS):
        _add_joint_xlogx(counts, mask, masks, known, out[QUAD], work)
    if not balanced:
        _add_xlogx(masks.mass, 0, MASKS, -1.0, out[QUAD], work)
    for lane in range(LANES):
        information = out[QUAD, lane] + (2 * LN2 if balanced else 0.0)
        out[QUAD, lane] = _resolved(information, out[DIFFERENCE, lane])


@kernel
def _all_terms(
    table: Counts, counts: Counts, to: Marginals, balanced: bool, known: Floats, terms: Floats
) -> None:
    """Fills `terms` [term, tile, lane]. `counts` is room for one tile of the table."""
    pairs = to.levels * to.levels
    room = _Room(
        np.empty((MASKS * pairs, LANES), counts.dtype),
        np.empty((2 * pairs, LANES)),
        np.empty((pairs, LANES)),
        np.empty((pairs * pairs if to.has_quad else 2 * pairs, LANES)),
        np.empty((6, LANES)),
    )
    rows, out = np.empty((17, LANES)), np.empty((len(terms), LANES))
    masks = _Masks(rows[:4], rows[4:8], rows[8:12], rows[12:14], rows[14:16], rows[16])
    for tile in range(terms.shape[1]):
        _load_tile(table, tile * LANES, len(known) == 0, counts)
        _clear(out)
        _tile_terms(counts, to, balanced, known, masks, room, out)
        for term in range(len(out)):
            for lane in range(LANES):
                terms[term, tile, lane] = out[term, lane]
