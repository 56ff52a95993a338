"""Refuses every request without a good token, before its body is read."""

import re

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from app.middleware.paths import route_path
from app.problems import as_problem, problem_response
from app.state import State
from services.errors import Forbidden, Problem, Unauthorized
from services.storage.tokens import Holder

PUBLIC = re.compile(r"/healthz(/ready)?|/docs|/openapi\.json|/static-offline-docs/.*")
# These only derive results from what is stored or sent, so a read token may ask for them.
DERIVING = re.compile(
    r"/v1/(experiments/[^/]+/analyses|gibbs/(gaussian|finite|bounds)|calculators)"
)
HOW_TO = "Send 'Authorization: Bearer <token>'. `metabound-server token` prints the owner's."


class Access:
    def __init__(self, app: ASGIApp, state: State) -> None:
        self.app, self.state = app, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not PUBLIC.fullmatch(path := route_path(scope)):
            request = Request(scope)
            try:
                holder = scope["holder"] = await self._holder(request)
                reads = request.method in ("GET", "HEAD") or DERIVING.fullmatch(path)
                if holder.scope != "write" and not reads:
                    raise Forbidden(
                        "This token may only read.", "Authorization", "Use a write token."
                    )
            except Problem as problem:
                return await problem_response(as_problem(problem))(scope, receive, send)
        return await self.app(scope, receive, send)

    async def _holder(self, request: Request) -> Holder:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("A token is required.", "Authorization", HOW_TO)
        holder = await self.state.holder_of(token.strip())
        if holder is None:
            raise Unauthorized("The token is wrong or was revoked.", "Authorization", HOW_TO)
        return holder
