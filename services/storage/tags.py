"""The tags of several experiments at once."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select

from models.tables import experiments, tags


def tags_by_name(connection: Connection, names: Collection[str]) -> dict[str, dict[str, Any]]:
    own = select(experiments.c.name, tags.c.key, tags.c.value, tags.c.is_text).join(tags)
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, key, value, is_text in sorted(
        connection.execute(own.where(experiments.c.name.in_(names)))
    ):
        found[name][key] = value if is_text else json.loads(value)
    return found
