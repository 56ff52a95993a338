"""Finds the stored prediction of a Gibbs model, or makes it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from models.common import UNIT_RANGE
from models.gibbs import (
    FiniteRequest,
    FreeBounds,
    GaussianRequest,
    Information,
    Posterior,
    PredictedPoint,
    Prediction,
    Setting,
)
from services.errors import TooLarge
from services.gibbs import finite, finite_information, gaussian
from services.gibbs.free_bounds import free_bounds
from services.gibbs.identities import (
    GIVEN_TASKS,
    SUPER_TASK,
    TASK_MASKS,
    UNSEEN_MASKS,
    Exact,
    symmetrized,
)
from services.keys import digest
from services.storage.database import Database
from services.storage.predictions import find_prediction, store_prediction

# Raise it with any change to a prediction's numbers, so that stored ones are not reused.
METHOD_VERSION = 1
MAX_SWEEP_WORK = 4 * finite.MAX_WORK

Request = GaussianRequest | FiniteRequest

THEOREM_1 = "paper.theorem_1 is seen_task_gap, not gap: it leaves out unseen tasks."
EQUATION_16 = (
    "paper.equation_16 is seen_task_gap too. The gap to unseen tasks is larger by "
    "2 alpha (1 - alpha) dimension task_variance / tasks."
)
EQUATION_24 = "paper.equation_24 is cross - train + task_gap, which in general is not gap."
NORMALITY = "Mutual and lautum information assume Gaussian data. The rest needs only its variances."


class Ingredients(NamedTuple):
    """What either kind of model gives to its prediction."""

    model: Literal["gaussian", "finite"]
    exact: Exact
    curve: list[Exact]
    bounds_at: Callable[[Setting], FreeBounds]
    mutual: finite_information.Mutual
    notes: list[str]
    posterior: Posterior | None = None


def predict(database: Database, request: Request) -> Prediction:
    key = digest(f"{METHOD_VERSION}".encode(), request.model_dump_json().encode())[:12].hex()
    if stored := find_prediction(database, key):
        return stored
    parts = _gaussian(request) if isinstance(request, GaussianRequest) else _finite(request)
    prediction = _assembled(key, request, parts)
    store_prediction(database, prediction)
    return prediction


def _gaussian(request: GaussianRequest) -> Ingredients:
    # The loss is sub-Gaussian within a task only if it is constant there.
    sigma = None if request.alpha and request.sample_variance else 0.0
    means = request.task_means
    return Ingredients(
        model="gaussian",
        exact=gaussian.exact(request),
        curve=[gaussian.exact(point) for point in request.swept()],
        bounds_at=lambda setting: free_bounds(setting, None, sigma),
        mutual=finite_information.Mutual(gaussian.mutual_information(request), {}),
        notes=[THEOREM_1, EQUATION_16, EQUATION_24, NORMALITY],
        posterior=gaussian.posterior(request, means) if means else None,
    )


def _finite(request: FiniteRequest) -> Ingredients:
    tables = finite.Tables.of(request)
    tables.check_gamma(request.gamma, "gamma")
    finite.check_work(tables, request)
    _check_sweep(tables, request)
    solution = finite.solve(tables, request)
    in_unit_range = tables.lowest >= 0 and tables.highest <= 1
    loss_range = list(UNIT_RANGE) if in_unit_range else [tables.lowest, tables.highest]
    return Ingredients(
        model="finite",
        exact=solution.exact,
        curve=[finite.solve(tables, point).exact for point in request.swept()],
        bounds_at=lambda setting: free_bounds(setting, loss_range),
        mutual=finite_information.mutual_information(tables, request, solution, request.effort),
        notes=[THEOREM_1, EQUATION_24],
    )


def _check_sweep(tables: finite.Tables, request: FiniteRequest) -> None:
    work = 0.0
    for index, point in enumerate(request.swept()):
        tables.check_gamma(point.gamma, "sweep.values")
        try:
            work += finite.check_work(tables, point)
        except TooLarge as error:
            detail = f"At sweep.values[{index}]: {error.detail}"
            raise TooLarge(detail, "sweep.values", error.fix, [index]) from error
    if work > MAX_SWEEP_WORK:
        detail = f"The sweep takes {work:.3g} steps; the limit is {MAX_SWEEP_WORK:.0e}."
        raise TooLarge(detail, "sweep.values", "Use fewer values.")


def _assembled(key: str, request: Request, parts: Ingredients) -> Prediction:
    exact, gamma = parts.exact, request.gamma
    terms = symmetrized(exact, gamma, request.tasks)
    paper = {
        "theorem_1": terms[GIVEN_TASKS] / gamma,
        "equation_24": 2 / gamma * (terms[UNSEEN_MASKS] + terms[TASK_MASKS]),
    }
    if isinstance(request, GaussianRequest):
        paper["equation_16"] = exact.seen_task_gap
    return Prediction(
        **dict(exact.gaps()),
        **dict(parts.bounds_at(request)),
        id=key,
        model=parts.model,
        parameters=request.model_dump(exclude_none=True),
        cross=exact.train + exact.cross_gap,
        k_train=exact.k_train,
        k_unseen=None if exact.k_train is None else exact.k_train + exact.k_excess,
        information={
            term: _split(total, parts.mutual.values.get(term))
            for term, total in terms.items()
            if term not in SUPER_TASK
        },
        super_task_information={term: terms[term] for term in SUPER_TASK},
        left_out=parts.mutual.left_out,
        paper=paper,
        posterior=parts.posterior,
        sweep=request.sweep.over if request.sweep else None,
        curve=[
            PredictedPoint(**dict(own.gaps()), **dict(parts.bounds_at(point)))
            for point, own in zip(request.swept(), parts.curve, strict=True)
        ],
        notes=parts.notes,
    )


def _split(total: float, mutual: float | None) -> Information:
    if mutual is None:
        return Information(mutual=None, lautum=None, symmetrized=total)
    mutual = min(max(mutual, 0.0), total)  # only rounding takes it outside
    return Information(mutual=mutual, lautum=total - mutual, symmetrized=total)
