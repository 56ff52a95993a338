"""Between a cell's runs and its examples: two for each task side, which take turns in each role.

Given the masks, a cell's losses are modelled as independent. One with mean p is 0 or 1, or else
follows a beta law of variance dispersion * p (1 - p), with a dispersion for each example.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from services.arrays import Array, Floats
from services.convergence.panels import Panel, Sample
from services.information.tables import MASKS, TableShape

# Under the mask 2 t + s, the example in each role is the mask xor this.
FLIPS = (0, 3, 1, 2)
FLIPS_WITHOUT_TASKS = (0, 1)
PRIOR_FREEDOM = 30  # the weight of the mean dispersion in each example's own
LEAST_DISPERSION = 1e-4
EDGE = 1e-9


class Examples(NamedTuple):
    sums: Floats  # [cells, examples, roles], of losses
    trials: Floats  # the same shape
    dispersion: Floats  # [cells, examples, 1]; 1 for 0/1 losses
    in_role: Array  # [masks, roles]: which example has the role
    task_sides: tuple[int, ...]  # the values of t that occur

    def evidence(self) -> tuple[Floats, Floats]:
        """[all examples, roles]: sums and trials of 0/1 losses that would say as much."""
        roles = self.sums.shape[-1]
        sums, trials = (x / self.dispersion for x in (self.sums, self.trials))
        return sums.reshape(-1, roles), trials.reshape(-1, roles)

    def by_mask(self, values: Floats) -> Floats:
        """From [cells, examples, roles] to [cells, masks, roles], and back."""
        return values[:, self.in_role, np.arange(values.shape[-1])]


def examples_of(sample: Sample) -> Examples:
    roles = sample.shape.roles
    sides = sample.task_sides
    masks, flips = (2, FLIPS_WITHOUT_TASKS) if sample.hides_tasks else (MASKS, FLIPS[:roles])
    in_role = np.arange(masks)[:, None] ^ np.array(flips)
    moments = np.concatenate([_moments(panel, masks) for panel in sample.panels], axis=1)
    trials, sums, squares = moments[:, :, in_role, np.arange(roles)]
    if sample.panels[0].losses.dtype == np.uint8:
        return Examples(sums, trials, np.ones((*sums.shape[:2], 1)), in_role, sides)
    # Unbiased for the variance and for p (1 - p), times each role's degrees of freedom.
    scatter = squares - sums**2 / np.maximum(trials, 1)
    most = np.maximum(trials - 1, 0) / np.maximum(trials, 1) * (sums - squares) + scatter
    scatter, most = (x.sum(axis=-1, keepdims=True).clip(0) for x in (scatter, most))
    freedom = np.maximum(trials - 1, 0).sum(axis=-1, keepdims=True)
    usual = (scatter.sum() + EDGE) / (most.sum() + EDGE)
    own = (scatter + usual * EDGE) / (most + EDGE)
    dispersion = (freedom * own + PRIOR_FREEDOM * usual) / (freedom + PRIOR_FREEDOM)
    return Examples(sums, trials, dispersion.clip(LEAST_DISPERSION, 1), in_role, sides)


def _moments(panel: Panel, masks: int) -> Floats:
    """[3, cells, masks, roles]: the sums of each loss to the powers 0, 1 and 2."""
    _, roles, cells = panel.losses.shape
    places = (np.arange(cells) * masks + panel.masks).ravel()
    moments = np.empty((3, cells * masks, roles))
    moments[0] = np.bincount(places, minlength=cells * masks)[:, None]
    for role in range(roles):
        losses = panel.losses[:, role].astype(np.float64).ravel()
        for power in (1, 2):
            moments[power, :, role] = np.bincount(places, losses**power, cells * masks)
    return moments.reshape(3, cells, masks, roles)


def exact_table(examples: Examples, risks: Floats, shape: TableShape) -> Floats:
    """Each cell's law, as a table [rows, cells], if its examples have these expected losses."""
    means = examples.by_mask(risks)
    dispersion = examples.by_mask(np.broadcast_to(examples.dispersion, risks.shape))
    cells, masks, roles = means.shape
    law = np.ones((1, masks * cells))
    for role in range(roles):
        levels = shape.levels if role < 2 else shape.side_levels
        own = _spread(means[..., role].ravel(), dispersion[..., role].ravel(), levels)
        law = (law[:, None] * own).reshape(-1, masks * cells)
    table = np.zeros((cells, MASKS, len(law)))
    occurring = [2 * t + s for t in examples.task_sides for s in (0, 1)]
    table[:, occurring] = law.T.reshape(cells, masks, -1)[:, occurring]
    return table.reshape(cells, -1).T


def _beta_shapes(means: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
    size, means = 1 / dispersion - 1 + EDGE, means.clip(EDGE, 1 - EDGE)
    return size * means, size * (1 - means)


def _spread(means: Floats, dispersion: Floats, levels: int) -> Floats:
    """[levels, losses]: a level's weight is a second difference of E (knot - loss)+."""
    if levels == 2:
        return np.stack([1 - means, means])
    a, b = _beta_shapes(means, dispersion)
    knots = np.linspace(0, 1, levels)[1:-1, None]
    inside = knots * special.betainc(a, b, knots) - means * special.betainc(a + 1, b, knots)
    shortfall = np.vstack([np.zeros_like(means), inside, 1 - means])
    below = np.diff(shortfall, axis=0) * (levels - 1)
    weights: Floats = np.diff(below, axis=0, prepend=0, append=1).clip(0)
    return weights


def replicate(
    sample: Sample, examples: Examples, risks: Floats, rng: np.random.Generator
) -> list[Panel]:
    """The same masks with new losses, if the examples have these expected losses."""
    means = examples.by_mask(risks).astype(np.float32)
    dispersion = examples.by_mask(np.broadcast_to(examples.dispersion, risks.shape))
    _, masks, roles = means.shape
    panels, first = [], 0
    for losses, own_masks in sample.panels:
        cells = np.arange(first, first := first + own_masks.shape[1])
        places = cells * masks + own_masks
        own = means.reshape(-1, roles).take(places, axis=0)
        if losses.dtype == np.uint8:
            new = rng.random(own.shape, np.float32) < own
        else:
            spread = dispersion.reshape(-1, roles).take(places, axis=0)
            new = rng.beta(*_beta_shapes(own.astype(np.float64), spread))
        panels.append(Panel(new.transpose(0, 2, 1).astype(losses.dtype, order="C"), own_masks))
    return panels
