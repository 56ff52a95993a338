"""Where the server, the token and the spool are. An empty variable counts as unset."""

import ipaddress
import os
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

DEFAULT_URL = "http://127.0.0.1:8000"


def _variable(name: str) -> str | None:
    return os.environ.get(f"METABOUND_{name}", "").strip() or None


def server_url(given: str | None) -> str:
    url = (given or _variable("URL") or DEFAULT_URL).rstrip("/")
    parts = urlsplit(url)
    # Parsers disagree on the host of a URL with @ or a backslash, and the host decides who gets
    # the owner's token. The URL is not quoted, as it may hold a secret.
    if parts.scheme not in ("http", "https") or not parts.hostname or set(url) & set("@\\?# "):
        raise ValueError(
            "The server's URL (METABOUND_URL) must look like https://host:port/prefix, with no "
            "user, password or query. Put the token in METABOUND_TOKEN."
        )
    return url


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def given_token(given: str | None) -> str | None:
    token = (given or "").strip() or _variable("TOKEN")
    if token and not all("!" <= character <= "~" for character in token):
        raise ValueError("The token (METABOUND_TOKEN) must be printable ASCII without spaces.")
    return token


def owner_token_file() -> Path:
    folder = _variable("DATA_DIR") or platformdirs.user_data_dir("metabound", appauthor=False)
    return Path(folder).expanduser().absolute() / "token"


def spool_folder(given: str | os.PathLike[str] | None) -> Path:
    default = platformdirs.user_data_dir("metabound-spool", appauthor=False)
    return Path(given or _variable("SPOOL") or default).expanduser().absolute()
