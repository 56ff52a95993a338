"""One experiment's page, and the page of one stored analysis."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from app.pages.forms import keeping_the_form, read_form
from app.pages.render import HEADERS, render
from app.routes.common import ExperimentName, StoredId
from app.state import Server
from models.analyses import Options, Report
from models.common import Paging
from models.trust import InformationQuery
from services.analysis.analyse import analyse
from services.analysis.convergence import convergence
from services.analysis.information_map import information_map
from services.analysis.methods import methods
from services.backend import Backend
from services.comparison.layout import TITLES, leading_bounds
from services.errors import Gone, Invalid
from services.gradients.bound import gradient_bound
from services.storage.analyses import get_report, get_units
from services.storage.database import Database
from services.storage.experiments import get_experiment
from services.storage.gradients import list_gradient_runs
from services.storage.runs import list_runs

RUNS_SHOWN = 20

router = APIRouter()


def _about_report(request: Request, backend: Backend, report: Report) -> dict[str, Any]:
    found: dict[str, Any] = {"trust": None, "map": None, "no_map": None}
    with suppress(Gone):  # the report's first warning says why
        found["trust"] = convergence(backend, report.id)
    try:
        found["map"] = information_map(backend, report.id, read_form(request, InformationQuery))
    except (Invalid, Gone) as problem:
        found["no_map"] = problem
    return found | {
        "report": report,
        "leading": leading_bounds([report]),
        "titles": TITLES,
        "methods": methods(report),
        "supersamples": get_units(backend.database, report.id).supersample if found["map"] else [],
    }


def _about_gradients(database: Database, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {"gradients": None, "no_gradients": None}
    if list_gradient_runs(database, name, Paging(limit=1)).total:
        try:
            found["gradients"] = gradient_bound(database, name)
        except Invalid as problem:
            found["no_gradients"] = problem
    return found


def _page(request: Request, backend: Backend, name: str, stored: Report | None) -> Response:
    database = backend.database
    experiment = get_experiment(database, name)
    paging = Paging(limit=RUNS_SHOWN, offset=read_form(request, Paging).offset)
    context: dict[str, Any] = {
        "experiment": experiment,
        "stored": stored is not None,
        "report": None,
        "paging": paging,
        "runs": list_runs(database, name, paging),
        **_about_gradients(database, name),
        "losses": list(dict.fromkeys(entry.loss for entry in experiment.series)),
    }
    with keeping_the_form(context):
        if stored or experiment.runs:
            options = read_form(request, Options)
            if options.loss is None and len(context["losses"]) > 1:  # the form shows which
                options = options.model_copy(update={"loss": context["losses"][0]})
            context |= _about_report(request, backend, stored or analyse(backend, name, options)[0])
    return render(request, "experiment.html", **context)


@router.get("/experiments/{name}")
async def experiment_page(name: ExperimentName, request: Request, server: Server) -> Response:
    return await server.computing.run(_page, request, server.backend, name, None)


@router.get("/analyses/{id}")
async def analysis_page(analysis_id: StoredId, request: Request, server: Server) -> Response:
    def page() -> Response:
        report = get_report(server.database, analysis_id)
        return _page(request, server.backend, report.experiment, report)

    return await server.computing.run(page)


@router.get("/analyses/{id}/map.png")
async def map_image(
    analysis_id: StoredId, query: Annotated[InformationQuery, Query()], server: Server
) -> Response:
    def image() -> bytes:
        from services.figures.heatmap import information_figure

        return information_figure(information_map(server.backend, analysis_id, query))

    return Response(await server.computing.run(image), headers=HEADERS, media_type="image/png")
