"""Gibbs predictions and simulations."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.problems import errors
from app.routes.common import StoredId, examples
from app.state import Server
from models.gibbs import (
    BoundsAnswer,
    BoundsRequest,
    DeclaredGibbs,
    DeclaredQuery,
    FiniteRequest,
    GaussianRequest,
    Prediction,
    Simulation,
    SimulationRequest,
)
from services.gibbs.declared import declared_gibbs
from services.gibbs.free_bounds import bounds_alone
from services.gibbs.predict import predict
from services.gibbs.simulate import simulate
from services.storage import predictions

router = APIRouter(prefix="/v1", tags=["Gibbs"])

SIZE = {"tasks": 4, "samples": 5, "gamma": 3}
GAUSSIAN = SIZE | {"dimension": 2, "alpha": 0.5, "sample_variance": 1, "task_variance": 4}
FINITE = {
    "tasks": 2,
    "samples": 2,
    "gamma": 4,
    "task_probs": [0.4, 0.6],
    "data_probs": [[0.9, 0.1], [0.2, 0.8]],
    "loss": [[[0.0, 0.9], [0.6, 0.3]], [[0.4, 0.7], [1.0, 0.1]]],
    "prior_u": [0.5, 0.5],
    "prior_w_given_u": [[0.7, 0.3], [0.4, 0.6]],
}
SWEEP = {"sweep": {"over": "tasks", "values": [1, 2, 4, 8]}}

GAUSSIAN_BODY = examples(
    risks=GAUSSIAN,
    curve=GAUSSIAN | SWEEP,
    posterior=GAUSSIAN | {"task_means": [[0, 1], [2, 0], [1, 1], [-1, 2]]},
)
FINITE_BODY = examples(risks=FINITE, curve=FINITE | SWEEP)
BOUNDS_BODY = examples(bounded=SIZE, unbounded=SIZE | {"sigma": 2}, curve=SIZE | SWEEP)
SIMULATION_BODY = examples(
    finite={"experiment": "finite-gibbs", "finite": FINITE},
    gaussian={"experiment": "gaussian-gibbs", "gaussian": GAUSSIAN},
)


@router.post("/gibbs/gaussian")
async def predict_gaussian(
    request: Annotated[GaussianRequest, GAUSSIAN_BODY], server: Server
) -> Prediction:
    """The exact risks and information of Gibbs mean estimation. The prediction is stored."""
    return await server.computing.run(predict, server.database, request)


@router.post("/gibbs/finite")
async def predict_finite(
    request: Annotated[FiniteRequest, FINITE_BODY], server: Server
) -> Prediction:
    """The exact risks and information of a model given as tables. The prediction is stored."""
    return await server.computing.run(predict, server.database, request)


@router.get("/predictions/{id}")
def get_prediction(prediction_id: StoredId, server: Server) -> Prediction:
    return predictions.get_prediction(server.database, prediction_id)


@router.post("/gibbs/bounds")
def distribution_free_bounds(request: Annotated[BoundsRequest, BOUNDS_BODY]) -> BoundsAnswer:
    """Bounds that hold for every meta Gibbs learner of this size and gamma."""
    return bounds_alone(request)


@router.post("/gibbs/simulations", responses=errors(409))
async def simulate_gibbs(
    request: Annotated[SimulationRequest, SIMULATION_BODY], server: Server
) -> Simulation:
    """Draw a seeded supersample log into an experiment. Sending it again adds nothing."""
    return await server.computing.run(simulate, server.database, request)


@router.get("/analyses/{id}/gibbs")
def analyse_as_gibbs(
    analysis_id: StoredId, query: Annotated[DeclaredQuery, Query()], server: Server
) -> DeclaredGibbs:
    """The information and bounds that follow if the learner is meta Gibbs at this gamma."""
    return declared_gibbs(server.database, analysis_id, query)
