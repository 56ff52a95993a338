"""Timing and reporting that all benchmarks share."""

import http.client
import json
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext

import psutil

from tests.support.api import Api
from tests.support.logs import learner_log, take
from tests.support.server import AUTHORIZATION, POSTGRES_URL, Server, scratch_postgres

DATABASES = ["SQLite", "Postgres"] if POSTGRES_URL else ["SQLite"]


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*works, repeats=9):
    """Each one's median time after a warm-up. They take turns, so that noise hits all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def ms(value):
    return f"{1000 * value:,.1f} ms"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


class Caller:
    """A kept-alive connection from the standard library, which adds least to a timing."""

    def __init__(self, port):
        self.port, self.last_used = port, -float("inf")

    def __call__(self, method, path, body=None):
        if time.monotonic() - self.last_used > 3:  # servers close idle connections
            self.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)
        headers = dict(AUTHORIZATION)
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        answer, self.status, self.last_used = response.read(), response.status, time.monotonic()
        assert self.status < 300, answer
        return answer


@contextmanager
def service(database="SQLite"):
    """A fresh server process whose kernels are loaded."""
    with (
        tempfile.TemporaryDirectory() as folder,
        scratch_postgres() if database == "Postgres" else nullcontext() as url,
        Server(folder, url) as server,
    ):
        server.database = database
        yield _prepared(server)


def _prepared(server):
    server.api, server.call = Api(server.http), Caller(server.port)
    for dtype in ("u1", "f4", "f8"):
        server.http.delete(
            server.api.path(server.api.report(learner_log(dtype=dtype))["experiment"])
        )
    return server


def restart(server):
    server.stop()
    _prepared(server.start())


def upload_in_pieces(api, name, log, runs=100):
    for start in range(0, len(log["run"]), runs):
        api.upload(name, take(log, slice(start, start + runs)))


def peak_memory(pid, work):
    """The process's largest resident size while `work` runs, in MB."""
    process, thread = psutil.Process(pid), threading.Thread(target=work)
    peak = process.memory_info().rss
    thread.start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.001)
    return peak / 1e6
