"""Starting, tokens, limits on load, migrations and backups."""

import asyncio
import gzip
import json
import os
import shutil
import sqlite3
import stat
import subprocess
import threading
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import select

from app.middleware import bodies
from app.middleware.access import PUBLIC
from app.settings import read_settings
from models.tables import metadata
from services import threads
from services.errors import SetupError
from services.storage import tokens
from services.storage.backup import back_up, restore
from services.storage.migrate import DatabaseTooNew, alembic_config, migrate
from tests.conftest import in_process
from tests.support.api import Api, bound_values, problem
from tests.support.logs import DATA, learner_log
from tests.support.needs import needs
from tests.support.server import TOKEN, Server

LOG = learner_log()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@needs(shutil.which("curl"), "curl")
def test_a_first_start_makes_a_private_token_and_prints_a_line_that_works(tmp_path):
    folder = tmp_path / "data dir"
    with Server(tmp_path, arguments=["--demo"], TOKEN=None, DATA_DIR=folder) as server:
        token = server.run("token").stdout.strip()
        pasted = subprocess.run(server.greeting.splitlines()[-1], shell=True, capture_output=True)
        assert json.loads(pasted.stdout)["total"] == 3
        assert (
            server.http.get(f"/v1/experiments?token={token}", headers=bearer(token)).status_code
            == 422
        )
        problem(server.http.get("/v1/experiments"), 401)
        busy = server.run("serve", "--port", server.port)
        assert "Cannot listen" in busy.stderr
    modes = [
        stat.S_IMODE((folder / name).stat().st_mode)
        for name in ("", "token", "header", "metabound.db")
    ]
    assert modes == [0o700, 0o600, 0o600, 0o600]
    log = server.log.read_text()
    assert token not in log + server.greeting
    assert "login" not in server.greeting  # the sign-in link goes to a terminal only
    assert {"method": "GET", "status": 401}.items() <= json.loads(log.splitlines()[-1]).items()


def test_everything_but_health_and_the_openapi_page_needs_a_token(shared_api):
    trusted = {"Authorization": "", "X-Forwarded-For": "127.0.0.1", "Host": "localhost"}
    document = shared_api.http.get("/openapi.json", headers=trusted).json()
    for path, operations in document["paths"].items():
        for method in operations:
            status = shared_api.http.request(method, path, headers=trusted).status_code
            assert status == (200 if path.startswith("/healthz") else 401), path
    assert "http" not in shared_api.http.get("/docs", headers=trusted).text
    assert not PUBLIC.fullmatch("/healthz/../v1/experiments")
    problem(shared_api.http.get("/v1/experiments", headers=bearer(TOKEN[:-1])), 401)


def test_named_tokens_have_scopes_and_can_be_revoked(tmp_path, database_url):
    with Server(tmp_path, database_url) as server:
        read = server.run("token", "create", "guest").stdout.strip()
        write = server.run("token", "create", "cluster", "--scope", "write").stdout.strip()
        assert "exists" in server.run("token", "create", "guest").stderr
        api = Api(server.http)
        api.http.headers = bearer(write)
        api.upload("a", LOG)
        api.http.headers = bearer(read)
        assert api.analyse("a")["runs"] == api.get("/v1/experiments/a")["runs"] == 40
        problem(api.send("a", LOG), 403)
        problem(api.http.delete("/v1/experiments/a"), 403)
        problem(api.http.post("/v1/gibbs/simulations", json={}), 403)
        server.run("token", "revoke", "guest")
        problem(api.http.get("/v1/experiments"), 401)
        assert server.run("token", "list").stdout.split()[::2] == ["write", "cluster"]
        server.run("backup", tmp_path / "copy.db")
    assert write.encode() not in (tmp_path / "copy.db").read_bytes() + server.log.read_bytes()


@pytest.mark.parametrize("prefix", ["", "/lab/bounds"])
def test_a_path_prefix_works_whether_or_not_the_proxy_strips_it(tmp_path, prefix):
    with in_process(tmp_path, ROOT_PATH="lab/bounds/") as api:
        assert api.get(f"{prefix}/v1/experiments")["total"] == 0
        assert "/lab/bounds/openapi.json" in api.http.get(f"{prefix}/docs").text
        assert api.get(f"{prefix}/openapi.json")["servers"] == [{"url": "/lab/bounds"}]
        assert api.http.get(f"{prefix}/static-offline-docs/swagger-ui.css").status_code == 200


def test_overload_is_a_503_with_retry_after(shared_api, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shared_api.state.computing, "room", 0)
        shared_api.upload("busy", LOG)  # uploads have a queue of their own
        assert problem(refused := shared_api.ask("busy"), 503) and refused.headers["retry-after"]
        patch.setattr(bodies, "MAX_HELD_BYTES", 1000)
        problem(shared_api.send("busy", LOG), 503)
    assert shared_api.analyse("busy")["runs"] == 40


