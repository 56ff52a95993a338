"""Runs the supersample protocol on a Gibbs model, and uploads the log like any other."""

from urllib.parse import urlencode

import numpy as np

from models.experiments import ExperimentPatch
from models.gibbs import FiniteRequest, GaussianRequest, Simulation, SimulationRequest
from services.checks.risks import SMALL_GAP
from services.errors import TooLarge
from services.gibbs.finite import Tables
from services.gibbs.learners import FiniteLearner, GaussianLearner
from services.gibbs.predict import Request, predict
from services.keys import digest
from services.logs.fields import Fields
from services.logs.validate import validate
from services.storage.database import Database
from services.storage.experiments import patch_experiment
from services.storage.uploads import store_logs

MAX_RUNS = 20_000
MAX_CELLS = 4_000_000  # over all runs
MAX_HELD = 20_000_000  # numbers in one run
MAX_WORK = 1_000_000_000
ADD_MORE = "Ask for fewer now, and add the rest with first_supersample."
FAINT = (
    "The exact gap is small beside the spread of the losses, so an analysis may warn that the "
    "masks have no effect. A larger gamma makes the learner follow its data more closely."
)

Learner = GaussianLearner | FiniteLearner


def simulate(database: Database, request: SimulationRequest) -> Simulation:
    kind, learner, model = _learner(request)
    _check_size(request, kind, learner)
    prediction, notes = None, []
    try:
        prediction = predict(database, model)
    except TooLarge as error:
        notes.append(f"There is no exact prediction. {error.detail}")

    fields = draw_log(learner, request)
    prediction_id = prediction.id if prediction else None
    if prediction and prediction.gap < SMALL_GAP * fields["losses"].std():
        notes.append(FAINT)
    # Any other model or seed then conflicts with this experiment, and never merges into it.
    fields["config"] = {
        "learner": f"{kind} Gibbs",
        "gamma": model.gamma,
        "seed": request.seed,
        "model": digest(learner.model.model_dump_json().encode()).hex(),
        "prediction": prediction_id,
    }
    stored = store_logs(database, request.experiment, [validate(fields, {})])
    tags = {"gibbs": kind, "gamma": model.gamma}
    patch_experiment(database, request.experiment, ExperimentPatch.model_validate({"tags": tags}))

    low, high = float(fields["losses"].min()), float(fields["losses"].max())
    loss_range = None if low >= 0 and high <= 1 else [min(low, 0.0), max(high, 0.0)]
    row = {"experiment": request.experiment, "prediction": prediction_id, "loss_range": loss_range}
    query = {key: value for key, value in row.items() if value is not None}
    return Simulation(
        **dict(stored),
        experiment=request.experiment,
        prediction=prediction_id,
        loss_range=loss_range,
        comparison=f"/v1/comparison?{urlencode(query, doseq=True)}",
        notes=notes,
    )


def _learner(request: SimulationRequest) -> tuple[str, Learner, Request]:
    if request.gaussian:
        model = GaussianRequest(**dict(request.gaussian))
        return "gaussian", GaussianLearner(request.gaussian), model
    assert request.finite
    tables = Tables.of(request.finite)
    tables.check_gamma(request.finite.gamma, "finite.gamma")
    return "finite", FiniteLearner(request.finite, tables), FiniteRequest(**dict(request.finite))


def _check_size(request: SimulationRequest, kind: str, learner: Learner) -> None:
    runs, cells = request.supersamples * request.runs, learner.model.tasks * learner.model.samples
    held = 2 * learner.model.tasks * learner.numbers_per_task
    for what, amount, most, field, fix in (
        ("cells in one run", cells, MAX_CELLS, kind, "Use fewer tasks or samples."),
        ("numbers in one run", held, MAX_HELD, kind, "Use a smaller model."),
        ("runs", runs, MAX_RUNS, "runs", ADD_MORE),
        ("cells over all runs", runs * cells, MAX_CELLS, "runs", ADD_MORE),
        ("numbers over all runs", runs * held, MAX_WORK, "runs", ADD_MORE),
    ):
        if amount > most:
            detail = f"The simulation has {amount:,} {what}; the limit is {most:,}."
            raise TooLarge(detail, field, fix)


def draw_log(learner: Learner, request: SimulationRequest) -> Fields:
    """Each supersample has its own stream, so asking for more leaves earlier runs as they were."""
    tasks, samples = learner.model.tasks, learner.model.samples
    supersamples = request.first_supersample + np.arange(request.supersamples)
    count = request.supersamples * request.runs
    losses = np.empty((count, tasks, 2, samples, 2))
    task_masks = np.empty((count, tasks), np.uint8)
    sample_masks = np.empty((count, samples), np.uint8)
    each_task, each_sample = np.arange(tasks), np.arange(samples)
    for place, supersample in enumerate(supersamples.tolist()):
        seeds = np.random.SeedSequence(request.seed, spawn_key=[supersample])
        data_rng, mask_rng, learner_rng = np.random.default_rng(seeds).spawn(3)
        data = learner.draw_supersample(data_rng)
        for k in range(place * request.runs, (place + 1) * request.runs):
            coins = mask_rng.integers(0, 2, tasks + samples)
            task_masks[k], sample_masks[k] = coins[:tasks], coins[tasks:]
            kept = data[:, :, each_sample, sample_masks[k]]
            losses[k] = learner.losses(learner_rng, data, kept, (each_task, task_masks[k]))
    return {
        "losses": losses,
        "task_mask": task_masks,
        "sample_mask": sample_masks,
        "supersample": supersamples.repeat(request.runs),
        "run": np.arange(count) % request.runs,
    }
