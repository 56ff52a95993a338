"""A confidence bound on the population meta-risk of one run's trained model."""

import numpy as np

from models.common import UNIT_RANGE
from models.trust import Certificate, CertificateQuery
from services.checks.protocol import check_protocol
from services.errors import Invalid, NotFound, shown
from services.information.tables import ROLES
from services.statistics.betting import betting_upper_bound, kl_upper_bound
from services.storage.consistency import on_consistent_runs
from services.storage.database import Database
from services.storage.runs import RunSet, read_runs, select_runs

ASSUMPTIONS = [
    "The unseen tasks are independent draws from the population of tasks, and meta-training saw "
    "nothing of them. Samples of one task are not independent, so each task counts once.",
    "The model adapts to each unseen task separately, without its held-out samples.",
    "The run, step, loss, loss_range and delta were chosen without looking at these test losses. "
    "To pick the best of k certificates, ask for each at delta / k.",
]


@on_consistent_runs
def certificate(database: Database, name: str, query: CertificateQuery) -> Certificate:
    runs = select_runs(database, name, query)
    ((losses, _),) = read_runs(database, runs.subset(np.array([_place(runs, query)])))
    low, high = query.loss_range or UNIT_RANGE
    # One run that stays in [0, 1] does not show that the loss does, if another leaves it.
    lowest, highest = runs.summaries["lowest"].min(), runs.summaries["highest"].max()
    if not query.loss_range and (lowest < low or highest > high):
        detail = f"The losses run from {lowest:.8g} to {highest:.8g}, outside [0, 1]."
        raise Invalid(detail, "loss_range", "Add loss_range=LOW&loss_range=HIGH to the query.")

    test = losses[ROLES.index("test")].astype(float)
    clipped = test.clip(low, high)
    by_task = ((clipped - low) / (high - low)).mean(axis=1)
    mean = float(by_task.mean())
    usual = kl_upper_bound(mean, len(by_task), query.delta)
    upper = low + (high - low) * betting_upper_bound(by_task, query.delta)
    about = f"loss, clipped to [{low:g}, {high:g}]," if query.loss_range else "loss"
    return Certificate(
        **query.model_dump() | {"loss": runs.loss, "step": runs.step},
        experiment=name,
        tasks=len(by_task),
        test_risk=low + (high - low) * mean,
        upper_bound=upper,
        binary_kl_bound=max(low + (high - low) * usual, upper),  # equal ones differ by rounding
        share_clipped=float(np.mean(clipped != test)),
        statement=(
            f"Except with probability {query.delta:g} over the draw of the unseen tasks, this "
            f"model's expected {about} on a new sample of a new task, after adapting to "
            f"{runs.experiment.samples} samples of it, is at most upper_bound."
        ),
        assumptions=ASSUMPTIONS,
        warnings=check_protocol(runs).warnings,
    )


def _place(runs: RunSet, query: CertificateQuery) -> int:
    span = runs.spans.get(query.supersample, slice(0, 0))
    if query.run not in runs.runs[span]:
        detail = (
            f"Supersample {shown(query.supersample)} has no run {shown(query.run)} with loss "
            f"{shown(runs.loss)} at step {runs.step}."
        )
        raise NotFound(detail, "run", "GET the experiment's runs to see their ids.")
    return int(span.start) + runs.runs[span].index(query.run)
