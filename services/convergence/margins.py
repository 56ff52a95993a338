"""A model of how examples differ, and draws from its posterior.

An example has a margin in each of its roles (trained on, held out, ...), and its expected loss
in that role is Phi(margin). Across examples the vector of margins follows a mixture of normal
laws, which is learnt from all examples at once. So an example that never failed in its few runs
borrows from those like it. Differences between roles have a prior whose scale is learnt too, so
roles that behave alike lend each other their runs, and a learner that ignores its data gets
nearly equal margins.

A component is margins = loadings @ (1, u) with u standard normal. Each round moves every u by
Metropolis steps, refits the loadings by a probit regression on u, and then standardises u. Either
refit alone is slow to converge: the first with many runs, the second with few. The refits draw
from normal approximations, so this is an approximate sampler.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from services.arrays import Floats
from services.information.jit import inner, loop

COMPONENTS = 2  # one misses a learner that memorises some examples; a third gained nothing
WARM_UP = 80
DRAWS = 32
ROUNDS_PER_DRAW = 4
ROLES = 4  # a pair log's last two have no trials
TERMS = 1 + ROLES  # of (1, u)
REACH, STEPS = 12.0, 64  # ln Phi is tabulated on [-REACH, REACH], in STEPS per unit
PRIOR_EXAMPLES = 8  # steady the refits of a small component

# Orthonormal combinations of (train, test, seen_task_test, unseen_task_train), by a log's roles:
# hardness, the effect of adapting on a sample, then of meta-training on its task, twice.
_HALF = math.sqrt(0.5)
CONTRASTS = {
    4: np.array([[1, 1, 1, 1], [1, -1, -1, 1], [1, 0, 0, -1], [0, 1, -1, 0]])
    * [[0.5], [0.5], [_HALF], [_HALF]],
    2: np.array([[1, 1, 0, 0], [1, -1, 0, 0], [0, 0, 1, 1], [0, 0, 1, -1]]) * _HALF,
}
# A contrast's loadings have a normal prior. Its variance is their mean square times SLACK, without
# which real effects shrink too. The largest keeps loadings finite where no run ever fails.
SLACK = 1.3
PRIOR_VARIANCES = 0.01**2, 4.0**2


class _State(NamedTuple):
    labels: NDArray[np.intp]  # [examples]
    latent: Floats  # [examples, ROLES]: u
    margins: Floats  # [examples, ROLES]


class _Mixture(NamedTuple):
    loadings: Floats  # [components, ROLES, TERMS], with orthogonal columns after the first
    lengths: Floats  # [components, ROLES]: the squared norms of those columns
    shares: Floats


class _Sums(NamedTuple):
    """Over each component's examples, with x = (1, u). Matrices hold their lower halves."""

    moments: Floats  # [components, TERMS, TERMS]: x x'
    gradient: Floats  # [components, ROLES, TERMS], of the log-likelihood in the loadings
    curvature: Floats  # [components, ROLES, TERMS, TERMS]


