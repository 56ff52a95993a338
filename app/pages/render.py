"""Templates, and the filters that they format numbers and links with."""

from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from app import sessions

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    plain = value == 0 or 5e-5 <= abs(value) < 1e4
    text = f"{value:.{4 if abs(value) < 10 else 2}f}" if plain else f"{value:.2e}"
    return text.replace("-", "\N{MINUS SIGN}")


def tag_value(value: object) -> str:
    """As the tag filter spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


TEMPLATES = Environment(
    loader=PackageLoader("app"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {"number": number, "tag_value": tag_value}


def _encoded(query: dict[str, Any]) -> str:
    return urlencode({key: value for key, value in query.items() if value is not None}, doseq=True)


def url(request: Request, *path: str, **query: Any) -> str:
    """A link within this server. Each part of `path` stays one part, whatever it holds."""
    given = _encoded(query)
    parts = "/".join(quote(part, safe="") for part in path)
    return f"{request.scope.get('root_path', '')}/{parts}{'?' * bool(given)}{given}"


def render(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    holder = request.scope.get("holder")
    sent = {key: request.query_params.getlist(key) for key in request.query_params}

    def here(**changes: Any) -> str:
        return f"?{_encoded(sent | changes)}"

    shared = {
        "request": request,
        "holder": holder,
        "form_key": holder and sessions.form_key(request, holder),
        "url": lambda *path, **query: url(request, *path, **query),
        "here": here,
        "sent": request.query_params,
        "problem": None,
    }
    return HTMLResponse(TEMPLATES.get_template(template).render(shared | context), status, HEADERS)
