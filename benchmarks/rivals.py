"""The servers that uploads, lists and footprint are compared with, all on loopback."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from benchmarks.harness import Caller
from tests.support.server import wait_until

MLFLOW = os.environ.get("BENCHMARK_MLFLOW")  # its command, in an environment of its own


def bare_app():
    """The least that stores an upload durably."""
    app, database = FastAPI(), sqlite3.connect("bare.db", check_same_thread=False)
    database.execute("PRAGMA synchronous = FULL")
    database.execute("CREATE TABLE runs (id INTEGER PRIMARY KEY, data BLOB)")

    def store(body):
        with database:
            return database.execute("INSERT INTO runs (data) VALUES (?)", [body]).lastrowid

    @app.post("/runs")
    async def upload(request: Request):
        return {"id": await run_in_threadpool(store, await request.body())}

    return app


def _answers(call, path):
    with suppress(OSError):
        return call("GET", path) is not None


@contextmanager
def running(command, folder, ready_path, environment=None):
    """Yields a caller with `pid` and `start_seconds`, the time until the first answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        call = Caller(probe.getsockname()[1])
    start, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [*command, "--host", "127.0.0.1", "--port", str(call.port)]
    with subprocess.Popen(command, cwd=folder, env=environment, **quiet) as process:
        try:
            wait_until(lambda: _answers(call, ready_path), 180)
            call.pid, call.start_seconds = process.pid, time.perf_counter() - start
            yield call
        finally:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


@contextmanager
def bare():
    command = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.rivals:bare_app"]
    with tempfile.TemporaryDirectory() as folder:
        here = ["--app-dir", Path(__file__).parents[1], "--no-access-log"]
        with running([*command, *here], folder, "/openapi.json") as call:
            yield call


def mlflow(folder):
    environment = os.environ | {
        "PATH": f"{Path(MLFLOW).parent}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [MLFLOW, "server", "--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1"]
    return running(command, folder, "/health", environment)


def mlflow_store(call, body):
    """The three requests of start_run, log_artifact and the run's end, without their client."""
    new = {"experiment_id": "0", "start_time": int(1000 * time.time())}
    run = json.loads(call("POST", "/api/2.0/mlflow/runs/create", new))["run"]["info"]["run_id"]
    call("PUT", f"/api/2.0/mlflow-artifacts/artifacts/0/{run}/artifacts/log.npz", body)
    call("POST", "/api/2.0/mlflow/runs/update", {"run_id": run, "status": "FINISHED"})