def test_a_body_that_stops_arriving_gives_its_room_back(monkeypatch):
    monkeypatch.setattr(bodies, "SILENT_SECONDS", 0.01)
    reader, pieces, answer = bodies.Bodies(app=None), asyncio.Queue(), asyncio.Queue()
    pieces.put_nowait({"type": "http.request", "body": b"PK", "more_body": True})
    request = {"type": "http", "method": "POST", "path": "/v1/experiments/a/runs"}
    request["headers"] = [(b"content-length", b"1000000")]
    asyncio.run(reader(request, pieces.get, answer.put))
    assert answer.get_nowait()["status"] == 408 and reader.held == 0


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATABSE_URL", "x", "Did you mean METABOUND_DATABASE_URL"),
        ("DATABASE_URL", "secret", "not of the form"),
        ("DATABASE_URL", "mysql://a:secret@host/b", "must be sqlite"),
        ("DATABASE_URL", "postgres://a:x@secret@host/b", "%40"),
        ("TOKEN", "a secret", "without spaces"),
    ],
)
def test_bad_settings_are_named_without_their_secrets(tmp_path, name, value, message):
    with pytest.raises(SetupError, match=message) as raised:
        read_settings({"METABOUND_DATA_DIR": str(tmp_path), f"METABOUND_{name}": value})
    assert "secret" not in str(raised.value)


def test_migrations_make_the_declared_schema(api):
    with api.state.database.change_schema() as connection:
        assert command.check(alembic_config(connection)) is None  # it raises on any difference


def test_a_database_from_a_later_version_is_refused(api):
    with api.state.database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(DatabaseTooNew, match="9999"):
        migrate(api.state.database)


def contents(database):
    with database.read() as connection:
        return {
            name: sorted(map(tuple, connection.execute(select(table))), key=repr)
            for name, table in metadata.tables.items()
        }


def kept_database(folder):
    path = folder / "kept.db"
    path.write_bytes(gzip.decompress((DATA / "schema-r1.db.gz").read_bytes()))
    return path


def test_the_database_of_the_first_schema_opens_whole(api, tmp_path):
    """On Postgres this is also the move from SQLite."""
    restore(kept_database(tmp_path), api.state.database)
    assert all(contents(api.state.database).values())  # the file has rows in every table
    for path, answer in json.loads((DATA / "schema-r1.json").read_text()).items():
        assert answer.items() <= api.get(path).items(), path
    for name in ("bits", "floats", "pairs"):
        (entry,) = api.get(f"/v1/experiments/{name}/analyses")["items"]
        stored, anew = (
            api.get(f"/v1/analyses/{entry['id']}"),
            api.analyse(name, scope="conditional"),
        )
        assert bound_values(anew) == pytest.approx(bound_values(stored), abs=1e-9)
        assert (
            api.upload(name, api.http.get(f"/v1/experiments/{name}/export").content)["added"] == 0
        )
    assert api.upload("new", LOG)["added"] == 40  # ids continue after the restored ones


def test_a_server_opens_that_database_in_place(tmp_path):
    with in_process(tmp_path, f"sqlite:///{kept_database(tmp_path)}") as api:
        for path, answer in json.loads((DATA / "schema-r1.json").read_text()).items():
            assert answer.items() <= api.get(path).items(), path


def test_a_backup_holds_everything_and_replaces_nothing(api, tmp_path):
    database, path = api.state.database, tmp_path / "backup.db"
    restore(kept_database(tmp_path), database)
    tokens.create_token(database, "another", "read")
    back_up(database, path)
    with in_process(tmp_path / "other") as other:
        (tmp_path / "text").write_text("not a database, though long enough to look like one" * 9)
        with closing(sqlite3.connect(tmp_path / "foreign")) as foreign:
            foreign.execute("CREATE TABLE t (x)")
        for name in ("text", "foreign"):
            with pytest.raises(SetupError, match="not a metabound backup"):
                restore(tmp_path / name, other.state.database)
        restore(path, other.state.database)
        assert contents(other.state.database) == contents(database)
    with pytest.raises(SetupError, match="never replaces"):
        back_up(database, path)
    with pytest.raises(SetupError, match="not empty"):
        restore(path, database)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux binds threads")
@pytest.mark.parametrize("has_spare_cores", [False, True])
def test_counting_threads_take_a_core_each_unless_some_are_spare(monkeypatch, has_spare_cores):
    cores = os.sched_getaffinity(0)
    count = len(cores) - has_spare_cores
    if not count:
        pytest.skip("one core")
    monkeypatch.setattr(threads, "MAX_THREADS", count)
    together = threading.Barrier(count, timeout=10)

    def own_cores(_):
        together.wait()
        return sorted(os.sched_getaffinity(0))

    with threads.counting_threads() as pool:
        found = sorted(pool.map(own_cores, range(count)))
    assert found == ([sorted(cores)] * count if has_spare_cores else [[x] for x in sorted(cores)])
    assert os.sched_getaffinity(0) == cores
