"""Connections and transactions. Only this file tells SQLite from Postgres."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

from services.errors import SetupError, Unavailable
from services.storage.blobs import read_blobs
from services.storage.checkpoints import LOG_BYTES, Checkpoints
from services.storage.disks import is_on_a_local_disk
from services.storage.prepared import Prepared, Values, run_sql

WAIT_SECONDS = 30
LARGE_BYTES = 2**16
MIGRATION_LOCK = 0x6D657461626F756E  # any number that other programs are unlikely to use
Item = TypeVar("Item")
_OUTAGES = exc.OperationalError, exc.InterfaceError, exc.TimeoutError, sqlite3.OperationalError

SQLITE_PRAGMAS = (
    "page_size = 16384",
    "cache_size = -512",  # in KiB. Arrays pass through it once, and faster if it is small.
    "wal_autocheckpoint = 0",  # see services.storage.checkpoints
    f"journal_size_limit = {LOG_BYTES}",
    "synchronous = EXTRA",
    "fullfsync = ON",
    "foreign_keys = ON",
)


def parse_url(text: str) -> URL:
    wanted = "sqlite:///path/to/file.db or postgresql://user:password@host/database"
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        # The text may hold a password, so it is never quoted.
        raise SetupError(f"The database URL is not of the form {wanted}.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if "@" in (url.host or ""):
            raise SetupError("Write an @ in the database password as %40.")
        if isinstance(password := url.query.get("password"), str):
            url = url.set(password=password).difference_update_query(["password"])
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SetupError(f"The database URL must be {wanted}.")
    return url


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        hide_parameters=True,
        connect_args={"timeout": WAIT_SECONDS},
        pool_size=8,
        max_overflow=-1,
        pool_use_lifo=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for pragma in SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        if not is_on_a_local_disk(url.database or ""):
            # A write-ahead log is unsafe on network file systems, which cluster home folders are.
            # This leaves one, and fails if another process has it open.
            connection.execute("PRAGMA journal_mode = PERSIST")

    return engine


def _postgres_engine(url: URL) -> Engine:
    import psycopg

    class BinaryCursor(psycopg.Cursor[Any]):
        """In the default text format, arrays travel as hexadecimal."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.format = psycopg.pq.Format.BINARY

    return create_engine(
        url,
        isolation_level="AUTOCOMMIT",
        skip_autocommit_rollback=True,
        hide_parameters=True,
        connect_args={"connect_timeout": 10, "cursor_factory": BinaryCursor, **url.query},
        client_encoding="utf8",
        pool_size=8,
        max_overflow=4,
        pool_timeout=WAIT_SECONDS,
        pool_pre_ping=True,
    )


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(url) if self.is_sqlite else _postgres_engine(url)
        # SQLite has one writer, and its own wait is a loop of sleeps. A lock hands over at once.
        self._turn: AbstractContextManager[object] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )
        self._writer: Connection | None = None
        self._file = url.database or ""
        self._checkpoints = (
            Checkpoints(self._file, self._as_writer, self.read) if self.is_sqlite else None
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker opens its own connections, once."""
        return _shared, (self.url,)

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.stop()
        with self._turn:
            if self._writer is not None:
                self._writer.close()
            self._writer = None
        self.engine.dispose()

    def prefer_write_ahead_log(self) -> None:
        """It commits with one sync in place of five. The file keeps the choice."""
        if self.is_sqlite and is_on_a_local_disk(self._file):
            # A file that another process is using keeps its rollback journal, which is as safe.
            with suppress(Unavailable), self.read() as connection:
                run_sql(connection, "PRAGMA journal_mode = WAL")

    def ping(self) -> None:
        with self.read() as connection:
            connection.exec_driver_sql("SELECT version_num FROM alembic_version").all()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Each statement is its own snapshot, so that a long reader never holds up a writer."""
        with _named_outages(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, which is durable when the block ends."""
        with self._as_writer() as connection:
            yield connection
        if self._checkpoints:
            self._checkpoints.after_commit()

    @contextmanager
    def _as_writer(self) -> Iterator[Connection]:
        """On SQLite it keeps its connection until an error: the pool is 4% of a small upload."""
        with self._turn, _named_outages():
            connection, self._writer = self._writer or self.engine.connect(), None
            try:
                with self._transaction(connection):
                    yield connection
                self._writer = connection if self.is_sqlite else None
            finally:
                if self._writer is None:
                    connection.close()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Many statements that see one moment. Under a rollback journal, writers wait meanwhile."""
        begin = "BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ"
        with self.read() as connection, self._transaction(connection, begin):
            yield connection

    def rows_among(self, table: str, where: str, key: str, keys: Sequence[int]) -> str:
        """A FROM clause that looks up each of `keys`. The rest is SQL, and never users' text."""
        # Whole numbers are safe to write into SQL, and binding hundreds costs as much as the read.
        numbers, rows = ",".join(map(int.__repr__, keys)), f"FROM {table} WHERE {where} AND {key}"
        if self.is_sqlite:
            return f"{rows} IN ({numbers})"
        # Until it has statistics of an upload, Postgres would scan all that `where` admits.
        return f"FROM unnest(ARRAY[{numbers}]) AS k, LATERAL (SELECT * {rows} = k OFFSET 0) AS r"

    def read_bytes(
        self, table: str, column: str, key: str, rows: str, size: int
    ) -> dict[int, bytes]:
        """A column of up to `size` bytes by `key`, of some `rows_among` the table's."""
        if not self.is_sqlite or size < LARGE_BYTES:
            with self.read() as connection:
                return dict(run_sql(connection, f"SELECT {key}, {column} {rows}"))
        with self.snapshot() as connection:
            rowids = dict(run_sql(connection, f"SELECT {key}, rowid {rows}"))
            driver: Any = connection.connection.driver_connection
            return read_blobs(driver, table, column, rowids, self._file)

    def read_joined(self, column: str, rows: str) -> tuple[int, bytes]:
        """The number of rows, and their bytes end to end. SQLite joins text, so none may be 0."""
        with self.read() as connection:
            if not self.is_sqlite:  # Postgres takes twice as long to join them itself
                found = run_sql(connection, f"SELECT {column} {rows}")
                return len(found), b"".join([data for (data,) in found])
            joined = f"CAST(group_concat({column}, '') AS BLOB)"
            ((count, data),) = run_sql(connection, f"SELECT count(*), {joined} {rows}")
        return count, data

    def continue_ids(self, connection: Connection, table: Table) -> None:
        """After rows were inserted with their ids. SQLite keeps count by itself."""
        if not self.is_sqlite and (column := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, column.name)
            connection.execute(select(func.setval(sequence, func.max(column))))

    @contextmanager
    def change_schema(self) -> Iterator[Connection]:
        """One transaction, which only one server at a time is in."""
        with self.read() as connection:
            if self.is_sqlite:
                # Alembic rebuilds a table by dropping it, which would delete its children.
                connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
            else:
                # SQLAlchemy reads Postgres' catalogue as text.
                driver: Any = connection.connection.driver_connection
                driver.cursor_factory = driver.cursor_factory.__base__
            connection.detach()
            with self._transaction(connection):
                if not self.is_sqlite:
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
                yield connection

    @contextmanager
    def _transaction(self, connection: Connection, begin: str | None = None) -> Iterator[None]:
        # IMMEDIATE takes the write lock at once, which a reader could not wait for later.
        run_sql(connection, begin or ("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN"))
        try:
            yield
            run_sql(connection, "COMMIT")
        except BaseException:
            try:
                run_sql(connection, "ROLLBACK")
            except exc.SQLAlchemyError:
                connection.invalidate()  # closing it ends whatever is left of the transaction
            raise


@cache
def _shared(url: URL) -> Database:
    return Database(url)


@contextmanager
def _named_outages() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        raise _unavailable(error) from error


def _unavailable(error: Exception) -> Unavailable:
    cause = getattr(error, "orig", error)
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    if code in ("SQLITE_FULL", "53100"):
        return Unavailable("The database's disk is full.", fix="Free some space, then try again.")
    state = "cannot use its disk" if "IOERR" in str(code) else "is busy or cannot be reached"
    return Unavailable(f"The database {state}.", fix="Send the same request again later.")


def insert_if_absent(connection: Connection, table: Table, row: Values) -> bool:
    """Whether the row was new. `RETURNING` would need a later SQLite than many clusters have."""
    ((count,),) = _insert_if_absent(connection.dialect.name, table, *row)(connection, **row)
    return bool(count)


@cache
def _insert_if_absent(dialect: str, table: Table, *columns: str) -> Prepared:
    insert = sqlite.insert if dialect == "sqlite" else postgresql.insert
    return Prepared(insert(table).inline().on_conflict_do_nothing(), *columns)


def chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
