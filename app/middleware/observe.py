"""One log line and one set of metrics for each request."""

import logging
import os
import time
from http import HTTPMethod

import prometheus_client
from prometheus_client import CollectorRegistry, Histogram, multiprocess
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MULTIPROCESS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
CLIENT_LEFT = 499  # as nginx logs it

logger = logging.getLogger("metabound.requests")
DURATION = Histogram(
    "metabound_request_duration_seconds",
    "Time to answer a request",
    ["method", "route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
)


def metrics_text() -> bytes:
    registry = prometheus_client.REGISTRY
    if MULTIPROCESS_FOLDER in os.environ:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
    return prometheus_client.generate_latest(registry)


class Observe:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), CLIENT_LEFT

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, watched)
        except Exception:
            status = 500
            raise
        finally:
            seconds = time.perf_counter() - start
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "OTHER"
            DURATION.labels(method, getattr(scope.get("route"), "path", "none"), status).observe(
                seconds
            )
            # Never the query or a header: the sign-in link holds a token.
            fields = {
                "method": method,
                "path": scope["path"][:300],
                "status": status,
                "ms": round(1000 * seconds, 1),
                "user": scope["holder"].name if "holder" in scope else None,
            }
            logger.info("request", extra=fields)