def draw_risks(losses: Floats, trials: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """`DRAWS` of every expected loss, from sums of `losses` in `trials`, all [examples, roles]."""
    count, roles = losses.shape
    ones, zeros = (np.pad(x, [(0, 0), (0, ROLES - roles)]) for x in (losses, trials - losses))
    state, mixture = _start(ones, zeros, rng)
    rate = (ones + 0.5) / (ones + zeros + 1)
    sharpness = ((ones + zeros) * np.sqrt(rate * (1 - rate))).sum(axis=1) / roles
    # Each round reads these from a random place on, which costs less than drawing afresh.
    normal, uniform = rng.standard_normal(16 * count + 4096), rng.random(10 * count + 4096)
    log_uniform = np.log1p(-uniform)
    for index in range(WARM_UP + DRAWS * ROUNDS_PER_DRAW):
        first, second, third = rng.integers(2 * count + 4096, size=3)
        sums = _Sums(
            np.zeros((COMPONENTS, TERMS, TERMS)),
            np.zeros((COMPONENTS, ROLES, TERMS)),
            np.zeros((COMPONENTS, ROLES, TERMS, TERMS)),
        )
        _sweep(
            ones, zeros, sharpness, _log_phi(), state, mixture, sums,
            normal[first:], uniform[second:], log_uniform[third:],
        )  # fmt: skip
        if index >= WARM_UP and (index + 1 - WARM_UP) % ROUNDS_PER_DRAW == 0:
            yield special.ndtr(state.margins[:, :roles])
        loadings = _regressed(mixture, sums, CONTRASTS[roles], rng)
        mixture = _standardised(state, loadings, sums.moments, rng)


def warm_up() -> None:
    """Loads the kernels, or compiles them on a first start."""
    next(draw_risks(np.zeros((1, ROLES)), np.ones((1, ROLES)), np.random.default_rng(0)))


@cache
def _log_phi() -> Floats:
    """Its value, slope and minus its second derivative at each step."""
    z = np.arange(-REACH * STEPS, REACH * STEPS + 1) / STEPS
    value = special.log_ndtr(z)
    slope = np.exp(-z * z / 2 - value) / math.sqrt(2 * math.pi)
    return np.stack([value, slope, slope * (slope + z)], axis=1)


def _start(ones: Floats, zeros: Floats, rng: np.random.Generator) -> tuple[_State, _Mixture]:
    """Margins near each example's own rates, and equal components for the easier and the harder."""
    rate = (ones.sum(axis=1, keepdims=True) + 0.1) / ((ones + zeros).sum(axis=1)[:, None] + 0.2)
    margins = special.ndtri(((ones + rate / 2) / (ones + zeros + 0.5)).clip(1e-9, 1 - 1e-9))
    margins += rng.standard_normal(margins.shape) / np.sqrt(1 + ones + zeros) / 2
    centred = margins - margins.mean(axis=0)
    lengths, axes = np.linalg.eigh(centred.T @ centred / len(centred) + 1e-4 * np.eye(ROLES))
    loadings = np.column_stack([margins.mean(axis=0), axes * np.sqrt(lengths)])
    order = (margins.sum(axis=1) + 2 * rng.standard_normal(len(margins))).argsort().argsort()
    state = _State(order * COMPONENTS // len(order), centred @ axes / np.sqrt(lengths), margins)
    return state, _Mixture(
        np.tile(loadings, (COMPONENTS, 1, 1)),
        np.tile(lengths, (COMPONENTS, 1)),
        np.full(COMPONENTS, 1 / COMPONENTS),
    )


def _regressed(
    mixture: _Mixture, sums: _Sums, contrasts: Floats, rng: np.random.Generator
) -> Floats:
    """A draw of the loadings given every u: a Newton step, plus the posterior's noise."""
    squares = mixture.shares @ np.square(contrasts @ mixture.loadings).mean(axis=-1)
    variances = (SLACK * squares).clip(*PRIOR_VARIANCES)
    variances[0] = PRIOR_VARIANCES[1]
    prior = np.kron(contrasts.T / variances @ contrasts, np.eye(TERMS))
    symmetric = sums.curvature + np.tril(sums.curvature, -1).mT
    curvature = np.einsum("krij,rs->krisj", symmetric, np.eye(ROLES))
    precision = curvature.reshape(-1, *prior.shape) + prior
    pull = sums.gradient.reshape(COMPONENTS, -1) - mixture.loadings.reshape(COMPONENTS, -1) @ prior
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*pull.shape, 1))
    step = np.linalg.solve(precision, pull[..., None] + noise).reshape(mixture.loadings.shape)
    step /= np.maximum(np.linalg.norm(step, axis=-1, keepdims=True), 1)  # Newton can overshoot
    loadings: Floats = mixture.loadings + step
    return loadings


def _standardised(
    state: _State, loadings: Floats, moments: Floats, rng: np.random.Generator
) -> _Mixture:
    """Moves a draw of u's mean and covariance into the loadings. No margin changes."""
    counts, identity = moments[:, 0, 0], np.eye(TERMS)
    size = (counts + PRIOR_EXAMPLES)[:, None, None]
    # The factor of the moments of (1, u) holds the mean of u and a root of its covariance.
    root = np.linalg.cholesky((moments + PRIOR_EXAMPLES * identity) / size)
    jitter = np.tril(rng.standard_normal(root.shape)) * np.where(identity, _HALF, 1)
    jitter[:, 0] = 0
    root = root @ (identity + jitter / np.sqrt(size))
    _, norms, turn = np.linalg.svd((loadings @ root)[:, :, 1:])
    root[:, :, 1:] = root[:, :, 1:] @ turn.mT
    _transform(state, np.linalg.inv(root))
    return _Mixture(loadings @ root, norms**2 + 1e-12, rng.dirichlet(counts + 1))


@loop
def _transform(state: _State, matrices: Floats) -> None:
    for example in range(len(state.labels)):
        u = _applied(matrices, state.labels[example], 1, _row(state.latent, example))
        for axis in range(ROLES):
            state.latent[example, axis] = u[axis]


Four = tuple[float, float, float, float]


@inner
def _row(array: Floats, at: int) -> Four:
    return array[at, 0], array[at, 1], array[at, 2], array[at, 3]


@inner
def _affine(matrices: Floats, which: int, row: int, u: Four) -> float:
    total: float = matrices[which, row, 0]
    for axis in range(ROLES):
        total += matrices[which, row, 1 + axis] * u[axis]
    return total


