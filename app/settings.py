"""The server's settings, all from the environment."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
from sqlalchemy import URL

from services.errors import SetupError
from services.storage.database import parse_url

PREFIX = "METABOUND_"
NAMES = ("DATABASE_URL", "DATA_DIR", "TOKEN", "ROOT_PATH", "DASK_ADDRESS")
CLIENT_NAMES = ("URL", "SPOOL")


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    database_url: URL
    token: str | None = field(default=None, repr=False)
    root_path: str = ""
    dask_address: str | None = None


def read_settings(environment: Mapping[str, str] = os.environ) -> Settings:
    """Also creates the data folder. An empty variable counts as unset."""
    given = {
        name.removeprefix(PREFIX): value.strip()
        for name, value in environment.items()
        if name.startswith(PREFIX) and value.strip()
    }
    for name in given.keys() - {*NAMES, *CLIENT_NAMES}:
        # Only near misses: Kubernetes sets such names as METABOUND_PORT by itself.
        if close := difflib.get_close_matches(name, NAMES, 1, cutoff=0.65):
            raise SetupError(f"{PREFIX}{name} is not a setting. Did you mean {PREFIX}{close[0]}?")
    if not re.fullmatch(r"[!-~]*", given.get("TOKEN", "")):
        raise SetupError(f"{PREFIX}TOKEN must be printable ASCII without spaces.")
    root_path = f"/{given.get('ROOT_PATH', '').strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w.~-]+)*", root_path, re.ASCII):
        raise SetupError(f"{PREFIX}ROOT_PATH must be a plain path, such as /metabound.")

    folder = given.get("DATA_DIR") or platformdirs.user_data_dir("metabound", appauthor=False)
    data_dir = Path(folder).expanduser().absolute()
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    default_url = URL.create("sqlite", database=str(data_dir / "metabound.db"))
    return Settings(
        data_dir=data_dir,
        database_url=parse_url(given["DATABASE_URL"]) if "DATABASE_URL" in given else default_url,
        token=given.get("TOKEN"),
        root_path=root_path,
        dask_address=given.get("DASK_ADDRESS"),
    )
