"""Reads each request's body, within a limit of its own and one for all bodies in memory."""

import asyncio
import io
import re

from fastapi import Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.memory import REUSED_BYTES
from app.middleware.paths import route_path
from app.problems import error_response
from app.queues import overloaded
from services.errors import Problem, Stalled, TooLarge
from services.logs.limits import MAX_REQUEST_BYTES, SPLIT_IT

MAX_OPTIONS_BYTES = 2 * 2**20
MAX_HELD_BYTES = 4 * MAX_REQUEST_BYTES
SILENT_SECONDS = 60
FILE_PATHS = re.compile(r"/v1/experiments/[^/]+/(runs|gradients)|/upload")


class Bodies:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] not in ("POST", "PATCH"):
            return await self.app(scope, receive, send)
        path = route_path(scope)
        is_file = FILE_PATHS.fullmatch(path) is not None
        if path.startswith("/v1/") and not is_file:
            # A bare `curl -d` calls its JSON a form.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        size = 0
        try:
            _check_size(declared := int(Headers(scope=scope).get("content-length", 0)), is_file)
            # Growing costs page faults, so a file gets its room at once, as far as that is reused.
            size = min(declared, REUSED_BYTES) if is_file else 0
            self._hold(size)
            body, more = io.BytesIO(bytes(size)), True
            while more:
                message = await _next_piece(receive)
                if message["type"] != "http.request":
                    return None  # the client left
                more = message.get("more_body", False)
                body.write(message.get("body", b""))
                size += (beyond := max(body.tell() - size, 0))
                self._hold(beyond)
                _check_size(size, is_file)
            body.truncate()
            scope["body"] = body.getvalue()  # shares the buffer
        except Problem as problem:
            return await error_response(Request(scope), problem)(scope, receive, send)
        else:
            return await self.app(scope, _replayed(scope["body"], receive), send)
        finally:
            self.held -= size
            scope.pop("body", None)

    def _hold(self, size: int) -> None:
        self.held += size
        if size and self.held > MAX_HELD_BYTES:
            raise overloaded()


async def _next_piece(receive: Receive) -> Message:
    """A machine that dies mid-upload closes nothing, and would hold its room for good."""
    try:
        async with asyncio.timeout(SILENT_SECONDS):
            return await receive()
    except TimeoutError:
        detail = f"Nothing more of the body came for {SILENT_SECONDS} seconds."
        raise Stalled(detail, "body", "Send the same request again.") from None


def _check_size(size: int, is_file: bool) -> None:
    limit = MAX_REQUEST_BYTES if is_file else MAX_OPTIONS_BYTES
    if size > limit:
        detail = f"The body is larger than this call's limit of {limit // 2**20} MiB."
        raise TooLarge(detail, "body", SPLIT_IT if is_file else None)


def _replayed(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return pending.pop() if pending else await receive()

    return replay
