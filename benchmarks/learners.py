"""Small meta-learners that retrain in microseconds, so that their many-run truth is known.

Each `Case` makes the log of one supersample from a seed. Tasks tell some of scikit-learn's digits
apart, or are Gaussian clouds. Every run meta-trains on its own side of each task pair.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import special

BATCH = 100  # runs trained at once


@cache
def digits():
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    centred = (images - images.mean(axis=0)) / 16
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:24].T, labels


def digit_tasks(rng, shape, ways):
    """Features and labels, `shape` being (tasks, 2, samples, 2)."""
    images, labels = digits()
    classes = rng.permuted(np.tile(np.arange(10), (*shape[:2], 1, 1)), axis=-1)
    y = rng.integers(ways, size=shape)
    digit = np.take_along_axis(classes, y, axis=-1)
    counts = np.bincount(labels)
    picked = counts.cumsum()[digit] - 1 - rng.integers(counts[digit])
    return images[labels.argsort(kind="stable")[picked]], y


def cloud_tasks(rng, shape, ways):
    """Class centres that vary by task around shared ones, in 6 of 24 dimensions."""
    centres = np.random.default_rng(0).normal(size=(ways, 24))
    centres = (centres + rng.normal(size=(*shape[:2], 1, ways, 24))) * (np.arange(24) < 6)
    y = rng.integers(ways, size=shape)
    x = np.take_along_axis(centres, y[..., None], axis=3) + rng.normal(size=(*shape, 24))
    return x * 0.4, y


# A learner takes each task's training side, x [runs, tasks, 2, samples, features] and one-hot y,
# all of its `points`, and `trained`, which picks the training tasks. It scores the points.


def ridge(rng, x, y, points, trained, penalty=1.0):
    """Ridge regression towards the training tasks' mean weights."""
    dual = x.mT @ np.linalg.inv(x @ x.mT + penalty * np.eye(x.shape[-2], dtype=x.dtype))
    shared = trained(dual @ y).mean(axis=1)[:, None, None]
    return points @ (shared + dual @ (y - x @ shared))


def _metric(x, y, trained):
    """Class centres, and a map that whitens the training tasks' scatter around them."""
    centres = y.mT @ x / (y.sum(axis=-2)[..., None] + 1e-3)
    rest = trained(x - y @ centres).reshape(len(x), -1, x.shape[-1])
    scatter = rest.mT @ rest / rest.shape[1] + 0.02 * np.eye(x.shape[-1], dtype=x.dtype)
    return centres, np.linalg.cholesky(np.linalg.inv(scatter))[:, None, None]


def _closeness(points, others):
    return points @ others.mT - np.square(others).sum(axis=-1)[..., None, :] / 2


def prototypes(rng, x, y, points, trained):
    centres, whiten = _metric(x, y, trained)
    return _closeness(points @ whiten, centres @ whiten)


def neighbour(rng, x, y, points, trained):
    """The label of the nearest sample in a learnt metric, which memorises."""
    whiten = _metric(x, y, trained)[1]
    nearest = _closeness(points @ whiten, x @ whiten).argmax(axis=-1)
    return np.take_along_axis(y, nearest[..., None], axis=-2)


def reptile(rng, x, y, points, trained, noise=0.0, steps=3, rate=2.0):
    """Softmax regression by a few noisy gradient steps from a meta-learnt start."""

    def adapt(weights, x, y):
        for _ in range(steps):
            errors = special.softmax(x @ weights, axis=-1) - y
            weights = weights - rate * x.mT @ errors / x.shape[-2]
        return weights + noise * rng.standard_normal(weights.shape, np.float32)

    start = np.zeros((len(x), 1, x.shape[-1], y.shape[-1]), np.float32)
    for _ in range(2):
        start = adapt(start, trained(x), trained(y)).mean(axis=1, keepdims=True)
    return points @ adapt(start[:, None], x, y)


def random_features(rng, x, y, points, trained, width=32, penalty=1.0):
    """A ridge head on a hidden layer that each run draws afresh."""
    layer = rng.standard_normal((len(x), 1, 1, x.shape[-1], width), np.float32) / width**0.5
    x, points = (np.maximum(inputs @ layer, 0) for inputs in (x, points))
    return ridge(rng, x, y, points, trained, penalty)


