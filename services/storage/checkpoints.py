"""Copies commits from SQLite's write-ahead log into the database file, behind the requests.

Before 3.51.3, a checkpoint that overlaps another connection's commit can lose data
(sqlite.org/wal.html, "The WAL-Reset Bug"). So SQLite's automatic ones are off, and these run while
a second connection holds the write lock, which no other thread or process can then take.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from sqlalchemy import Connection

from services.errors import Unavailable
from services.storage.prepared import run_sql

LOG_BYTES = 4 * 2**20  # SQLite cuts the log back to this when it starts over
DELAY_SECONDS = 1.0  # so that the file of an idle server is whole without its log
Connect = Callable[[], AbstractContextManager[Connection]]


class Checkpoints:
    def __init__(self, path: str, lock_out_writers: Connect, connect: Connect) -> None:
        self._log = Path(f"{Path(path).resolve()}-wal")
        self._lock_out_writers, self._connect = lock_out_writers, connect
        self._due, self._urgent, self._stopped = threading.Event(), threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="checkpoints", daemon=True)
        self._thread.start()

    def after_commit(self) -> None:
        with suppress(OSError):  # under a rollback journal there is no log
            if self._log.stat().st_size > LOG_BYTES:
                self._urgent.set()
            self._due.set()

    def stop(self) -> None:
        is_due, self._stopped = self._due.is_set(), True
        self._due.set()
        self._urgent.set()
        self._thread.join()
        if is_due:  # closing would do it only if no other process has the file open
            self._checkpoint()
        self._due.clear()

    def _run(self) -> None:
        while not self._stopped:
            self._due.wait()
            self._urgent.wait(DELAY_SECONDS)
            if not self._stopped:
                self._checkpoint()

    def _checkpoint(self) -> None:
        try:
            with self._lock_out_writers(), self._connect() as connection:
                self._urgent.clear()
                ((busy, logged, copied),) = run_sql(connection, "PRAGMA wal_checkpoint(PASSIVE)")
                if not busy and copied == logged:  # else a reader still needs the older pages
                    self._due.clear()
        except Unavailable:  # the commits are safe in the log until a later try
            self._urgent.clear()
