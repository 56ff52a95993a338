"""Gibbs models, simulation and gradient logs, through HTTP."""

from itertools import count

import numpy as np

from benchmarks.harness import DATABASES, medians, ms, row, service, table
from tests.support.gibbs import GAUSSIAN, random_model
from tests.support.logs import npz

NEW = count(1)  # stored results are never timed


def predictions(server):
    table(
        f"Predictions ({server.database})",
        "model",
        "tasks",
        "samples",
        "effort",
        "terms left out",
        "time",
    )
    wide = {"us": 8, "ws": 8}
    for kind, model in [
        ("gaussian", GAUSSIAN),
        ("finite", random_model(0, 2, 2)),
        ("finite", random_model(0, 8, 10, **wide)),
        ("finite", random_model(0, 8, 10, **wide) | {"effort": "thorough"}),
        ("finite", random_model(0, 13, 10, **wide)),
    ]:

        def predict(kind=kind, model=model):
            body = model | {"gamma": 4 + next(NEW) / 1000}
            return server.api.post(f"/v1/gibbs/{kind}", **body)

        label = f"finite, U and W of {len(model['prior_u'])}" if kind == "finite" else kind
        sizes = model["tasks"], model["samples"], model.get("effort", "quick")
        row(label, *sizes, len(predict()["left_out"]), ms(medians(predict, repeats=3)[0]))


def simulations(server):
    table(
        f"Simulation of 50 tasks x 20 samples, stored ({server.database})", "model", "runs", "time"
    )
    models = {
        "gaussian": GAUSSIAN | {"tasks": 50, "samples": 20},
        "finite": random_model(0, 50, 20, us=8, ws=8),
    }
    for kind, model in models.items():
        for supersamples in (2, 20):
            body = {kind: model, "supersamples": supersamples, "runs": 50}

            def simulate(body=body):
                server.call("POST", "/v1/gibbs/simulations", body | {"experiment": f"s{next(NEW)}"})

            row(kind, 50 * supersamples, ms(medians(simulate, repeats=3)[0]))


def gradients(server):
    table(f"Gradient logs ({server.database})", "summary", "runs", "steps", "upload", "bound")
    rng = np.random.default_rng(0)
    for key, runs, shape in [("trace", 1, ()), ("trace", 10, ()), ("variances", 1, (32,))]:
        for steps in (1000, 10_000, 100_000):
            log = {"supersample": 0, "run": np.arange(runs), "tasks": 50, "samples": 20}
            log |= {"dimension": 32, "learning_rate": 0.01, "noise": 0.1}
            body = npz(log | {key: rng.random((runs, steps, *shape), np.float32)})
            paths = []

            def upload(body=body, paths=paths):
                paths.append(f"/v1/experiments/g{next(NEW)}/gradients")
                server.call("POST", paths[-1], body)

            times = medians(upload, lambda paths=paths: server.call("GET", paths[-1]), repeats=3)
            row(key + " of 32" * len(shape), runs, f"{steps:,}", *map(ms, times))


def speed():
    for database in DATABASES:
        with service(database) as server:
            for benchmark in (predictions, simulations, gradients):
                benchmark(server)
