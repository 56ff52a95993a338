"""The bound of an experiment's gradient logs, as a curve over steps."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from models.common import UNIT_RANGE, Caution
from models.gradients import GradientBound, GradientPoint, GradientQuery, Update
from services.arrays import Array
from services.errors import Invalid, listed, shown
from services.gradients.log import Form
from services.gradients.terms import (
    COARSEST_FIRST,
    is_noiseless,
    scaled_summary,
    signal_to_noise,
    terms_of,
)
from services.information.bounds import WEN
from services.storage.consistency import on_consistent_runs
from services.storage.database import Database
from services.storage.gradients import Series, read_steps, stored_series

Run = dict[Update, Series]

SAME_SCHEDULE = 1e-5  # float32 and float64 copies of one schedule differ by less
WARNINGS = {
    "mixed_summaries": "Runs have different forms of summary, so the coarsest is used for all.",
    "schedules_differ": (
        "Runs differ in learning_rate / noise at the same step. The bound holds only if these "
        "do not depend on the training data, except through earlier weights."
    ),
    "zero_covariance": (
        "At some steps the covariance is 0 in every run, so they add nothing. It must be taken "
        "over the training data too, not only over mini-batches."
    ),
    "singular_covariance": (
        "The covariance is singular at some steps. If it was estimated from fewer gradients than "
        "it has dimensions, the bound is far too low: send gradient_samples or the trace."
    ),
}
NOTES = [
    "This does not bound the gap to unseen tasks, nor cover steps that were not logged, such as a "
    "final adaptation without noise.",
    "It is an estimate of a bound on an expected gap, for a loss in [0, 1] or in loss_range. With "
    "few runs it errs on the low side on average.",
]


class Measured(NamedTuple):
    """Of one update, over all runs."""

    form: Form
    terms: Array  # of each step
    first_noiseless: int | None
    warnings: set[str]


@on_consistent_runs
def gradient_bound(
    database: Database, name: str, query: GradientQuery | None = None
) -> GradientBound:
    query = query or GradientQuery()
    experiment, stored = stored_series(database, name)
    strides = _strides(stored)
    runs: dict[tuple[str, str], Run] = defaultdict(dict)
    for each in stored:
        runs[each.supersample, each.run][each.form.update] = each
    used, steps = _complete_runs(list(runs.values()), strides, query.step)

    parts = {
        update: _measure(database, [run[update] for run in used], steps * stride)
        for update, stride in strides.items()
    }
    terms = np.sum([part.terms.reshape(steps, -1).sum(axis=1) for part in parts.values()], axis=0)
    bounded, reason = _bounded_steps(parts, strides, steps)
    query_samples = parts["outer"].form.query_samples if "outer" in parts else None
    low, high = query.loss_range or UNIT_RANGE

    cells = experiment.tasks * (query_samples or experiment.samples)
    curve = _curve(terms[:bounded], cells, high - low, query.points)
    last = None if reason else curve[-1]
    raised = set().union(*(part.warnings for part in parts.values()))
    return GradientBound(
        experiment=name,
        learner="split" if query_samples else "joint",
        bounds_gap="seen_task_query_gap" if query_samples else "seen_task_gap",
        source=f"{WEN}, Theorem {'4.2' if query_samples else '4.1'}, for training tasks only",
        tasks=experiment.tasks,
        samples=experiment.samples,
        query_samples=query_samples,
        loss_range=query.loss_range,
        runs=len(used),
        runs_left_out=len(runs) - len(used),
        step=steps - 1,
        summaries={update: part.form.summary for update, part in parts.items()},
        information=last.information if last else None,
        bound=last.bound if last else None,
        vacuous=last.bound >= high - low if last else None,
        not_applicable=reason,
        curve=curve,
        warnings=[Caution(code=c, message=text) for c, text in WARNINGS.items() if c in raised],
        notes=NOTES,
    )


def _curve(terms: Array, cells: int, loss_width: float, points: int) -> list[GradientPoint]:
    # Spaced from the end, so that a single point is the last step.
    steps = np.linspace(len(terms) - 1, 0, min(len(terms), points)).round().astype(int)[::-1]
    sums = terms.cumsum()[steps]
    bounds = loss_width * np.sqrt(sums / (4 * cells))
    return [
        GradientPoint(step=step, information=total / 2, bound=bound)
        for step, total, bound in zip(steps.tolist(), sums.tolist(), bounds.tolist(), strict=True)
    ]


def _strides(stored: list[Series]) -> dict[Update, int]:
    """The learner's updates, and how many steps of each make one step of the curve."""
    forms = {each.form.update: each.form for each in stored}
    if "joint" in forms:
        return {"joint": 1}
    if len(forms) == 1:
        detail = f"The experiment has only {listed(forms)} gradients."
        raise Invalid(detail, "update", "The bound needs both inner and outer.")
    return {"inner": forms["outer"].inner_steps or 1, "outer": 1}


