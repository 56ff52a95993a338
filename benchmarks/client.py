"""The client: what a run costs a training loop, and push, report and compare."""

import itertools
import logging
import os
import tempfile
from pathlib import Path

import metabound
import numpy as np

from benchmarks.harness import DATABASES, medians, ms, row, seconds, service, table
from tests.support.jobs import client_environment, dead_port, python
from tests.support.server import TOKEN

NAMES = (f"experiment-{number}" for number in itertools.count())


def declared(client, size, runs, wait=60):
    return metabound.Experiment(
        next(NAMES), tasks=size, samples=size, supersamples=4, runs=runs // 4, wait=wait,
        client=client,
    )  # fmt: skip


def random_losses(size, seed=0):
    return np.random.default_rng(seed).random((2 * size, 2 * size), np.float32)


def cost_per_run(client, folder):
    table(
        "Cost of a run to the training loop: masks, placing the losses, and the spool",
        "tasks x samples", "np.savez + fsync", "run.record", "ratio", "task.record", "ratio",
        "whole loop, until the server has all", "ratio",
    )  # fmt: skip
    for size, runs in ((10, 200), (100, 200), (500, 12)):
        losses, mask = random_losses(size), np.zeros(size, np.uint8)

        def baseline(losses=losses, mask=mask, runs=runs):
            for _ in range(runs):
                with (folder / f"{next(NAMES)}.npz").open("wb") as file:
                    np.savez(file, losses=losses, task_mask=mask, sample_mask=mask)
                    file.flush()
                    os.fsync(file.fileno())

        def at_once(run, losses=losses):
            run.record(losses)

        def by_task(run, losses=losses):
            for task in run.tasks():
                task.record(losses[task.index])

        def loop(record, size=size, runs=runs):
            """Seconds until the last run is saved, and until the upload of all has ended."""
            pending = declared(client, size, runs).runs()
            in_loop = seconds(lambda: [record(run) for run in itertools.islice(pending, runs)])
            return in_loop, in_loop + seconds(lambda: list(pending))

        rounds = [(seconds(baseline), *loop(at_once), loop(by_task)[0]) for _ in range(5)]
        plain, whole_array, delivered, each_task = np.median(rounds, axis=0) / runs
        costs = [
            (f"{1000 * x:.2f} ms", f"{x / plain:.1f}") for x in (whole_array, each_task, delivered)
        ]
        row(f"{size} x {size}", f"{1000 * plain:.2f} ms", *itertools.chain(*costs))


def push_and_report(client, folder):
    table(
        "Push and report", "tasks x samples", "runs", "push", "runs a second", "first report",
        "report again", "`metabound report`", "restart with all runs finished",
    )  # fmt: skip
    environment = client_environment(folder, client.connection.url, TOKEN=TOKEN)
    for size, runs in ((10, 120), (10, 4000), (100, 120), (100, 1000)):
        with dead_port() as url:
            offline = declared(metabound.Client(url, spool=client.spool), size, runs, wait=0)
            losses = random_losses(size)
            for run in offline.runs():
                run.record(losses)
        offline.client, offline.wait, name = client, 60, offline.name
        push, first = seconds(offline.push), seconds(offline.report)
        command = "-m", "metabound", "report", name
        later = medians(
            offline.report,
            lambda command=command: python(*command, environment=environment, check=True),
            lambda offline=offline: list(offline.runs()),
            repeats=3,
        )
        row(f"{size} x {size}", runs, ms(push), f"{runs / push:,.0f}", ms(first), *map(ms, later))


def compare(client, folder):
    table("Compare analysed experiments", "experiments", "table", "records", "CSV", "PNG")
    names = []
    for count in (3, 50):
        while len(names) < count:
            experiment = declared(client, 4 + len(names), 80)
            for run in experiment.runs():
                run.record(random_losses(4 + len(names), run.seed))
            names.append(experiment.name)

        def compared():
            return client.compare(*names, x="tasks", limits="stored")

        times = medians(
            lambda: str(compared()),
            lambda: compared().records(),
            lambda: compared().save(folder / "table.csv"),
            lambda: compared().save(folder / "figure.png"),
            repeats=3,
        )
        row(count, *map(ms, times))


def speed():
    logging.getLogger("metabound").setLevel(logging.ERROR)
    for database in DATABASES:
        print(f"\n## The client, with {database}")
        with service(database) as server, tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            client = metabound.Client(server.url, token=TOKEN, spool=folder / "spool")
            for benchmark in (cost_per_run, push_and_report, compare):
                benchmark(client, folder)
