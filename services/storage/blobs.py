"""Reads SQLite's large values with fewer copies than a SELECT, and without the GIL."""

import sqlite3

from services.storage.disks import is_on_a_local_disk

MAPPED_BYTES = 2**40  # SQLite lowers it to its own limit, and reads the rest plainly


def read_blobs(
    connection: sqlite3.Connection, table: str, column: str, rowids: dict[int, int], path: str
) -> dict[int, bytes]:
    """Under the keys of `rowids`, from the database at `path`."""
    # A memory map spares another copy. A failed read of it ends the process, though, and a
    # network file system fails too easily for that.
    connection.execute(f"PRAGMA mmap_size = {MAPPED_BYTES * is_on_a_local_disk(path)}").fetchall()
    try:
        found = {}
        for key, rowid in rowids.items():
            with connection.blobopen(table, column, rowid, readonly=True) as blob:
                found[key] = blob.read()
        return found
    finally:  # or every page that was ever read would count as this process's memory
        connection.execute("PRAGMA mmap_size = 0").fetchall()
