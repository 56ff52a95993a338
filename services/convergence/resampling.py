"""Bounds on subsets of the runs and under shuffled masks. Values are [..., BOUNDS]."""

from collections.abc import Iterator

import numpy as np

from services.arrays import Array, Floats
from services.convergence.panels import Sample

FOLDS = 16
MOST_REPEATS = 8
BUDGET = 2**22  # observations to count for one mean; a larger sample is steadier anyway
MOST_POINTS = 12


def repeats(sample: Sample) -> int:
    work = sum(panel.masks.size + 32 * len(panel.masks) for panel in sample.panels)
    work += len(sample.weights) * sample.shape.rows // 8
    return int(np.clip(BUDGET // work, 1, MOST_REPEATS))


def noise_floor(sample: Sample, rng: np.random.Generator) -> Floats:
    rounds = range(repeats(sample))
    each = [sample.bounds(panel.shuffled(rng) for panel in sample.panels) for _ in rounds]
    return np.array(np.mean(each, axis=0))


def curve(sample: Sample, rng: np.random.Generator) -> Iterator[tuple[float, Floats]]:
    """For rising shares of the runs, below 1: the share and the mean bounds on such subsets."""
    counts = np.array([len(panel.masks) for panel in sample.panels])
    most = int(counts.max())
    points = min(MOST_POINTS, 2 * most.bit_length())
    sizes = np.unique(np.geomspace(min(2, most), most, points).round())[:-1]
    for share in sizes / most:
        kept = share_of(counts, share)
        values = [
            sample.bounds(
                panel.take(rng.choice(count, size, replace=False))
                for panel, count, size in zip(sample.panels, counts, kept, strict=True)
            )
            for _ in range(repeats(sample))
        ]
        yield share, np.mean(values, axis=0)


def share_of(counts: Array, share: float) -> Array:
    return np.maximum((counts * share).round(), 1).astype(np.intp)


def run_variance(sample: Sample, rng: np.random.Generator) -> tuple[Floats, int]:
    """The variance over fresh runs, and its degrees of freedom, by leaving out folds of runs.

    The cells of one run share masks and a model, so only whole runs are independent.
    """
    counts = [len(panel.masks) for panel in sample.panels]
    folds = min(FOLDS, max(counts))
    labels = [(rng.permutation(count) + rng.integers(folds)) % folds for count in counts]
    whole, means = sample.whole_table, []
    for fold in range(folds):
        # A supersample keeps its only run.
        left_out = (
            panel.take(np.flatnonzero((own == fold) & (len(own) > 1)))
            for panel, own in zip(sample.panels, labels, strict=True)
        )
        rest = whole - sample.table(left_out)
        means.append(sample.means(np.where(rest > 1e-9, rest, 0)))
    return sample.close(np.array(means)).var(axis=0) * (folds - 1), folds - 1
