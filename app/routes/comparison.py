"""The comparison across experiments."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.routes.common import attachment
from app.state import Server
from models.comparison import Comparison, ComparisonQuery
from services.comparison.exports import MEDIA_TYPES, export_comparison

router = APIRouter(prefix="/v1", tags=["Comparison"])


@router.get(
    "/comparison",
    response_model=Comparison,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
async def compare(query: Annotated[ComparisonQuery, Query()], server: Server) -> Response:
    """A row for each experiment, with the same options and one scope that suits them all.

    `format` gives tidy CSV, a LaTeX table or a figure. Each names its analyses, and asking for
    those by id gives the same numbers again.
    """
    body = await server.computing.run(export_comparison, server.backend, query)
    headers = {} if query.format == "json" else attachment(f"comparison.{query.format}")
    headers["X-Content-Type-Options"] = "nosniff"
    return Response(body, headers=headers, media_type=MEDIA_TYPES[query.format])