def _complete_runs(
    runs: list[Run], strides: dict[Update, int], step: int | None
) -> tuple[list[Run], int]:
    """The runs to use, and the number of steps."""
    complete = [
        min(
            run[update].complete_steps // k if update in run else 0 for update, k in strides.items()
        )
        for run in runs
    ]
    if step is not None:
        steps = step + 1
    else:
        steps = 1 + max(x.spans[-1][-1] // strides[u] for run in runs for u, x in run.items())
    used = [run for run, own in zip(runs, complete, strict=True) if own >= steps]
    if len(used) == len(runs) or (used and step is not None):
        return used, steps
    worst = next(iter(runs[complete.index(min(complete))].values()))
    counts = sorted(Counter(complete).items(), reverse=True)
    detail = (
        f"The bound needs every step from 0 to {steps - 1}, but run {shown(worst.run)} of "
        f"supersample {shown(worst.supersample)} lacks "
        f"{'' if 'joint' in strides else 'inner or outer gradients of '}step {min(complete)}. "
        f"Runs per number of complete steps: {listed(f'{k}: {n}' for k, n in counts)}."
    )
    fix = "Upload the rest, or give an earlier step to use the runs that are complete up to it."
    raise Invalid(detail, "step", fix)


def _measure(database: Database, chosen: list[Series], steps: int) -> Measured:
    by_form: dict[Form, list[Series]] = defaultdict(list)
    for each in chosen:
        by_form[each.form].append(each)
    form = min(by_form, key=lambda x: COARSEST_FIRST.index(x.summary))
    window = min(x.block_steps for x in by_form)
    terms, noiseless, singular = np.empty(steps), np.zeros(steps, bool), np.empty(steps, bool)
    lowest, highest = np.full(steps, np.inf), np.zeros(steps)
    for start in range(0, steps, window):
        part = slice(start, min(start + window, steps))
        total = np.zeros((part.stop - start, form.columns - 2))
        for own_form, members in by_form.items():
            for own, rows in read_steps(database, members, range(steps)[part]):
                total[own] += scaled_summary(rows, own_form, form.summary)
                noiseless[part][own] |= is_noiseless(rows)
                ratio = signal_to_noise(rows)
                lowest[part][own] = np.minimum(lowest[part][own], ratio)
                highest[part][own] = np.maximum(highest[part][own], ratio)
        terms[part], singular[part] = terms_of(total / len(chosen), form)
    found = {
        "mixed_summaries": len(by_form) > 1,
        "schedules_differ": (lowest < highest * (1 - SAME_SCHEDULE)).any(),
        "zero_covariance": ((terms == 0) & (highest > 0)).any(),
        "singular_covariance": singular.any(),
    }
    first_noiseless = int(noiseless.argmax()) if noiseless.any() else None
    return Measured(form, terms, first_noiseless, {code for code in found if found[code]})


def _bounded_steps(
    parts: dict[Update, Measured], strides: dict[Update, int], steps: int
) -> tuple[int, str | None]:
    """How many steps have a bound, and why the rest do not."""
    ends: list[tuple[int, str | None]] = [(steps, None)]
    for update, part in parts.items():
        if (step := part.first_noiseless) is not None:
            reason = (
                f"No bound exists: {update} step {step} has no noise, so it can reveal any amount "
                "about the data. The bounds from losses need no noise."
            )
            ends.append((step // strides[update], reason))
    return min(ends, key=lambda end: end[0])
