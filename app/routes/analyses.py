"""Analyses and what can be asked of a stored one."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from app.routes.common import ExperimentName, StoredId
from app.state import Server
from models.analyses import AnalysisPage, Methods, Options, Report, Units
from models.common import Input, Paging
from services.analysis.analyse import analyse
from services.analysis.methods import methods
from services.storage import analyses

router = APIRouter(prefix="/v1", tags=["Analyses"])

EXAMPLES = Body(
    openapi_examples={
        "defaults": {"summary": "Losses in [0, 1]", "value": {}},
        "unbounded": {"summary": "Cross-entropy", "value": {"loss_range": [0, 4], "levels": 4}},
        "published": {
            "summary": "As published scripts do it",
            "value": {"scope": "conditional", "estimator": "plugin"},
        },
    }
)


@router.post(
    "/experiments/{name}/analyses",
    status_code=201,
    responses={200: {"model": Report, "description": "Nothing changed: the stored report"}},
)
async def create_analysis(
    name: ExperimentName,
    _: Annotated[Input, Query()],  # options in the query are refused, not ignored
    response: Response,
    server: Server,
    options: Annotated[Options | None, EXAMPLES] = None,
) -> Report:
    """Compute every bound on the experiment's present runs, and keep the report for good."""
    report, new = await server.computing.run(analyse, server.backend, name, options or Options())
    response.status_code = 201 if new else 200
    return report


@router.get("/experiments/{name}/analyses")
def list_analyses(
    name: ExperimentName, paging: Annotated[Paging, Query()], server: Server
) -> AnalysisPage:
    """Newest first."""
    return analyses.list_analyses(server.database, name, paging)


@router.get("/analyses/{id}")
def get_analysis(analysis_id: StoredId, server: Server) -> Report:
    """The same report, even after more runs arrive."""
    return analyses.get_report(server.database, analysis_id)


@router.get("/analyses/{id}/supersamples")
def get_supersamples(analysis_id: StoredId, server: Server) -> Units:
    """The risks, gaps and bounds of each supersample."""
    return analyses.get_units(server.database, analysis_id)


@router.get("/analyses/{id}/methods")
def get_methods(analysis_id: StoredId, server: Server) -> Methods:
    """A paragraph for a paper's methods section."""
    return methods(analyses.get_report(server.database, analysis_id))
