"""SQLite's large values, read plainly and through a memory map."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from services.storage import blobs


@pytest.mark.parametrize("mapped", [False, True])
def test_values_are_whole_and_current_and_leave_no_map(tmp_path, monkeypatch, mapped):
    monkeypatch.setattr(blobs, "is_on_a_local_disk", lambda _: mapped)
    path, rng = str(tmp_path / "values.db"), np.random.default_rng(0)
    with closing(sqlite3.connect(path)) as reader, closing(sqlite3.connect(path)) as writer:
        writer.execute("CREATE TABLE parts (number INTEGER PRIMARY KEY, data BLOB)")
        for size in (70_000, 300_001, 90_000):  # the file grows, and then its pages are reused
            values = {number: rng.bytes(size) for number in (3, 1, 2)}
            with writer:
                writer.executemany("REPLACE INTO parts VALUES (?, ?)", values.items())
            assert blobs.read_blobs(reader, "parts", "data", {k: k for k in values}, path) == values
        with pytest.raises(sqlite3.OperationalError, match="no such rowid"):
            blobs.read_blobs(reader, "parts", "data", {1: 1, 4: 4}, path)
        assert sys.platform != "linux" or path not in Path("/proc/self/maps").read_text()
