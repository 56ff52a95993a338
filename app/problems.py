"""Turns every error into a short RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from app.middleware.paths import route_path
from app.pages.render import render
from models.common import ProblemDocument
from services.errors import Invalid, Problem, Unavailable, at, shown

MEDIA_TYPE = "application/problem+json"
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "2"},
}
NO_SUCH_PATH = "/docs lists the paths. An experiment's name cannot hold a slash."

Model = TypeVar("Model", bound=BaseModel)
logger = logging.getLogger("metabound")


def problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    def sendable(text: str | None) -> str | None:
        return text and text.encode(errors="backslashreplace").decode()

    document = ProblemDocument(
        title=HTTPStatus(problem.status).phrase,
        status=problem.status,
        detail=sendable(problem.detail) or "",
        field=sendable(problem.field),
        position=problem.position,
        fix=sendable(problem.fix),
    )
    body = document.model_dump_json(exclude_none=True)
    return Response(body, problem.status, headers or HEADERS.get(problem.status), MEDIA_TYPE)


def from_validation(error: RequestValidationError | ValidationError) -> Invalid:
    """The first fault only: a long bad list would otherwise be answered at many times its size."""
    first = error.errors()[0]
    place = list(first["loc"])
    source = place.pop(0) if isinstance(error, RequestValidationError) else "input"
    if first["type"] == "json_invalid":
        return Invalid(f"The body is not valid JSON at character {place[0]}.", "body")
    position = [part for part in place if isinstance(part, int)]
    field = ".".join(part[:60] for part in place if isinstance(part, str)) or str(source)
    if first["type"] == "extra_forbidden":
        return Invalid(f"{shown(field)} is not a known option.", field, "/docs lists the options.")
    value = first.get("input")
    got = "" if isinstance(value, dict | list) or value is None else f" (got {shown(value)})"
    message = first["msg"].removeprefix("Value error, ")[:300]
    return Invalid(f"{at(field, position)}: {message}{got}.", field, None, position or None)


def validated(model: type[Model], fields: Mapping[str, Any]) -> Model:
    try:
        return model.model_validate(dict(fields))
    except ValidationError as error:
        raise from_validation(error) from None


def as_problem(error: Exception) -> Problem:
    if isinstance(error, Unavailable) and error.__cause__:
        logger.error("%s %s", error.detail, getattr(error.__cause__, "orig", error.__cause__))
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError):
        return from_validation(error)
    if isinstance(error, HTTPException):
        problem = Problem(
            f"{error.detail}.", fix=NO_SUCH_PATH if error.status_code == 404 else None
        )
        problem.status = error.status_code
        return problem
    problem = Problem("The server failed. Its log has the cause.")
    problem.status = 500
    return problem


def error_response(request: Request, error: Exception) -> Response:
    """A page for a browser that asked for one, and otherwise a problem document."""
    problem, path = as_problem(error), route_path(request.scope)
    if "text/html" not in request.headers.get("accept", "") or path.startswith("/v1/"):
        return problem_response(problem, getattr(error, "headers", None))
    if problem.status == 401:
        query = request.scope["query_string"].decode("latin-1")
        back = f"{quote(request.scope['path'])}?{query}".rstrip("?") * (request.method == "GET")
        return render(request, "login.html", 401, back=back)
    heading = HTTPStatus(problem.status).phrase
    return render(request, "error.html", problem.status, heading=heading, problem=problem)


def handle_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return error_response(request, error)

    for kind in (Problem, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's error responses, for OpenAPI."""
    schema = {"$ref": f"#/components/schemas/{ProblemDocument.__name__}"}
    return {
        status: {
            "description": HTTPStatus(status).phrase,
            "content": {MEDIA_TYPE: {"schema": schema}},
        }
        for status in statuses
    }
