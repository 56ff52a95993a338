"""Both models as learners that draw exact posterior samples on a supersample.

Arrays over a supersample are [tasks, task side, samples, sample side, ...]. `kept` is its
[tasks, task side, samples, ...] on the sample sides that a run trains on, and `trained` indexes
the training tasks in that.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from models.gibbs import GaussianModel, Setting
from services.arrays import Array
from services.gibbs.finite import Tables, log_sum
from services.gibbs.gaussian import is_proper

Index = tuple[Array, Array]


@dataclass(frozen=True)
class GaussianLearner:
    model: GaussianModel

    @property
    def numbers_per_task(self) -> int:
        return 2 * self.model.samples * self.model.dimension

    def draw_supersample(self, rng: Generator) -> Array:
        model = self.model
        means = rng.normal(
            0, math.sqrt(model.task_variance), (model.tasks, 2, 1, 1, model.dimension)
        )
        shape = model.tasks, 2, model.samples, 2, model.dimension
        return means + rng.normal(0, math.sqrt(model.sample_variance), shape)

    def losses(self, rng: Generator, data: Array, kept: Array, trained: Index) -> Array:
        alpha, gamma = self.model.alpha, self.model.gamma
        means = kept.mean(axis=2)
        u = means[trained].mean(axis=0)  # where the posterior is flat, no loss depends on U
        if is_proper(self.model):
            u = rng.normal(u, 1 / math.sqrt(2 * gamma) / math.sqrt(alpha * (1 - alpha)))
        # W - U is formed first, because U spreads without limit as alpha nears 0.
        offset = rng.normal(alpha * (means - u), math.sqrt(self.model.tasks / (2 * gamma)))
        misfit = math.sqrt(alpha) * (data - (u + offset)[:, :, None, None])
        pull = (1 - alpha) * np.square(offset).sum(axis=2)
        losses: Array = np.einsum("...d,...d", misfit, misfit) + pull[:, :, None, None]
        return losses


@dataclass(frozen=True)
class FiniteLearner:
    model: Setting
    tables: Tables

    @property
    def numbers_per_task(self) -> int:
        us, ws, zs = self.tables.loss.shape
        return int(2 * self.model.samples + zs + us * ws * (2 + zs // 50))

    def draw_supersample(self, rng: Generator) -> Array:
        laws = self.tables.data_probs
        tasks = rng.choice(len(laws), (self.model.tasks, 2), p=self.tables.task_probs)
        data = np.empty((*tasks.shape, self.model.samples, 2), np.intp)
        for task in np.unique(tasks):
            own = tasks == task
            data[own] = rng.choice(laws.shape[1], (own.sum(), *data.shape[2:]), p=laws[task])
        return data

    def losses(self, rng: Generator, data: Array, kept: Array, trained: Index) -> Array:
        tables, (tasks, _, samples) = self.tables, kept.shape
        us, ws, zs = tables.loss.shape
        owners = zs * np.arange(2 * tasks).reshape(tasks, 2, 1)
        counts = np.bincount((kept + owners).reshape(-1), minlength=2 * tasks * zs)
        weights = counts.reshape(tasks, 2, zs) * (self.model.gamma / (tasks * samples))
        above = tables.loss - tables.lowest
        energy = (weights[trained] @ above.reshape(-1, zs).T).reshape(tasks, us, ws)
        u = _draw(rng, tables.log_prior_u + log_sum(tables.log_prior_w - energy, 2).sum(axis=0))
        w = _draw(rng, tables.log_prior_w[u] - weights @ above[u].T)
        losses: Array = tables.loss[u][w[:, :, None, None], data]
        return losses


def _draw(rng: Generator, log_weights: Array) -> Array:
    """Along the last axis. The largest of log weight plus Gumbel noise has exactly this law."""
    drawn: Array = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=-1)
    return drawn
