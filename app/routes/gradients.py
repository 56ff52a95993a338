"""Gradient logs of noisy iterative learners, and their bound."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.problems import errors, validated
from app.routes.common import BINARY, ExperimentName, download, file_upload
from app.state import Server
from models.common import Paging
from models.experiments import RunId, UploadResult
from models.gradients import (
    GradientBound,
    GradientExportQuery,
    GradientQuery,
    GradientRunPage,
    GradientUploadQuery,
)
from services.gradients import bound, export, upload
from services.storage import gradients

router = APIRouter(prefix="/v1/experiments/{name}/gradients", tags=["Gradients"])

ONE_RUN = {
    "supersample": 0,
    "run": 0,
    "tasks": 2,
    "samples": 2,
    "dimension": 50,
    "learning_rate": 0.01,
    "noise": 0.02,
    "trace": [1.9, 1.4, 1.1],
}


@router.post("", responses=errors(409), openapi_extra=file_upload(ONE_RUN, GradientUploadQuery))
async def upload_gradients(name: ExperimentName, request: Request, server: Server) -> UploadResult:
    """Store the steps of one run or many, all or nothing, and create the experiment if it is new.

    The body is an `.npz` or JSON with `learning_rate`, `noise`, and one of `trace` [runs, steps],
    `variances` [runs, steps, d], `covariance` [runs, steps, d, d] or `gradient_samples`
    [runs, steps, B, d]. The covariance is over both the training data and the mini-batch.
    """
    body, query = request.scope["body"], validated(GradientUploadQuery, request.query_params)
    return await server.uploads.run(upload.upload_gradients, server.database, name, body, query)


@router.get("")
async def get_gradient_bound(
    name: ExperimentName, query: Annotated[GradientQuery, Query()], server: Server
) -> GradientBound:
    """The bound on the gap to fresh samples of the training tasks, as a curve over steps."""
    return await server.computing.run(bound.gradient_bound, server.database, name, query)


@router.delete("", status_code=204)
def retract_gradients(name: ExperimentName, run: Annotated[RunId, Query()], server: Server) -> None:
    """Remove one run's gradients, and keep its losses."""
    gradients.retract_gradients(server.database, name, run)


@router.get("/runs")
def list_gradient_runs(
    name: ExperimentName, paging: Annotated[Paging, Query()], server: Server
) -> GradientRunPage:
    """In order of arrival."""
    return gradients.list_gradient_runs(server.database, name, paging)


@router.get("/export", response_class=Response, responses={200: {"content": BINARY}})
async def export_gradients(
    name: ExperimentName, query: Annotated[GradientExportQuery, Query()], server: Server
) -> Response:
    """Download one update's gradients as an `.npz` that uploads again."""
    file = await server.computing.run(export.export_gradients, server.database, name, query)
    return download(file, f"{name}-gradients.npz")
