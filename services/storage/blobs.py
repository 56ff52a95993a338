"""Reads SQLite's large values with fewer copies than a SELECT, and without the GIL."""

import os
import sqlite3
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

MAPPED_BYTES = 2**40  # SQLite lowers it to its own limit, and reads the rest plainly


@cache
def is_on_a_disk(path: str) -> bool:
    """Whether Linux has the file on a block device, and so not on a network file system."""
    with suppress(OSError):
        if sys.platform == "linux":
            device = Path(path).stat().st_dev
            return Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").exists()
    return False


def read_blobs(
    connection: sqlite3.Connection, table: str, column: str, rowids: dict[int, int], path: str
) -> dict[int, bytes]:
    """Under the keys of `rowids`, from the database at `path`."""
    # A memory map spares another copy. A failed read of it ends the process, though, and a
    # network file system fails too easily for that.
    connection.execute(f"PRAGMA mmap_size = {MAPPED_BYTES * is_on_a_disk(path)}").fetchall()
    try:
        found = {}
        for key, rowid in rowids.items():
            with connection.blobopen(table, column, rowid, readonly=True) as blob:
                found[key] = blob.read()
        return found
    finally:  # or every page that was ever read would count as this process's memory
        connection.execute("PRAGMA mmap_size = 0").fetchall()
