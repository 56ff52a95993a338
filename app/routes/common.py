"""Parameters and responses that several routes share."""

from collections.abc import Iterator
from typing import IO, Annotated, Any
from urllib.parse import quote

from fastapi import Body, Path
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from models.common import Name

ExperimentName = Annotated[
    Name,
    Path(
        description="The experiment",
        openapi_examples={"new": {"summary": "Any name", "value": "my-learner"}},
    ),
]
StoredId = Annotated[str, Path(alias="id", pattern=r"^[\w-]{1,64}$")]
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def examples(**values: dict[str, Any]) -> Any:
    return Body(openapi_examples={name: {"value": value} for name, value in values.items()})


def file_upload(example: dict[str, Any], query: type[BaseModel]) -> dict[str, Any]:
    """OpenAPI for a body in any of several formats. The binary form gets a file picker.

    The route validates `query` itself, which FastAPI would spend a tenth of an upload on.
    """
    as_json = {"application/json": {"schema": {"type": "object"}, "example": example}}
    parameters = []
    for name, schema in query.model_json_schema()["properties"].items():
        about = {"description": schema["description"]} if "description" in schema else {}
        parameters.append(
            {"name": name, "in": "query", "required": False, "schema": schema} | about
        )
    return {
        "parameters": parameters,
        "requestBody": {"required": True, "content": BINARY | as_json},
    }


def attachment(file_name: str) -> dict[str, str]:
    """The plain name is for curl -OJ, and the encoded one for browsers."""
    plain = "".join(c if c.isascii() and (c.isalnum() or c in "._-") else "_" for c in file_name)
    names = f"filename=\"{plain.lstrip('.-')}\"; filename*=UTF-8''{quote(file_name, safe='')}"
    return {"Content-Disposition": f"attachment; {names}"}


def download(file: IO[bytes], file_name: str) -> StreamingResponse:
    def blocks() -> Iterator[bytes]:
        with file:
            while block := file.read(2**20):
                yield block

    headers = attachment(file_name) | {"Content-Length": str(file.seek(0, 2))}
    file.seek(0)
    return StreamingResponse(blocks(), headers=headers, media_type="application/octet-stream")
