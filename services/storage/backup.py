"""Backups. One is a SQLite database, whichever kind it came from, and restores into either."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, exc, insert, select, tuple_

from models.tables import metadata
from services.errors import SetupError, Unavailable
from services.storage.database import Database
from services.storage.migrate import is_current, migrate

PAGE_BYTES = 8 * 2**20
MAX_PAGE_ROWS = 256  # rows differ in size, so a page that looked small may not be


@contextmanager
def _opened(path: Path) -> Iterator[Database]:
    with closing(Database(URL.create("sqlite", database=str(path)))) as database:
        yield database


def back_up(database: Database, path: Path) -> None:
    """The file appears only when it is whole."""
    if path.exists():
        raise SetupError(f"{path} exists, and a backup never replaces a file.")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / "backup.db"
        with _opened(draft) as target:
            migrate(target)
            _copy(database, target)
        draft.rename(path)


def restore(path: Path, database: Database) -> None:
    """Into an empty database, all or nothing. The backup is not changed."""
    with _opened(path) as source:
        try:
            source.ping()
        except (exc.DatabaseError, Unavailable):
            raise SetupError(f"{path} is not a metabound backup.") from None
        if is_current(source):
            return _copy(source, database)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(shutil.copyfile(path, Path(folder) / "upgraded.db"))
        with _opened(draft) as source:
            migrate(source)
            return _copy(source, database)


def _copy(source: Database, target: Database) -> None:
    with source.snapshot() as reader, target.write() as writer:
        if any(
            writer.execute(select(1).select_from(t).limit(1)).all()
            for t in metadata.tables.values()
        ):
            raise SetupError("The database is not empty. Restore into a new one.")
        for table in metadata.sorted_tables:
            for page in _pages(reader, table):
                writer.execute(insert(table), page)
            target.continue_ids(writer, table)


def _pages(reader: Connection, table: Table) -> Iterator[Sequence[dict[str, Any]]]:
    key = list(table.primary_key)
    query, size = select(table).order_by(*key), 1
    page = reader.execute(query.limit(size)).mappings().all()
    while page:
        yield [dict(row) for row in page]
        largest = max(
            sum(len(x) for x in row.values() if isinstance(x, bytes | str)) for row in page
        )
        size = max(1, min(2 * size, MAX_PAGE_ROWS, PAGE_BYTES // (largest + 1)))
        after = tuple_(*key) > tuple(page[-1][column.name] for column in key)
        page = reader.execute(query.where(after).limit(size)).mappings().all()