@inner
def _applied(matrices: Floats, which: int, first: int, u: Four) -> Four:
    """Four rows of matrices[which] @ (1, u)."""
    return (
        _affine(matrices, which, first, u),
        _affine(matrices, which, first + 1, u),
        _affine(matrices, which, first + 2, u),
        _affine(matrices, which, first + 3, u),
    )


@inner
def _nearest(margin: float) -> tuple[np.uint64, np.uint64, float]:
    """The table's rows for the margin and for its negative, and the margin's offset."""
    at = int((min(max(margin, -REACH), REACH) + REACH) * STEPS + 0.5)
    return np.uint64(at), np.uint64(int(2 * REACH * STEPS) - at), margin - (at / STEPS - REACH)


@inner
def _likelihood(ones: Four, zeros: Four, margins: Four, table: Floats) -> float:
    total = 0.0
    for role in range(ROLES):
        up, down, rest = _nearest(margins[role])
        total += ones[role] * (table[up, 0] + rest * (table[up, 1] - rest * table[up, 2] / 2))
        total += zeros[role] * (
            table[down, 0] - rest * (table[down, 1] + rest * table[down, 2] / 2)
        )
    return total


@inner
def _nudged(u: float, sharpness: float, normal: float) -> float:
    """A step that keeps the standard normal law, shorter where the data say more."""
    fresh = 1 / (1 + sharpness)
    return math.sqrt(1 - fresh) * u + math.sqrt(fresh) * normal


@inner
def _latent_axis(mixture: _Mixture, label: int, axis: int, margins: Four) -> float:
    total = 0.0
    for role in range(ROLES):
        centred = margins[role] - mixture.loadings[label, role, 0]
        total += centred * mixture.loadings[label, role, 1 + axis]
    return float(total / mixture.lengths[label, axis])


@loop
def _sweep(
    all_ones: Floats,
    all_zeros: Floats,
    sharpness: Floats,
    table: Floats,
    state: _State,
    mixture: _Mixture,
    sums: _Sums,
    normal: Floats,
    uniform: Floats,
    log_uniform: Floats,
) -> None:
    loadings, lengths, shares = mixture
    components = len(shares)
    for example in range(len(all_ones)):
        ones, zeros, at = _row(all_ones, example), _row(all_zeros, example), 8 * example
        label, u = state.labels[example], _row(state.latent, example)
        margins = _applied(loadings, label, 0, u)
        fit = _likelihood(ones, zeros, margins, table)

        # First a fresh draw from the mixture, then a step within the component.
        for move in range(2):
            other, scale = label, sharpness[example] * uniform[at + 1]
            if move == 0:
                other, scale, left = 0, 0.0, uniform[at] - shares[0]
                while left > 0 and other < components - 1:
                    other += 1
                    left -= shares[other]
            first = at + 4 * move
            v = (
                _nudged(u[0], scale * lengths[other, 0], normal[first]),
                _nudged(u[1], scale * lengths[other, 1], normal[first + 1]),
                _nudged(u[2], scale * lengths[other, 2], normal[first + 2]),
                _nudged(u[3], scale * lengths[other, 3], normal[first + 3]),
            )
            moved = _applied(loadings, other, 0, v)
            new_fit = _likelihood(ones, zeros, moved, table)
            if new_fit - fit > log_uniform[at + move]:
                label, u, margins, fit = other, v, moved, new_fit

        # Then the same margins under another component.
        other = int(uniform[at + 2] * components)
        if other != label:
            v = (
                _latent_axis(mixture, other, 0, margins),
                _latent_axis(mixture, other, 1, margins),
                _latent_axis(mixture, other, 2, margins),
                _latent_axis(mixture, other, 3, margins),
            )
            odds, closer = (shares[other] / shares[label]) ** 2, 0.0
            for axis in range(ROLES):
                odds *= lengths[label, axis] / lengths[other, axis]
                closer += u[axis] ** 2 - v[axis] ** 2
            if closer + math.log(odds) > 2 * log_uniform[at + 2]:
                label, u = other, v

        state.labels[example] = label
        x = (1.0, u[0], u[1], u[2], u[3])
        for i in range(TERMS):
            for j in range(i + 1):
                sums.moments[label, i, j] += x[i] * x[j]
        for role in range(ROLES):
            state.latent[example, role], state.margins[example, role] = u[role], margins[role]
            up, down, _ = _nearest(margins[role])
            slope = ones[role] * table[up, 1] - zeros[role] * table[down, 1]
            bend = ones[role] * table[up, 2] + zeros[role] * table[down, 2]
            for i in range(TERMS):
                sums.gradient[label, role, i] += slope * x[i]
                for j in range(i + 1):
                    sums.curvature[label, role, i, j] += bend * x[i] * x[j]
