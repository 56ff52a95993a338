"""A private Postgres server, for tests that stop it or fill its disk."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PROGRAMS = os.environ.get("TEST_POSTGRES_PROGRAMS")  # the folder of initdb and pg_ctl


class Postgres:
    def __init__(self, folder):
        self.folder = folder
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def run(self, program, *arguments):
        user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        command = [Path(PROGRAMS, program), "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, user=user, cwd=self.folder, stdout=subprocess.DEVNULL)

    def start(self):
        self.run("pg_ctl", "start", "-l", self.folder / "log", "-o", f"-p {self.port} -k ''")

    def crash(self):
        self.run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def private_postgres():
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        postgres = Postgres(Path(folder))
        postgres.run("initdb", "-A", "trust", "-U", "postgres", "--no-sync")
        postgres.start()
        try:
            yield postgres
        finally:
            postgres.crash()
