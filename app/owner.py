"""The owner's token, and the files that only the owner can read it from."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from app.settings import Settings
from services.errors import SetupError
from services.storage.tokens import OWNER, Holder, new_token, token_digest


def _publish(path: Path, text: str, place: Callable[[str, Path], None]) -> None:
    """Write with mode 0600 beside `path`, so that nobody ever reads half a file."""
    handle, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(handle)
        place(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def owner_token(settings: Settings) -> str:
    if settings.token:
        return settings.token
    path = settings.data_dir / "token"
    if not path.exists():
        with suppress(FileExistsError):  # a link never replaces, so concurrent starts agree
            _publish(path, f"{new_token()}\n", os.link)
    token = path.read_text().strip()
    if not token:
        raise SetupError(f"{path} is empty. Delete it, and a new token is made.")
    return token


def owner_of(settings: Settings) -> Holder:
    return Holder(OWNER, "write", token_digest(owner_token(settings)))


def header_file(settings: Settings) -> Path:
    """For `curl -H @file`, because other users of a machine can read a command's arguments."""
    path, header = settings.data_dir / "header", f"Authorization: Bearer {owner_token(settings)}\n"
    if not path.exists() or path.read_text() != header:
        _publish(path, header, os.replace)
    return path
