"""The Gaussian Gibbs model: a form and its curves."""

from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, Request, Response

from app.pages.forms import filled, keeping_the_form, read_form
from app.pages.render import render
from app.problems import validated
from app.routes.gibbs import GAUSSIAN
from app.state import Server
from models.common import Input
from models.gibbs import GaussianModel, GaussianRequest
from services.gibbs.predict import predict
from services.storage.database import Database

router = APIRouter()


class Curve(Input):
    over: Literal["samples", "tasks", "gamma"] = "samples"


def _page(request: Request, database: Database) -> Response:
    typed = GAUSSIAN | filled(request, GaussianModel)
    context: dict[str, Any] = {"typed": typed, "prediction": None}
    with keeping_the_form(context):
        model, over = validated(GaussianModel, typed), read_form(request, Curve).over
        values = getattr(model, over) * np.geomspace(1 / 8, 32, 25)
        if over != "gamma":
            values = np.unique(values.round().clip(1, 10**9))
        sweep = {"over": over, "values": values.tolist()}
        context["prediction"] = predict(
            database, validated(GaussianRequest, dict(model, sweep=sweep))
        )
    return render(request, "gibbs.html", **context)


@router.get("/gibbs")
async def gibbs_page(request: Request, server: Server) -> Response:
    return await server.computing.run(_page, request, server.database)
