"""Simulated logs whose risks and bounds are known exactly."""

from dataclasses import dataclass

import numpy as np

# An example's chance of a loss is its hardness times this, by [unseen task][held out].
FACTORS = np.array([[0.25, 0.8], [0.35, 1.0]])


@dataclass(frozen=True)
class World:
    """Tasks differ in hardness, and so do a task's examples. `scale` makes errors rare."""

    tasks: int = 8
    samples: int = 8
    scale: float = 1.0
    alike: bool = False  # every example is equally hard, so only the runs' noise is left

    MEAN_HARDNESS = 1 / 3 * 1 / 2

    def hardness(self, rng):
        if self.alike:
            return np.full((self.tasks, 2, self.samples, 2), self.scale * self.MEAN_HARDNESS)
        of_task = rng.beta(1, 2, (self.tasks, 2, 1, 1))
        return self.scale * of_task * rng.beta(0.5, 0.5, (self.tasks, 2, self.samples, 2))

    def log(self, rng, run_counts):
        """The log, and the true risks and gap: given the supersample if there is only one."""
        hardness = np.array([self.hardness(rng) for _ in run_counts])
        mean = hardness.mean() if len(run_counts) == 1 else self.scale * self.MEAN_HARDNESS
        train, test = mean * FACTORS[0, 0], mean * FACTORS[1, 1]
        return draw_log(rng, hardness, run_counts), {
            "train": train,
            "test": test,
            "gap": test - train,
        }


def draw_log(rng, hardness, run_counts):
    """From `hardness` [supersamples, tasks, 2, samples, 2]."""
    supersample = np.repeat(np.arange(len(run_counts)), run_counts)
    task_mask = rng.integers(2, size=(len(supersample), hardness.shape[1]))
    sample_mask = rng.integers(2, size=(len(supersample), hardness.shape[3]))
    unseen = (task_mask[..., None] ^ [0, 1])[:, :, :, None, None]
    held_out = (sample_mask[..., None] ^ [0, 1])[:, None, None]
    chance = hardness[supersample] * FACTORS[unseen, held_out]
    return {
        "losses": (rng.random(chance.shape) < chance).astype(np.uint8),
        "task_mask": task_mask,
        "sample_mask": sample_mask,
        "supersample": supersample,
        "run": np.arange(len(supersample)),
    }


def exact_ld_sqrt(hardness):
    """Of one supersample, [tasks, 2, samples, 2], by enumerating D under each mask."""
    law = np.zeros((2, 3, hardness.shape[0], hardness.shape[2]))
    for t, s, train, test in np.ndindex(2, 2, 2, 2):
        p, q = FACTORS[0, 0] * hardness[:, t, :, s], FACTORS[1, 1] * hardness[:, 1 - t, :, 1 - s]
        difference = (test - train) * (1 - 2 * s)
        law[s, 1 + difference] += (p if train else 1 - p) * (q if test else 1 - q) / 4
    information = (law * np.log(2 * law / law.sum(axis=0))).sum(axis=(0, 1))
    return np.sqrt(2 * information.clip(0)).mean()
