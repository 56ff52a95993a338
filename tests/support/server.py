"""A real server process on a loopback port, and scratch Postgres databases."""

import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psycopg
from sqlalchemy import make_url

TOKEN = "test-token-of-the-owner"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
POSTGRES_URL = os.environ.get("TEST_POSTGRES_URL")
COMMAND = [sys.executable, "-m", "app.cli"]


@contextmanager
def scratch_postgres(server_url=POSTGRES_URL):
    name = f"metabound_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield make_url(server_url).set(database=name).render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def environment(folder, database_url=None, **settings):
    """The caller's environment, less any settings that point at a real installation."""
    own = {"DATA_DIR": folder, "DATABASE_URL": database_url, "TOKEN": TOKEN} | settings
    return {k: v for k, v in os.environ.items() if not k.startswith("METABOUND_")} | {
        f"METABOUND_{name}": str(value) for name, value in own.items() if value is not None
    }


class Server:
    def __init__(self, folder, database_url=None, arguments=(), command=COMMAND, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.environment = environment(folder, database_url, **settings)
        self.command, self.arguments, self.port = command, list(arguments), 0
        self.log = self.folder / f"server-{uuid.uuid4().hex[:8]}.log"

    def launch(self):
        """A restart takes the same port again."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.command, "serve", "--port", str(self.port), *self.arguments],
                env=self.environment, stdout=subprocess.PIPE, stderr=log, text=True,
                cwd=self.folder,
            )  # fmt: skip
        return self

    def wait(self):
        self.greeting = ""
        for line in self.process.stdout:
            self.greeting += line
            if "curl" in line:
                break
        found = re.search(r"listening on (http://127\.0\.0\.1:(\d+)\S*)", self.greeting)
        assert found, self.log.read_text()
        self.url, self.port = found[1], int(found[2])
        self.http = httpx2.Client(
            base_url=self.url, headers=AUTHORIZATION, timeout=300, trust_env=False
        )
        self.http.get("/healthz").raise_for_status()
        return self

    def start(self):
        return self.launch().wait()

    def stop(self, kill=False):
        (self.process.kill if kill else self.process.terminate)()
        self.process.wait(60)
        self.process.stdout.close()
        self.http.close()

    def run(self, *arguments):
        """Another command with this server's settings."""
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
