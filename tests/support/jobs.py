"""Training jobs that use the client, and stand-ins for what may sit between them and a server.

Run as a module, it is one job: `python -m tests.support.jobs NAME SHARD SHARDS`.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import metabound
import numpy as np

ROOT = Path(__file__).parents[2]
SIZE = {"tasks": 5, "samples": 6}
JOB = SIZE | {
    "supersamples": 2,
    "runs": 20,
    "config": {"learner": "mean"},
    "tags": {"kind": "job"},
    "losses": ["absolute", "zero_one"],
    "steps": [1, 2],
}


def estimation_errors(run, weight=1.0, tasks=5, samples=6):
    """Of a learner that shrinks each task's mean towards the mean of its training data."""
    rng = np.random.default_rng(run.data_seed)
    x = rng.normal(size=(2 * tasks, 1, 8)) + rng.normal(size=(2 * tasks, 2 * samples, 8))
    own = weight * run.adaptation(x).mean(axis=1) + (1 - weight) * run.train(x).mean(axis=(0, 1))
    return np.minimum(np.abs(x - own[:, None]).mean(axis=-1) / 2, 1)


def train(experiment, **options):
    """Returns the ids of the runs that it made."""
    made = []
    for run in experiment.runs(**options):
        run.record(estimation_errors(run))
        made.append(run.id)
    return made


def job(name, shard=(0, 1), seconds_per_run=0.0, client=None):
    for run in metabound.Experiment(name, **JOB, wait=1, client=client).runs(shard):
        for step in JOB["steps"]:
            errors = estimation_errors(run, step / 2)
            run.record(errors, loss="absolute", step=step)
            if step == 1:
                print("halfway", run.id, flush=True)
                time.sleep(seconds_per_run)
            run.record_gradient(gradient=errors, reference=0, learning_rate=0.1, noise=1)
            run.record(errors > 0.4, loss="zero_one", step=step)


def client_environment(folder, url, **settings):
    """Never the caller's own server, token or spool."""
    own = {"URL": url, "DATA_DIR": folder / "data", "SPOOL": folder / "spool"} | settings
    rest = {k: v for k, v in os.environ.items() if not k.startswith(("METABOUND_", "SLURM_"))}
    return rest | {f"METABOUND_{name}": str(value) for name, value in own.items()}


def python(*arguments, environment, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


@contextmanager
def dead_port(listening=False):
    """A port of our own that refuses connections or, `listening`, takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def stand_in(answer):
    """A server whose `answer(request)` gives (status, headers, body). `seen` keeps the requests."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.time = time.monotonic()
            server.seen.append(self)
            status, headers, body = answer(self)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PATCH = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def passed_on(request, server):
    headers = {"Authorization": request.headers["Authorization"]}
    response = server.http.request(
        request.command, request.path, content=request.body, headers=headers
    )
    return response.status_code, {}, response.content


if __name__ == "__main__":
    job(sys.argv[1], (int(sys.argv[2]), int(sys.argv[3])), seconds_per_run=0.15)
