"""The symmetrized KL information that a meta Gibbs learner's risks determine."""

from collections.abc import Mapping
from typing import NamedTuple

from models.common import GAPS, Gaps, Risks

GIVEN_TASKS = "U, W; data | tasks"
JOINT = "U, W; data"
META = "U; data"
ADAPTATION = "W_T; data_T | U, T"
SAMPLE_MASKS = "U, W_train; s | t, Z"
UNSEEN_MASKS = "W_unseen; s | U, t, Z"
TASK_MASKS = "U, W_train; t | s, Z"
ALL_MASKS = "U, W_train; s, t | Z"
META_MASKS = "U; t | s, Z"
SUPER_TASK = (ALL_MASKS, SAMPLE_MASKS, TASK_MASKS, META_MASKS, UNSEEN_MASKS)


class Exact(NamedTuple):
    """A model's expectations."""

    train: float
    # Differences are kept apart from the risks, which may be far larger.
    seen_task_gap: float
    environment_gap: float
    task_gap: float
    cross_gap: float  # cross - train
    k_excess: float  # K_unseen - K_train
    k_train: float | None = None

    def gaps(self) -> Gaps:
        own = {name: getattr(self, name) for name in GAPS if name != "gap"}
        gap = self.environment_gap + self.task_gap
        risks = Risks(
            train=self.train,
            test=self.train + gap,
            seen_task_test=self.train + self.seen_task_gap,
            unseen_task_train=self.train + self.environment_gap,
        )
        return Gaps(risks=risks, gap=gap, **own)


def weights(gamma: float, tasks: int) -> Mapping[str, Mapping[str, float]]:
    """Each term as a weighted sum of the fields of `Exact`."""
    return {
        GIVEN_TASKS: {"seen_task_gap": gamma},
        JOINT: {"cross_gap": gamma},
        META: {"environment_gap": gamma, "k_excess": tasks},
        ADAPTATION: {"task_gap": gamma / tasks},
        ALL_MASKS: {"seen_task_gap": gamma / 4, "cross_gap": gamma / 2},
        SAMPLE_MASKS: {"seen_task_gap": gamma / 2},
        TASK_MASKS: {"cross_gap": gamma / 2},
        META_MASKS: {"environment_gap": gamma / 2, "k_excess": tasks / 2},
        UNSEEN_MASKS: {"task_gap": gamma / 2},
    }


def symmetrized(exact: Exact, gamma: float, tasks: int) -> dict[str, float]:
    """Rounding may leave a true 0 just below it."""
    return {
        term: max(0.0, sum(weight * getattr(exact, name) for name, weight in parts.items()))
        for term, parts in weights(gamma, tasks).items()
    }
