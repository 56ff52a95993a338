"""Browser sessions. The cookie is signed with its token's digest, so it needs no stored state,
works on every replica, and ends when the token does. It never holds the token itself."""

import hmac
import re
import time

from anyio import to_thread
from fastapi import Request

from app.state import State
from models.common import checked_text
from services.storage.tokens import OWNER, Holder, holder_named

SESSION_SECONDS = 14 * 24 * 3600
_SESSION = re.compile(r"([0-9a-f]{2,1600})\.(\d{1,12})\.[0-9a-f]{64}", re.ASCII)


def _signature(holder: Holder, text: str) -> str:
    return hmac.new(holder.digest, text.encode(), "sha256").hexdigest()


def session_for(holder: Holder, until: int | None = None) -> str:
    claim = f"{holder.name.encode().hex()}.{until or int(time.time()) + SESSION_SECONDS}"
    return f"{claim}.{_signature(holder, claim)}"


async def holder_of_session(state: State, session: str) -> Holder | None:
    parts = _SESSION.fullmatch(session)
    if parts is None or int(parts[2]) < time.time():
        return None
    try:
        name = checked_text(bytes.fromhex(parts[1]).decode())
    except ValueError:
        return None
    holder = (
        state.owner
        if name == OWNER
        else await to_thread.run_sync(holder_named, state.database, name)
    )
    if holder and hmac.compare_digest(session, session_for(holder, int(parts[2]))):
        return holder
    return None


def cookie_name(request: Request) -> str:
    """Browsers share cookies between ports, and one host may have several servers."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"metabound-{port}" if port.isascii() and port.isdigit() else "metabound"


def is_from_elsewhere(request: Request) -> bool:
    """Another port of this host is the same site to a cookie, but not the same origin."""
    return request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


def form_key(request: Request, holder: Holder) -> str:
    """Our own forms send it, and no other site can read it."""
    return _signature(holder, f"form {request.cookies.get(cookie_name(request))}")
