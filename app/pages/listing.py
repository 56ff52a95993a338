"""The list of experiments, and the upload form."""

from pathlib import PureWindowsPath

from fastapi import APIRouter, Request, Response, UploadFile
from fastapi.responses import RedirectResponse

from app.pages.forms import read_form
from app.pages.render import render, url
from app.problems import validated
from app.state import Server
from models.common import Name
from models.experiments import ExperimentQuery, UploadQuery
from services.errors import Problem
from services.storage.experiments import list_experiments
from services.upload import upload

router = APIRouter()


class UploadForm(UploadQuery):
    name: Name


@router.get("/")
def experiments_page(request: Request, server: Server) -> Response:
    query = read_form(request, ExperimentQuery)
    return render(
        request, "experiments.html", query=query, page=list_experiments(server.database, query)
    )


@router.get("/upload")
def upload_page(request: Request) -> Response:
    return render(request, "upload.html", typed={})


@router.post("/upload")
async def upload_form(request: Request, server: Server, file: UploadFile) -> Response:
    form = await request.form()
    typed = {key: str(form[key]).strip() for key in UploadForm.model_fields if form.get(key)}
    try:
        fields = validated(UploadForm, {"name": PureWindowsPath(file.filename or "").stem} | typed)
        await server.uploads.run(upload, server.database, fields.name, await file.read(), fields)
    except Problem as problem:
        return render(request, "upload.html", problem.status, problem=problem, typed=typed)
    return RedirectResponse(
        url(request, "experiments", fields.name, loss=fields.loss, step=fields.step), 303
    )
