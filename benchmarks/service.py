"""Uploads, lists, comparisons, pages and the server's footprint."""

import io
import itertools
import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial

import pandas
import psutil

from benchmarks import rivals
from benchmarks.harness import (
    DATABASES,
    medians,
    ms,
    row,
    seconds,
    service,
    table,
    upload_in_pieces,
)
from tests.support.logs import as_frame, as_lists, learner_log, load, npz, take
from tests.support.server import COMMAND, environment

# Rounds are long, so that they include the checkpoints that SQLite's log runs behind the answers.
ROUND, BATCH, BATCHES = 200, 100, 10
NAMES = (f"/v1/experiments/e{number}" for number in itertools.count())


def uploads():
    """Each run's losses are 80 KB."""
    _uploads("200 x 100 cells of 0/1 losses", learner_log(0, 1, ROUND, 200, 100))
    _uploads("50 x 100 cells of float32 losses", learner_log(0, 1, ROUND, 50, 100, "f4"))


def _uploads(title, log):
    singles, batch = [npz(take(log, run)) for run in range(ROUND)], npz(take(log, slice(BATCH)))

    def one_by_one(server):
        path = f"{next(NAMES)}/runs"
        return [server.call("POST", path, body) for body in singles]

    with ExitStack() as stack:
        bare = stack.enter_context(rivals.bare())
        works = {
            "bare FastAPI and SQLite": (ROUND, lambda: [bare("POST", "/runs", x) for x in singles])
        }
        if rivals.MLFLOW:
            call = stack.enter_context(
                rivals.mlflow(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            works["MLflow"] = ROUND, lambda: [rivals.mlflow_store(call, body) for body in singles]
        others = list(works)
        for database in DATABASES:
            server = stack.enter_context(service(database))
            works[f"one run, {database}"] = ROUND, lambda s=server: one_by_one(s)
            works[f"{BATCH} runs, {database}"] = (
                BATCHES * BATCH,
                lambda s=server: [
                    s.call("POST", f"{next(NAMES)}/runs", batch) for _ in range(BATCHES)
                ],
            )
        times = medians(*(work for _, work in works.values()))
    rates = {
        name: runs / taken for (name, (runs, _)), taken in zip(works.items(), times, strict=True)
    }
    table(f"Uploads of {title}", "upload", "runs a second", *(f"times {name}" for name in others))
    for name, rate in rates.items():
        row(name, f"{rate:,.0f}", *(f"{rate / rates[other]:.2f}" for other in others))


def growth():
    """An upload should take no longer for the runs that are already there."""
    log = learner_log(0, 1, 10_000, 6, 6)
    bodies = [npz(log, run=log["run"] + 10_000 * k) for k in range(10)]
    table("Ten uploads of 10,000 runs", "database", "second", "slowest", "times as long")
    for database in DATABASES:
        with service(database) as server:
            send = partial(server.call, "POST", f"{next(NAMES)}/runs")
            times = [seconds(partial(send, body)) for body in bodies]
        row(database, ms(times[1]), ms(max(times)), f"{max(times) / times[1]:.2f}")


def formats():
    log = learner_log(0, 2, 50, 100, 100, "f4")
    frame = as_frame(log, full=False)
    text, shuffled = (
        x.to_csv(index=False).encode() for x in (frame, frame.sample(frac=1, random_state=0))
    )
    bits = as_frame(learner_log(0, 2, 50, 100, 100), full=False).to_csv(index=False).encode()
    bodies = {
        "CSV, float32 losses": (text, text),
        "the same, shuffled": (shuffled, shuffled),
        "CSV, 0/1 losses": (bits, bits),
        "Parquet, float32": (frame.to_parquet(), text),
        "JSON, full float32 log": (json.dumps(as_lists(log)).encode(), text),
        ".npz, full float32 log": (npz(log), text),
    }
    table("A million cells", "format", "database", "upload", "pandas.read_csv", "times as long")
    for database in DATABASES:
        with service(database) as server:
            for label, (body, as_text) in bodies.items():
                ours, theirs = medians(
                    lambda body=body: server.call("POST", f"{next(NAMES)}/runs", body),
                    lambda as_text=as_text: pandas.read_csv(io.BytesIO(as_text)),
                    repeats=3,
                )
                row(label, database, ms(ours), ms(theirs), f"{ours / theirs:.2f}")


def lists():
    log = learner_log(0, 1, 1000, 50, 100)
    with ExitStack() as stack:
        works = {}
        if rivals.MLFLOW:
            call = stack.enter_context(
                rivals.mlflow(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            for _ in range(1000):
                rivals.mlflow_store(call, b"0")
            search = {"experiment_ids": ["0"], "max_results": 1000}
            works["MLflow's runs"] = lambda: call("POST", "/api/2.0/mlflow/runs/search", search)
        for database in DATABASES:
            server = stack.enter_context(service(database))
            server.api.upload("many", log)
            for number in range(999):
                server.api.upload(
                    f"e{number}", npz(take(log, number), config='{"lr": 0.1, "seed": 0}')
                )
                server.api.patch(f"e{number}", tags={"learner": "maml", "lr": 0.1})
            for label, path in (("experiments", ""), ("runs", "/many/runs")):
                address = f"/v1/experiments{path}?limit=1000"
                works[f"{label}, {database}"] = lambda s=server, a=address: s.call("GET", a)
        times = medians(*works.values())
    table("Lists of 1,000", "list", "time", "share of the first")
    for name, taken in zip(works, times, strict=True):
        row(name, ms(taken), f"{taken / times[0]:.3f}")


def pages():
    small, large = load("omniglot_proto_m16_zero_one"), learner_log(0, 4, 100, 200, 100)
    three, fifty = ("&".join(f"experiment=s{k}" for k in range(count)) for count in (3, 50))
    paths = {
        "page: 51 experiments": "/",
        "page: an experiment of 120 x 32 x 16": "/experiments/s49",
        "page: an experiment of 400 x 200 x 100": "/experiments/large",
        "page: comparison of 3": f"/compare?{three}",
        "page: comparison of 50": f"/compare?{fifty}",
        "page: Gibbs model": "/gibbs",
        **{
            f"comparison of 3, {form}": f"/v1/comparison?{three}&format={form}"
            for form in ("svg", "pdf")
        },
        **{
            f"comparison of 50, {x}": f"/v1/comparison?{fifty}&format={x}"
            for x in ("json", "csv", "tex", "png")
        },
        "export of 400 x 200 x 100": "/v1/experiments/large/export",
    }
    found = {label: [] for label in paths}
    for database in DATABASES:
        with service(database) as server:
            upload_in_pieces(server.api, "large", large)
            for number in range(50):
                server.api.upload(f"s{number}", small)
                server.api.analyse(f"s{number}")
            for label, path in paths.items():
                first = seconds(work := lambda path=path: server.call("GET", path))
                found[label] += [ms(first), ms(medians(work, repeats=3)[0])]
            assert server.api.get("/v1/experiments/s7/analyses")["total"] == 1  # none made anew
    table(
        "Pages and exports",
        "call",
        *(f"{x}, {when}" for x in DATABASES for when in ("first", "again")),
    )
    for label, times in found.items():
        row(label, *times)


def footprint():
    """Memory is that of all of a server's processes, when idle."""
    body = npz(load("omniglot_proto_m16_zero_one"))

    def use(call):
        call("POST", f"{(path := next(NAMES))}/runs", body)
        call("POST", f"{path}/analyses")

    def ours(folder):
        return rivals.running([*COMMAND, "serve"], folder, "/healthz", environment(folder))

    servers = {"metabound": (ours, use)}
    if rivals.MLFLOW:
        servers["MLflow"] = rivals.mlflow, lambda call: rivals.mlflow_store(call, body)
    found = {name: [] for name in servers}
    with ExitStack() as stack:
        folders = {name: stack.enter_context(tempfile.TemporaryDirectory()) for name in servers}
        for _, (name, (start, work)) in itertools.product(range(6), servers.items()):
            with start(folders[name]) as call:
                time.sleep(5)  # until the check of the kernels has ended
                unused = _megabytes(call.pid)
                work(call)
                found[name].append((call.start_seconds, unused, _megabytes(call.pid)))
    table("Footprint", "server, with one worker", "second start", "memory", "after a log")
    for name, rounds in found.items():
        taken, *sizes = map(statistics.median, zip(*rounds[1:], strict=True))
        row(name, ms(taken), *(f"{size:.0f} MB" for size in sizes))


def _megabytes(pid):
    parent = psutil.Process(pid)
    return sum(x.memory_info().rss for x in [parent, *parent.children(recursive=True)]) / 1e6
