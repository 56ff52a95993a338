"""Assembles the application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from app import openapi
from app.memory import settle_memory
from app.middleware.access import Access
from app.middleware.bodies import Bodies
from app.middleware.observe import Observe
from app.middleware.paths import Prefixed
from app.pages import routes as pages
from app.problems import errors, handle_errors
from app.routes import (
    analyses,
    calculators,
    comparison,
    experiments,
    gibbs,
    gradients,
    health,
    trust,
)
from app.settings import Settings, read_settings
from app.state import State


def create_app(settings: Settings | None = None) -> FastAPI:
    """For a database that is already migrated."""
    state = State(settings or read_settings())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        settle_memory()
        yield
        state.backend.close()

    app = FastAPIOffline(
        title="metabound",
        version=version("metabound-server"),
        description=openapi.DESCRIPTION,
        redoc_url=None,
        lifespan=lifespan,
        # A trace would hold the query, and with it the sign-in link's key.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.state.metabound = state
    possible = errors(400, 401, 403, 404, 408, 410, 413, 422, 503)
    for module in (experiments, analyses, comparison, trust, gibbs, gradients, calculators):
        app.include_router(module.router, responses=possible)
    app.include_router(health.router)
    app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("app", "static")]))
    handle_errors(app)
    # The last one added sees a request first.
    app.add_middleware(Bodies)
    app.add_middleware(Access, state)
    app.add_middleware(Observe)
    app.add_middleware(Prefixed, state.settings.root_path)

    generate = app.openapi

    @cache
    def document() -> dict[str, Any]:
        openapi.complete(generated := generate())
        return generated

    app.openapi = document  # type: ignore[method-assign]
    return app
