"""SQLite's write-ahead log: where it is used, and how it is emptied."""

import shutil
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest
from sqlalchemy import URL

from services.errors import Unavailable
from services.storage import checkpoints
from services.storage import database as storage
from services.storage.backup import back_up
from services.storage.disks import is_on_a_local_disk
from services.storage.migrate import migrate
from tests.support.server import wait_until


def opened(path):
    return closing(storage.Database(URL.create("sqlite", database=str(path))))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
def database(path, monkeypatch):
    monkeypatch.setattr(storage, "is_on_a_local_disk", lambda _: True)
    monkeypatch.setattr(checkpoints, "DELAY_SECONDS", 0.02)
    with opened(path) as database:
        migrate(database)
        database.prefer_write_ahead_log()
        with database.write() as connection:
            connection.exec_driver_sql("CREATE TABLE notes (data)")
        yield database


def add(database, size=1):
    with database.write() as connection:
        connection.exec_driver_sql(f"INSERT INTO notes VALUES (zeroblob({size}))")


def ask(database, sql):
    with database.read() as connection:
        return connection.exec_driver_sql(sql).scalar()


def notes_without_the_log(path):
    with closing(sqlite3.connect(shutil.copyfile(path, path.with_name("copy.db")))) as copy:
        try:
            return copy.execute("SELECT count(*) FROM notes").fetchone()[0]
        except sqlite3.DatabaseError:  # copied before or during a checkpoint
            return None


@pytest.mark.parametrize("elsewhere", ["/proc/version", "/dev/shm", "/no/such/file"])
def test_only_a_disk_counts_as_local(elsewhere):
    assert not is_on_a_local_disk(elsewhere)


def test_a_file_on_a_network_leaves_the_log_but_not_under_its_server(database, path, monkeypatch):
    add(database)
    assert ask(database, "PRAGMA journal_mode") == "wal"
    with monkeypatch.context() as patch, opened(path) as remote:
        patch.setattr(storage, "is_on_a_local_disk", lambda _: False)
        with pytest.raises(Unavailable):
            add(remote)
        database.close()
        remote.prefer_write_ahead_log()
        assert ask(remote, "PRAGMA journal_mode") == "persist"
        assert ask(remote, "SELECT count(*) FROM notes") == 1


def test_every_commit_is_synced_and_none_starts_a_checkpoint(database):
    assert ask(database, "PRAGMA synchronous") >= 2  # FULL
    assert ask(database, "PRAGMA wal_autocheckpoint") == 0


def test_nobody_can_write_during_a_checkpoint(database, path, monkeypatch):
    run_sql, refusals = checkpoints.run_sql, []

    def with_a_rival(connection, sql):
        with closing(sqlite3.connect(path, timeout=0)) as rival:
            try:
                rival.execute("BEGIN IMMEDIATE")
                refusals.append(None)
            except sqlite3.OperationalError as error:
                refusals.append(str(error))
        return run_sql(connection, sql)

    monkeypatch.setattr(checkpoints, "run_sql", with_a_rival)
    add(database)
    wait_until(lambda: refusals)
    assert set(refusals) == {"database is locked"}


def test_a_reader_holds_up_no_writer_and_then_the_file_alone_is_whole(database, path, monkeypatch):
    wait_until(lambda: notes_without_the_log(path) == 0)
    monkeypatch.setattr(checkpoints, "run_sql", tries := Mock(wraps=checkpoints.run_sql))
    with database.snapshot() as reader:
        assert reader.exec_driver_sql("SELECT count(*) FROM notes").scalar() == 0
        add(database)
        wait_until(lambda: tries.call_count > 1)
        assert reader.exec_driver_sql("SELECT count(*) FROM notes").scalar() == 0
    wait_until(lambda: notes_without_the_log(path) == 1)


def test_a_long_log_is_emptied_at_once_and_cut_back(database, path, monkeypatch):
    monkeypatch.setattr(checkpoints, "DELAY_SECONDS", 3600)
    for count in (1, 2):
        add(database, 3 * checkpoints.LOG_BYTES)
        wait_until(lambda count=count: notes_without_the_log(path) == count)
    add(database)
    assert path.with_name("a.db-wal").stat().st_size == checkpoints.LOG_BYTES


def test_a_command_beside_a_server_leaves_the_file_whole(database, path, monkeypatch):
    wait_until(lambda: notes_without_the_log(path) == 0)
    monkeypatch.setattr(checkpoints, "DELAY_SECONDS", 3600)
    with opened(path) as command:
        add(command)
    assert notes_without_the_log(path) == 1


def test_a_backup_and_a_closed_database_are_one_file_each(database, path):
    back_up(database, path.with_name("backup.db"))
    database.close()
    assert sorted(file.name for file in path.parent.iterdir()) == ["a.db", "backup.db"]
    with opened(path.with_name("backup.db")) as backup:
        assert ask(backup, "PRAGMA journal_mode") != "wal"  # so it opens from any folder
