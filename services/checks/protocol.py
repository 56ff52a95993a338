"""Runs every protocol check on a set of runs."""

from typing import NamedTuple

import numpy as np

from models.common import Caution
from models.experiments import Plan
from services.checks import masks, risks
from services.checks import runs as across_runs
from services.errors import listed
from services.logs.summary import sketch_length
from services.storage.runs import RunSet

REPEATED_MASKS = "repeated_masks"


class Findings(NamedTuple):
    warnings: list[Caution]
    notes: list[str]


def check_protocol(runs: RunSet) -> Findings:
    experiment = runs.experiment
    full = experiment.roles == 4
    # A pair log may leave the task mask out, and a single task needs none.
    has_task_mask = (full and experiment.tasks > 1) or bool(runs.summaries["task_ones"].any())
    sizes = experiment.tasks, experiment.samples, has_task_mask
    coins = masks.coins_of(runs.summaries, *sizes)
    found = {
        "planned_runs_missing": _missing(runs),
        REPEATED_MASKS: masks.repeated(runs.summaries["mask_digest"], coins),
    }
    if found[REPEATED_MASKS]:  # the other tests need independent runs
        runs = runs.subset(np.sort(np.unique(runs.summaries["mask_digest"], return_index=True)[1]))
        coins = masks.coins_of(runs.summaries, *sizes)
    found["biased_masks"] = masks.biased(coins)
    found["dependent_masks"] = None if found["biased_masks"] else masks.dependent(coins)

    summaries = runs.summaries
    placed = risks.sides_in_role_order(summaries, runs.run_counts)
    placed = placed or risks.misplaced_losses(summaries, full)
    found |= [placed] if placed else []
    spans = [span for span in runs.spans.values() if span.stop - span.start > 1]
    # Ids that come from masks say nothing of order, but arrival may.
    orders = [runs.ids[span].argsort() if experiment.derived_ids else slice(None) for span in spans]
    own = [summaries[span] for span in spans]
    found["trend_over_runs"] = across_runs.trend(
        [each["risks"][order, 1] for each, order in zip(own, orders, strict=True)]
    )
    length = sketch_length(experiment.tasks * experiment.samples, experiment.roles)
    found["redrawn_data"] = across_runs.redrawn([each["sketch"] for each in own], length)

    unclear = not placed and len(runs) > 1 and not risks.has_clear_gap(summaries)
    warnings = [
        Caution(code=c, message=text, about="protocol") for c, text in found.items() if text
    ]
    return Findings(warnings, [risks.NO_CLEAR_GAP] * unclear)


def _missing(runs: RunSet) -> str | None:
    if runs.experiment.plan is None:
        return None
    plan = Plan.model_validate_json(runs.experiment.plan)
    present = set(zip(runs.supersamples, runs.runs, strict=True))
    planned = ((str(s), str(r)) for s in range(plan.supersamples) for r in range(plan.runs))
    absent = [f"{s}/{r}" for s, r in planned if (s, r) not in present]
    if not absent:
        return None
    return (
        f"{len(absent)} of the {plan.supersamples * plan.runs} planned runs are missing "
        f"(supersample/run: {listed(absent)}). If they failed for a reason, such as diverging, "
        "the rest are a biased sample. Run them again, or push their spool."
    )
