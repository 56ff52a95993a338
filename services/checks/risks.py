"""Checks that the losses follow the masks as a learner's would."""

import math

from services.arrays import Array
from services.checks.significance import FALSE_ALARM, p_above_zero

SMALL_GAP = 0.1  # in deviations of the loss
SMALL_TASK_GAP = 0.1  # as a share of the seen-task gap
SOME_EVIDENCE = 0.025

Finding = tuple[str, str]
NO_CLEAR_GAP = (
    "The gap cannot be told from 0. There may be too few runs; otherwise check that each run's "
    "losses are stored with its own masks."
)


def sides_in_role_order(summaries: Array, run_counts: Array) -> Finding | None:
    """A mean of sub-Gaussian scores is one too, and supersamples are independent."""
    weights = (1 / run_counts).repeat(run_counts) / math.sqrt(len(run_counts))
    for side in ("sample", "task"):
        score = float(summaries[f"{side}_side_score"] @ weights)
        if 2 * math.exp(-(score**2) / 2) < FALSE_ALARM:
            return "sides_in_train_test_order", (
                f"Losses on {side} side {0 if score > 0 else 1} are lower whatever the mask says. "
                "The sides were probably stored in (train, test) order. Store them as drawn, or "
                "upload train_losses and test_losses."
            )
    return None


def has_clear_gap(summaries: Array) -> bool:
    risks = summaries["risks"]
    return p_above_zero(risks[:, 1] - risks[:, 0]) < SOME_EVIDENCE


def misplaced_losses(summaries: Array, full: bool) -> Finding | None:
    """The first of several explanations that fits; each would also set off later ones."""
    train, test, seen, unseen = summaries["risks"].T
    gap = test - train
    if p_above_zero(-gap) < FALSE_ALARM:
        return "negative_gap", (
            f"The gap is clearly negative ({gap.mean():.3g}). Accuracy was probably uploaded as a "
            "loss, or the masks are inverted. Upload 1 - accuracy, and let each mask name the "
            "side trained on."
        )
    if full and p_above_zero(train - unseen) < FALSE_ALARM:
        return "task_mask_inverted", (
            "Unseen tasks fit their samples better than training tasks do. The task mask is "
            "probably inverted. It must name the side that was meta-trained on."
        )
    if full and p_above_zero(seen - train) < FALSE_ALARM:
        if p_above_zero(unseen - test) < FALSE_ALARM:
            return "unseen_task_adapted_on_test", (
                "On unseen tasks the held-out samples fit better than the masked ones. Those "
                "tasks were probably adapted on the wrong side, which hides most of the gap. "
                "Adapt both tasks of a pair on the side that the sample mask names."
            )
        if p_above_zero(SMALL_TASK_GAP * (seen - train) - (test - unseen)) < FALSE_ALARM:
            return "unseen_task_not_adapted", (
                "The masked samples fit better on training tasks only. Unseen tasks were probably "
                "not adapted. Unless the learner has no adaptation step, adapt both tasks of a "
                "pair on the side that the sample mask names."
            )
    small = SMALL_GAP * float(summaries["deviation"].mean())
    if not has_clear_gap(summaries) and p_above_zero(small - gap) < FALSE_ALARM:
        return "masks_have_no_effect", (
            "The masked side is no better than the other. Either the rows are misaligned, so "
            "that masks belong to other runs, or the learner ignores its training data; a log "
            "cannot tell these apart. Check that each run's losses are stored with its own masks."
        )
    return None
