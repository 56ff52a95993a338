"""Finite Gibbs models, and their laws by brute force: over sequences, from the definitions."""

import json
from functools import reduce
from itertools import product

import numpy as np
from scipy.special import rel_entr

from tests.support.logs import DATA

CASE = json.loads((DATA / "gibbs-finite-case.json").read_text())
GAUSSIAN = {
    "tasks": 4,
    "samples": 5,
    "gamma": 3,
    "dimension": 2,
    "alpha": 0.5,
    "sample_variance": 1,
    "task_variance": 4,
}


def random_model(seed, tasks, samples, kinds=2, us=2, ws=2, zs=2, zeros=False):
    rng = np.random.default_rng(seed)

    def laws(*shape):
        weights = rng.random(shape) ** 2 + 0.01
        if zeros:
            weights *= (rng.random(shape) < 0.5) | (weights == weights.max(-1, keepdims=True))
        return (weights / weights.sum(-1, keepdims=True)).tolist()

    return {
        "tasks": tasks,
        "samples": samples,
        "gamma": float(rng.uniform(0.5, 12)),
        "task_probs": laws(kinds),
        "data_probs": laws(kinds, zs),
        "prior_u": laws(us),
        "prior_w_given_u": laws(us, ws),
        "loss": rng.random((us, ws, zs)).tolist(),
    }


def information(chances, laws):
    """Mutual and lautum information between an input and an output with these laws given it."""
    chances = np.asarray(chances)
    laws = np.reshape(laws, (len(chances), -1))[chances > 0]
    chances = chances[chances > 0]
    mean = chances @ laws
    return np.array([chances @ rel_entr(*x).sum(1) for x in ((laws, mean), (mean, laws))])


class BruteForce:
    def __init__(self, model):
        self.n, self.m, self.gamma = model["tasks"], model["samples"], model["gamma"]
        self.tasks, self.data, self.loss, self.pu, self.pw = (
            np.array(model[key], float)
            for key in ("task_probs", "data_probs", "loss", "prior_u", "prior_w_given_u")
        )
        self.samples = list(product(range(self.data.shape[1]), repeat=self.m))
        self.sample_chances = np.array([self.data[:, x].prod(1) for x in self.samples]).T
        self.risk = np.array([self.loss[:, :, x].mean(2) for x in self.samples])
        self.tilted = self.pw * np.exp(-self.gamma / self.n * self.risk)
        self.base = self.tilted / self.tilted.sum(2, keepdims=True)  # [samples, u, w]
        self.posteriors = {
            data: self._posterior(data) for data in product(range(len(self.samples)), repeat=self.n)
        }

    def _posterior(self, data):
        """[u, w_1, ..., w_n]"""
        weights = np.array(
            [
                pu * reduce(np.multiply.outer, [self.tilted[x, u] for x in data])
                for u, pu in enumerate(self.pu)
            ]
        )
        return weights / weights.sum()

    def meta(self, data):
        return self.posteriors[data].reshape(len(self.pu), -1).sum(1)

    def environments(self):
        """Each draw of the tasks, its chance, and the chance of each data set given it."""
        for tasks in product(range(len(self.tasks)), repeat=self.n):
            given = [self.sample_chances[tasks, data].prod() for data in self.posteriors]
            yield tasks, self.tasks[list(tasks)].prod(), np.array(given)

    def expectations(self):
        found = dict.fromkeys(["train", "seen_task_test", "cross", "k_train"], 0.0)
        population = np.einsum("uwz,tz->tuw", self.loss, self.data)
        divergence = rel_entr(self.base, self.pw).sum(2)
        meta = 0
        for tasks, chance, given in self.environments():
            for (data, law), own in zip(self.posteriors.items(), chance * given, strict=True):
                first = own * law.reshape(*self.pw.shape, -1).sum(2)
                found["train"] += (first * self.risk[data[0]]).sum()
                found["seen_task_test"] += (first * population[tasks[0]]).sum()
                found["cross"] += np.einsum("uw,tuw,t", first, population, self.tasks)
                found["k_train"] += first.sum(1) @ divergence[data[0]]
                meta += first.sum(1)
        unseen = np.einsum("t,tx,u,xuw->txuw", self.tasks, self.sample_chances, meta, self.base)
        found["unseen_task_train"] = (unseen * self.risk).sum()
        found["test"] = (unseen * population[:, None]).sum()
        found["k_unseen"] = (unseen.sum(3) * divergence).sum()
        return found

    def information(self):
        laws = list(self.posteriors.values())
        metas = np.array([self.meta(data) for data in self.posteriors])
        chances = sum(chance * given for _, chance, given in self.environments())
        return {
            "U, W; data | tasks": sum(
                chance * information(given, laws) for _, chance, given in self.environments()
            ),
            "U, W; data": information(chances, laws),
            "U; data": information(chances, metas),
            "W_T; data_T | U, T": sum(
                pt * pu * information(self.sample_chances[t], self.base[:, u])
                for t, pt in enumerate(self.tasks)
                for u, pu in enumerate(chances @ metas)
            ),
        }

    def super_task_information(self):
        """Symmetrized, over every supersample and every mask, with a sample mask for each task."""
        n, m = self.n, self.m
        index = {x: k for k, x in enumerate(self.samples)}
        masks = list(product((0, 1), repeat=m))
        # One task of a supersample: its chance, and the samples that each mask picks.
        columns = [
            (
                self.tasks @ (self.data[:, a].prod(1) * self.data[:, b].prod(1)),
                [index[tuple(np.where(mask, b, a))] for mask in masks],
            )
            for a, b in product(self.samples, repeat=2)
        ]
        task_masks = list(product((0, 1), repeat=n))
        sample_masks = list(product(range(len(masks)), repeat=2 * n))

        def symmetrized(laws):
            """Between axis 0, which is uniform, and the last, as a mean over the axes between."""
            mean = laws.mean(0)
            return (rel_entr(laws, mean) + rel_entr(mean, laws)).sum(-1).mean()

        found = np.zeros(5)
        for supersample in product(columns, repeat=2 * n):
            if not (chance := np.prod([own for own, _ in supersample])):
                continue
            picks = np.array([pick for _, pick in supersample])[range(2 * n), sample_masks]
            sides = [2 * np.arange(n) + t for t in task_masks]
            laws = np.array([[self.posteriors[tuple(x[own])] for x in picks] for own in sides])
            metas = laws.reshape(len(sides), len(picks), len(self.pu), -1).sum(3)
            laws = laws.reshape(len(sides), len(picks), -1)
            unseen = 0
            for own, meta in zip(sides, metas, strict=True):
                for u in np.flatnonzero(self.pu):
                    given = [reduce(np.kron, self.base[x[own ^ 1], u]) for x in picks]
                    weight = meta[:, u].mean()
                    unseen += weight * information(meta[:, u] / meta[:, u].sum(), given).sum()
            found += chance * np.array(
                [
                    symmetrized(laws.reshape(-1, laws.shape[2])),
                    symmetrized(laws.swapaxes(0, 1)),
                    symmetrized(laws),
                    symmetrized(metas),
                    unseen / len(sides),
                ]
            )
        return dict(zip(CASE["symmetrized_information"], found, strict=True))
