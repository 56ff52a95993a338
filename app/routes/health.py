"""Liveness, readiness and metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.middleware.observe import metrics_text
from app.problems import errors
from app.state import Server

router = APIRouter(tags=["Health"])


@router.get("/healthz", summary="Liveness")
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/healthz/ready", summary="Readiness: the database answers", responses=errors(503))
def ready(server: Server) -> dict[str, str]:
    server.database.ping()
    return {"status": "ready"}


@router.get(
    "/metrics", summary="Prometheus metrics", response_class=Response, responses=errors(401)
)
def metrics() -> Response:
    return Response(metrics_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