def frozen(rng, x, y, points, trained, noise=1.0):
    """It ignores its data, so every bound's limit is 0."""
    shape = x.shape[-1], y.shape[-1]
    weights = np.random.default_rng(0).normal(size=shape)
    return points @ (weights + noise * rng.normal(size=(len(x), 1, 1, *shape))).astype(np.float32)


@dataclass(frozen=True)
class Case:
    name: str
    learner: object
    source: object
    tasks: int
    samples: int
    ways: int = 2
    wrong_labels: float = 0.0
    settings: dict = field(default_factory=dict)
    soft: bool = False  # the loss is the probability given to wrong classes, not 0/1

    def log(self, runs, seed=0):
        rng = np.random.default_rng([seed, *self.name.encode()])
        x, labels = self.source(rng, (self.tasks, 2, self.samples, 2), self.ways)
        wrong = rng.random(labels.shape) < self.wrong_labels
        labels = np.where(wrong, rng.integers(self.ways, size=labels.shape), labels)
        task_mask = rng.integers(2, size=(runs, self.tasks), dtype=np.uint8)
        sample_mask = rng.integers(2, size=(runs, self.samples), dtype=np.uint8)
        batches = (slice(first, first + BATCH) for first in range(0, runs, BATCH))
        losses = [self._losses(rng, x, labels, task_mask[k], sample_mask[k]) for k in batches]
        return {
            "losses": np.concatenate(losses),
            "task_mask": task_mask,
            "sample_mask": sample_mask,
            "supersample": np.full(runs, seed),
            "run": np.arange(runs),
        }

    def _losses(self, rng, x, labels, task_mask, sample_mask):
        x, y = x.astype(np.float32), np.eye(self.ways, dtype=np.float32)[labels]
        own = (np.moveaxis(a[:, :, np.arange(self.samples), sample_mask], 2, 0) for a in (x, y))

        def trained(values):
            return values[np.arange(len(values))[:, None], np.arange(self.tasks), task_mask]

        points = x.reshape(self.tasks, 2, -1, x.shape[-1])
        scores = self.learner(rng, *own, points, trained, **self.settings)
        scores = scores.reshape(len(scores), *y.shape)
        if self.soft:
            return (special.softmax(3 * scores, axis=-1) * (1 - y)).sum(axis=-1).clip(0, 1)
        return (scores.argmax(axis=-1) != labels).astype(np.uint8)


# The estimator's settings were chosen on these and on the two `digits_deep` logs.
TUNING = (
    Case("ridge", ridge, digit_tasks, 16, 24, 4, 0.1),
    Case("prototypes", prototypes, digit_tasks, 24, 16, 3),
    Case("noisy Reptile", reptile, cloud_tasks, 12, 32, 2, 0.1, {"noise": 0.3}),
    Case("nearest neighbour", neighbour, cloud_tasks, 10, 12, 3),
    Case("random features", random_features, digit_tasks, 20, 20, 2, 0.2),
    Case("ignores its data", frozen, digit_tasks, 20, 16),
)
# These were first run after the settings were fixed.
HELD_OUT = (
    Case("stiff ridge", ridge, cloud_tasks, 10, 40, 2, 0.05, {"penalty": 10.0}),
    Case("prototypes, wrong labels", prototypes, cloud_tasks, 32, 12, 4, 0.2),
    Case("Reptile", reptile, digit_tasks, 24, 16, 5, 0.0, {"noise": 0.05, "steps": 4}),
    Case("nearest digit", neighbour, digit_tasks, 16, 20, 2, 0.1),
    Case("wide random features", random_features, digit_tasks, 12, 16, 3, 0.0, {"width": 64}),
    Case("ignores its data, steadier", frozen, cloud_tasks, 12, 24, 3, 0.0, {"noise": 0.3}),
)
SOFT = (
    Case("ridge, soft loss", ridge, digit_tasks, 16, 16, 3, 0.1, soft=True),
    Case("prototypes, soft loss", prototypes, cloud_tasks, 16, 16, 2, soft=True),
    Case("noisy Reptile, soft loss", reptile, cloud_tasks, 12, 24, 2, 0.1, {"noise": 0.3}, True),
    Case("ignores its data, soft loss", frozen, digit_tasks, 16, 16, soft=True),
)
