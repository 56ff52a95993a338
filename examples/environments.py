"""Two laws of three-class tasks. Each draws inputs [tasks, samples, features] and labels.

Tasks are independent, and so are the samples of a task, as the bounds require. In particular the
labels are drawn, not balanced, and the samples are in no order.
"""

from functools import cache

import numpy as np

CLASSES = 3
GAUSSIAN_FEATURES = 16


def gaussian(rng, tasks, samples):
    """Each class is a unit Gaussian. A task moves the classes' means from their shared places."""
    shared = 1.5 * np.eye(CLASSES, GAUSSIAN_FEATURES)
    means = shared + 0.25 * rng.standard_normal((tasks, CLASSES, GAUSSIAN_FEATURES))
    labels = rng.integers(0, CLASSES, (tasks, samples))
    noise = rng.standard_normal((tasks, samples, GAUSSIAN_FEATURES))
    return (means[np.arange(tasks)[:, None], labels] + noise).astype(np.float32), labels


@cache
def _images_by_digit():
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True)
    pixels = ((pixels - pixels.mean(axis=0)) / 8).astype(np.float32)
    counts = np.bincount(digit)
    return pixels[digit.argsort(kind="stable")], counts.cumsum() - counts, counts


def digits(rng, tasks, samples):
    """A task tells three digits apart, labelled in rising order. Images are drawn with replacement.

    The images are Alpaydin and Kaynak's handwritten digits, as scikit-learn ships them.
    """
    images, starts, counts = _images_by_digit()
    chosen = np.sort(rng.random((tasks, 10)).argsort(axis=1)[:, :CLASSES], axis=1)
    labels = rng.integers(0, CLASSES, (tasks, samples))
    digit = chosen[np.arange(tasks)[:, None], labels]
    return images[starts[digit] + rng.integers(0, counts[digit])], labels
