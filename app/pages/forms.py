"""Reads a form's fields from the URL into the same schemas that the API uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import Request
from pydantic import BaseModel

from app.problems import Model, validated
from services.errors import Invalid


def filled(request: Request, model: type[BaseModel]) -> dict[str, Any]:
    """The model's fields that are in the URL. A form sends even those left empty."""
    fields = {}
    for name, field in model.model_fields.items():
        if values := [value for value in request.query_params.getlist(name) if value]:
            fields[name] = values if "list[" in str(field.annotation) else values[-1]
    return fields


def read_form(request: Request, model: type[Model]) -> Model:
    return validated(model, filled(request, model))


@contextmanager
def keeping_the_form(context: dict[str, Any]) -> Iterator[None]:
    """A bad choice is explained beside the form that can mend it."""
    try:
        yield
    except Invalid as problem:
        context |= {"problem": problem, "status": problem.status}
