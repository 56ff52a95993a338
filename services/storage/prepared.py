"""Statements that every upload and report runs, for which SQLAlchemy costs more than SQLite."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ClauseElement, Connection, exc
from sqlalchemy.dialects import registry

Values = Mapping[str, Any]


def run_sql(connection: Connection, sql: str, values: Values | Sequence[Values] = ()) -> list[Any]:
    """On the driver's own cursor, once or for each of many `values`.

    Returns plain tuples: the rows found, or for one change the number of rows that it made.
    """
    driver = connection.dialect.loaded_dbapi
    try:
        cursor = connection.connection.cursor()
        if isinstance(values, list):
            cursor.executemany(sql, values)
            return []
        cursor.execute(sql, values)
        return list(cursor.fetchall()) if cursor.description else [(cursor.rowcount,)]
    except driver.Error as error:
        raise exc.DBAPIError.instance(sql, None, error, driver.Error) from error


class Prepared:
    """Compiled once for each database. Results are not converted, so select no times with it."""

    def __init__(self, statement: ClauseElement, *columns: str) -> None:
        """`columns` are those given to an insert or update, if not all. Others get defaults."""
        self._statement, self._columns = statement, list(columns) or None
        self._compiled = cache(self._compile)

    def _compile(self, database: str) -> tuple[str, Values, Values, Values]:
        style = "named" if database == "sqlite" else "pyformat"
        dialect = registry.load(database)(paramstyle=style)
        compiled: Any = self._statement.compile(dialect=dialect, column_keys=self._columns)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        converters = {
            name: bind.type.dialect_impl(dialect).bind_processor(dialect)
            for name, bind in binds.items()
        }
        defaults = {column.key: column.default.arg for column in compiled.insert_prefetch}
        return str(compiled), constants, defaults, {name: c for name, c in converters.items() if c}

    def _bound(self, connection: Connection, values: Values) -> tuple[str, dict[str, Any]]:
        sql, constants, defaults, converters = self._compiled(connection.dialect.name)
        values = {**{name: default(None) for name, default in defaults.items()}, **values}
        converted = {name: convert(values[name]) for name, convert in converters.items()}
        return sql, {**constants, **values, **converted}

    def __call__(self, connection: Connection, **values: Any) -> list[Any]:
        return run_sql(connection, *self._bound(connection, values))

    def many(self, connection: Connection, rows: Sequence[Values], **shared: Any) -> None:
        """For each row, which holds only text, numbers and bytes, with the `shared` values."""
        sql, shared = self._bound(connection, shared)
        if rows:
            run_sql(connection, sql, [{**shared, **row} for row in rows])
