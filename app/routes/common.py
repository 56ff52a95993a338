"""Parameters and responses that several routes share."""

from collections.abc import Iterator
from typing import IO, Annotated, Any
from urllib.parse import quote

from fastapi import Path
from fastapi.responses import StreamingResponse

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


def file_body(example: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI for a body in any of several formats. The binary form gets a file picker."""
    as_json = {"application/json": {"schema": {"type": "object"}, "example": example}}
    return {"requestBody": {"required": True, "content": BINARY | as_json}}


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
