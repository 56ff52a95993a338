"""First-order MAML, Reptile and noisy Reptile in NumPy, with all tasks of a step in one array."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np


class Network:
    """A ReLU classifier. Its weights are a flat vector for each task: [tasks, size]."""

    def __init__(self, *widths):
        self.shapes = list(pairwise(widths))
        self.size = sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    def _layers(self, weights):
        start = 0
        for inputs, outputs in self.shapes:
            end = start + (inputs + 1) * outputs
            layer = weights[:, start:end].reshape(-1, inputs + 1, outputs)
            yield layer[:, :-1], layer[:, -1:]
            start = end

    def initial(self, rng):
        weights = np.zeros((1, self.size), np.float32)
        for matrix, _ in list(self._layers(weights))[:-1]:
            matrix[:] = rng.normal(0, matrix.shape[1] ** -0.5, matrix.shape)
        return weights

    def _forward(self, weights, x):
        """The layers, the input of each, and the logits."""
        layers, inputs = list(self._layers(weights)), [x]
        for matrix, bias in layers[:-1]:
            inputs.append(np.maximum(inputs[-1] @ matrix + bias, 0))
        return layers, inputs, inputs[-1] @ layers[-1][0] + layers[-1][1]

    def errors(self, weights, x, y):
        return self._forward(weights, x)[2].argmax(axis=-1) != y

    def gradient(self, weights, x, y):
        """Of each task's mean cross-entropy."""
        layers, inputs, logits = self._forward(weights, x)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        truth = y[..., None] == np.arange(logits.shape[-1])
        slope = (odds / odds.sum(axis=-1, keepdims=True) - truth) / y.shape[1]
        parts = []
        for depth in reversed(range(len(layers))):
            of_matrix = inputs[depth].swapaxes(1, 2) @ slope
            parts[:0] = of_matrix.reshape(len(x), -1), slope.sum(axis=1)
            if depth:
                slope = slope @ layers[depth][0].swapaxes(1, 2) * (inputs[depth] > 0)
        return np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class Reptile:
    """Moves the shared weights towards those adapted to a batch of tasks."""

    hidden: tuple = (24,)
    meta_steps: int = 40
    batch: int = 4
    meta_rate: float = 0.5
    inner_steps: int = 4
    inner_rate: float = 0.3

    def adapt(self, network, weights, x, y):
        for _ in range(self.inner_steps):
            weights = weights - self.inner_rate * network.gradient(weights, x, y)
        return weights

    def meta_gradient(self, network, weights, x, y):
        return weights - self.adapt(network, weights, x, y).mean(axis=0)

    def batches(self, rng, x, y):
        """Tasks and the order of their samples are drawn afresh for each step."""
        for _ in range(self.meta_steps):
            rows = rng.permutation(len(x))[: self.batch, None]
            columns = rng.permutation(x.shape[1])
            yield x[rows, columns], y[rows, columns]

    def meta_train(self, network, rng, x, y):
        weights = network.initial(rng)
        for batch in self.batches(rng, x, y):
            weights = weights - self.meta_rate * self.meta_gradient(network, weights, *batch)
        return weights


@dataclass(frozen=True)
class FirstOrderMaml(Reptile):
    """Adapts to half of a task's training samples, and follows the gradient on the other half."""

    meta_rate: float = 0.2

    def meta_gradient(self, network, weights, x, y):
        half = x.shape[1] // 2
        adapted = self.adapt(network, weights, x[:, :half], y[:, :half])
        return network.gradient(adapted, x[:, half:], y[:, half:]).mean(axis=0)


@dataclass(frozen=True)
class NoisyReptile(Reptile):
    """A linear model with Gaussian noise on every update that outlasts its step.

    The gradient bound is about the shared weights and the training tasks' own together, so the
    final adaptation is noisy and logged too. `log` is a run's `record_gradient`.
    """

    hidden: tuple = ()
    meta_steps: int = 10
    batch: int = 16
    noise: float = 0.08

    def _step(self, rng, weights, rate, gradient):
        return weights - rate * gradient + self.noise * rng.standard_normal(gradient.shape)

    def noisy_meta_train(self, network, rng, x, y, draw_tasks, log):
        weights = network.initial(rng)
        for batch in self.batches(rng, x, y):
            gradient = self.meta_gradient(network, weights, *batch)
            # Other batches of the training data would show mini-batch noise alone. The distance
            # from the gradient on new tasks also holds what the training set itself adds.
            reference = self.meta_gradient(network, weights, *draw_tasks(rng, 64, x.shape[1]))
            log(gradient=gradient, reference=reference, learning_rate=self.meta_rate)
            weights = self._step(rng, weights, self.meta_rate, gradient)
        return weights

    def noisy_adapt(self, network, rng, weights, x, y, train_tasks, log):
        for _ in range(self.inner_steps):
            gradient = network.gradient(weights, x, y)
            # Weights that fit one task do badly on new ones, so 0 is the nearer reference.
            log(gradient=gradient[train_tasks], reference=0, learning_rate=self.inner_rate)
            weights = self._step(rng, weights, self.inner_rate, gradient)
        return weights
