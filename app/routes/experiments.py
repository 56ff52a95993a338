"""Experiments and their runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.problems import errors, validated
from app.routes.common import BINARY, ExperimentName, download, file_upload
from app.state import Server, server_of
from models.common import Paging
from models.experiments import (
    ExperimentDetail,
    ExperimentPage,
    ExperimentPatch,
    ExperimentQuery,
    ExportQuery,
    RunId,
    RunPage,
    UploadQuery,
    UploadResult,
)
from services.export import export_runs
from services.storage import experiments, runs
from services.upload import upload

router = APIRouter(prefix="/v1/experiments", tags=["Experiments"])

ONE_RUN = {
    "losses": [
        [[[0, 1], [0, 0]], [[0, 1], [1, 0]]],
        [[[0, 0], [1, 0]], [[0, 1], [0, 0]]],
    ],
    "task_mask": [0, 1],
    "sample_mask": [0, 1],
    "supersample": 0,
    "run": 0,
    "config": {"learner": "maml", "inner_steps": 5},
}


@router.post("/{name}/runs", responses=errors(409), openapi_extra=file_upload(ONE_RUN, UploadQuery))
async def upload_runs(name: ExperimentName, request: Request) -> UploadResult:
    """Store one run or many, all or nothing, and create the experiment if it is new.

    The body is an `.npz` or JSON with `losses` [runs, tasks, 2, samples, 2], `task_mask`,
    `sample_mask` and `supersample`; or a CSV, TSV or Parquet table. Sending it again is safe.
    """
    server = await server_of(request)  # as a dependency, it takes 1% of an upload
    query = validated(UploadQuery, request.query_params)
    return await server.uploads.run(upload, server.database, name, request.scope["body"], query)


@router.get("")
def list_experiments(query: Annotated[ExperimentQuery, Query()], server: Server) -> ExperimentPage:
    """Newest first."""
    return experiments.list_experiments(server.database, query)


@router.get("/{name}")
def get_experiment(name: ExperimentName, server: Server) -> ExperimentDetail:
    return experiments.get_experiment(server.database, name)


@router.patch("/{name}")
def set_tags_and_plan(
    name: ExperimentName, patch: ExperimentPatch, server: Server
) -> ExperimentDetail:
    return experiments.patch_experiment(server.database, name, patch)


@router.delete("/{name}", status_code=204)
def delete_experiment(name: ExperimentName, server: Server) -> None:
    """Delete the experiment with its runs and analyses."""
    experiments.delete_experiment(server.database, name)


@router.get("/{name}/runs")
def list_runs(name: ExperimentName, paging: Annotated[Paging, Query()], server: Server) -> RunPage:
    """In order of arrival."""
    return runs.list_runs(server.database, name, paging)


@router.delete("/{name}/runs", status_code=204)
def retract_run(name: ExperimentName, run: Annotated[RunId, Query()], server: Server) -> None:
    """Remove one run. Reports that used it stay, and say so."""
    runs.retract_run(server.database, name, run)


@router.get("/{name}/export", response_class=Response, responses={200: {"content": BINARY}})
async def export(
    name: ExperimentName, query: Annotated[ExportQuery, Query()], server: Server
) -> Response:
    """Download one loss and step as an `.npz` that uploads again, with its ids and config."""
    file = await server.computing.run(export_runs, server.database, name, query)
    return download(file, f"{name}.npz")
