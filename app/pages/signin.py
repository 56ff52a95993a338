"""Signing in and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from app import sessions
from app.pages.render import HEADERS, render, url
from app.state import Server
from services.errors import Unauthorized
from services.storage.tokens import Holder

router = APIRouter()


def _signed_in(request: Request, holder: Holder | None, fault: str, back: str = "") -> Response:
    if holder is None or sessions.is_from_elsewhere(request):
        return render(request, "login.html", 401, problem=Unauthorized(fault), back=back)
    is_local = re.fullmatch(r"/(?![/\\])[!-~]*", back)
    response = RedirectResponse(back if is_local else url(request), 303, HEADERS)
    response.set_cookie(
        sessions.cookie_name(request),
        sessions.session_for(holder),
        max_age=sessions.SESSION_SECONDS,
        path=url(request),
        httponly=True,
        samesite="strict",
        secure="https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto")),
    )
    return response


@router.get("/login")
async def sign_in_by_link(request: Request, server: Server, session: str = "") -> Response:
    if not session:
        return render(request, "login.html", back="")
    holder = await sessions.holder_of_session(server, session)
    return _signed_in(request, holder, "This link has expired, or was opened from another page.")


@router.post("/login")
async def sign_in(
    request: Request,
    server: Server,
    token: Annotated[str, Form()] = "",
    back: Annotated[str, Form()] = "",
) -> Response:
    holder = await server.holder_of(token.strip())
    return _signed_in(request, holder, "That token is wrong or was revoked.", back)


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    response = RedirectResponse(url(request, "login"), 303)
    response.delete_cookie(sessions.cookie_name(request), path=url(request))
    return response
