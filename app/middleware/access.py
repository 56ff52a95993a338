"""Refuses every request without a good token or session, before its body is read."""

import hmac
import re

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from app import sessions
from app.middleware.paths import route_path
from app.problems import error_response
from app.state import State
from services.errors import Forbidden, Problem, Unauthorized
from services.storage.tokens import Holder

PUBLIC = re.compile(r"/healthz(/ready)?|/docs|/openapi\.json|/login|/static(-offline-docs)?/.*")
# These change no log, only derive results from what is stored or sent: a read token may ask.
HARMLESS = re.compile(
    r"/v1/(experiments/[^/]+/analyses|gibbs/(gaussian|finite|bounds)|calculators)|/logout"
)
HOW_TO = "Send 'Authorization: Bearer <token>'. `metabound-server token` prints the owner's."


class Access:
    def __init__(self, app: ASGIApp, state: State) -> None:
        self.app, self.state = app, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not PUBLIC.fullmatch(path := route_path(scope)):
            request, reads = Request(scope), scope["method"] in ("GET", "HEAD")
            try:
                if "authorization" in request.headers:
                    holder = scope["holder"] = await self._by_token(request)
                else:
                    holder = scope["holder"] = await self._by_cookie(request, reads)
                if holder.scope != "write" and not reads and not HARMLESS.fullmatch(path):
                    raise Forbidden(
                        "This token may only read.", "Authorization", "Use a write token."
                    )
            except Problem as problem:
                return await error_response(request, problem)(scope, receive, send)
        return await self.app(scope, receive, send)

    async def _by_token(self, request: Request) -> Holder:
        scheme, _, token = request.headers["authorization"].partition(" ")
        holder = await self.state.holder_of(token.strip()) if scheme.lower() == "bearer" else None
        if holder is None:
            raise Unauthorized("The token is wrong or was revoked.", "Authorization", HOW_TO)
        return holder

    async def _by_cookie(self, request: Request, reads: bool) -> Holder:
        session = request.cookies.get(sessions.cookie_name(request), "")
        holder = await sessions.holder_of_session(self.state, session)
        # Even a GET can store an analysis, so another site may not make one.
        if holder is None or sessions.is_from_elsewhere(request):
            raise Unauthorized("A token is required.", "Authorization", HOW_TO)
        key = request.query_params.get("key", "").encode(errors="replace")
        if not reads and not hmac.compare_digest(key, sessions.form_key(request, holder).encode()):
            raise Unauthorized("A session writes only through this server's forms.", "key", HOW_TO)
        return holder
