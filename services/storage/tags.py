"""The tags of several experiments at once."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, select

from models.tables import experiments
from services.storage.database import Database
from services.storage.prepared import run_sql

Tags = dict[str, Any]


def tags_by_id(database: Database, connection: Connection, ids: list[int]) -> dict[int, Tags]:
    rows = database.rows_among("tags", "TRUE", "experiment_id", ids)
    stored = run_sql(connection, f"SELECT experiment_id, key, value, is_text {rows}") if ids else []
    found: dict[int, Tags] = defaultdict(dict)
    for owner, key, value, is_text in sorted(stored):
        found[owner][key] = value if is_text else from_json(value)
    return found


def tags_by_name(database: Database, names: Collection[str]) -> dict[str, Tags]:
    named = select(experiments.c.id, experiments.c.name).where(experiments.c.name.in_(names))
    with database.read() as connection:
        name_of = dict(connection.execute(named).all())
        found = tags_by_id(database, connection, list(name_of))
    return {name_of[owner]: tags for owner, tags in found.items()}
