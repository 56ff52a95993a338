"""The tags of several experiments at once."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, select

from models.tables import experiments, tags

_TAGS = (
    select(experiments.c.name, tags.c.key, tags.c.value, tags.c.is_text)
    .join(tags)
    .where(experiments.c.name.in_(bindparam("names", expanding=True)))
)


def tags_by_name(connection: Connection, names: Collection[str]) -> dict[str, dict[str, Any]]:
    rows = connection.execute(_TAGS, {"names": list(names)}).all()
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, key, value, is_text in sorted(map(tuple, rows)):
        found[name][key] = value if is_text else from_json(value)
    return found
