"""The whole uncached report through HTTP, against one bound from NumPy in memory."""

import itertools
import json
import threading

import numpy as np

from benchmarks.harness import (
    DATABASES,
    Caller,
    medians,
    ms,
    peak_memory,
    restart,
    row,
    seconds,
    service,
    table,
    upload_in_pieces,
)
from tests.support.logs import learner_log, load, pair_log

FRESH = itertools.count(1)


def bincount_ld_sqrt(log):
    """Plug-in conditional ld_sqrt of 0/1 losses, with runs in order of supersample."""
    _, tasks, _, samples, _ = log["losses"].shape
    cells = np.arange(tasks * samples).reshape(tasks, samples) * 6
    ends = np.cumsum(np.bincount(log["supersample"]))
    total = 0
    for start, stop in itertools.pairwise([0, *ends]):
        q = log["losses"][start:stop].view(np.int8)
        s = log["sample_mask"][start:stop, None, :].view(np.int8)
        side = log["task_mask"][start:stop, :, None].view(np.int8) ^ s
        straight, crossed = q[:, :, 1, :, 1] - q[:, :, 0, :, 0], q[:, :, 0, :, 1] - q[:, :, 1, :, 0]
        difference = straight + side * (crossed - straight)
        index = cells + (2 * difference + 2 + s)
        p = np.bincount(index.ravel(), minlength=6 * cells.size).reshape(-1, 3, 2) / len(q)
        product = p.sum(axis=1, keepdims=True) * p.sum(axis=2, keepdims=True)
        ratio = np.divide(p, product, out=np.ones_like(p), where=p > 0)
        information = (p * np.log(ratio)).sum(axis=(1, 2)).clip(0)
        total += np.sqrt(2 * information).mean() * len(q)
    return total / ends[-1]


def uncached(server, name, **options):
    """A new variance_gamma makes a new analysis, with all of its work."""

    def call():
        body = options | {"variance_gamma": 0.9 - next(FRESH) * 1e-9}
        answer = server.call("POST", f"/v1/experiments/{name}/analyses", body)
        assert server.call.status == 201
        return answer

    return call


def speed():
    large, floats = learner_log(0, 4, 100, 200, 100), learner_log(1, 4, 100, 200, 100, "f4")
    wide, many = learner_log(2, 1, 4, 1000, 1000), load("digits_deep_noisy")
    small, entropy = load("omniglot_proto_m64_zero_one"), load("omniglot_fomaml_m16_cross_entropy")
    logs = {"large": large, "floats": floats, "wide": wide, "pairs": pair_log(large)}
    one = logs["one"] = learner_log(3, 1, 400, 200, 100)
    logs["one_floats"] = learner_log(4, 1, 400, 200, 100, "f4")
    cases = [
        ("400 x 200 x 100 in 1 supersample, 0/1", "one", one, {}),
        ("the same, float32", "one_floats", one, {}),
        ("400 x 200 x 100 in 4 supersamples, 0/1", "large", large, {}),
        ("the same, as a pair log", "pairs", large, {}),
        ("the same, float32", "floats", large, {}),
        ("the same, float32, clipped", "floats", large, {"loss_range": [0, 0.7]}),
        ("the same, float32, 4 levels", "floats", large, {"levels": 4}),
        ("4 x 1,000 x 1,000 (pooled)", "wide", wide, {}),
        ("the same, conditional", "wide", wide, {"scope": "conditional"}),
        ("4,000 x 20 x 20, real", "many", many, {}),
        ("120 x 32 x 64, real", "small", small, {}),
        ("120 x 32 x 16, real cross-entropy", "entropy", small, {"loss_range": [0, 4]}),
    ]
    table("Analysis", "runs x tasks x samples", "database", "report", "bincount", "ratio")
    for database in DATABASES:
        with service(database) as server:
            for name, log in logs.items():
                upload_in_pieces(server.api, name, log)
            for name, log in {"many": many, "small": small, "entropy": entropy}.items():
                server.api.upload(name, log)
            plugin = json.loads(uncached(server, "large", estimator="plugin")())
            assert abs(plugin["bounds"]["ld_sqrt"]["value"] - bincount_ld_sqrt(large)) < 1e-7
            for label, name, log, options in cases:
                ours, theirs = medians(
                    uncached(server, name, **options), lambda log=log: bincount_ld_sqrt(log),
                    repeats=15,
                )  # fmt: skip
                row(label, database, ms(ours), ms(theirs), f"{theirs / ours:.2f}")


def scaling():
    table(
        "Ten times the runs", "losses", "runs", "report", "server's peak memory", "slowest /healthz"
    )
    for dtype, label in (("u1", "0/1"), ("f4", "float32")):
        log = learner_log(0, 4, 100, 200, 100, dtype)
        with service() as server:
            rng = np.random.default_rng(0)
            for name, copies in (("400", 1), ("4000", 10)):
                for copy in range(copies):
                    masks = {
                        k: rng.integers(0, 2, log[k].shape) for k in ("task_mask", "sample_mask")
                    }
                    upload_in_pieces(
                        server.api, name, log | masks | {"run": log["run"] + 100 * copy}
                    )
            for name in ("400", "4000"):
                restart(server)  # so that uploads leave nothing in the process
                work = uncached(server, name)
                peak = peak_memory(server.process.pid, work)
                row(
                    label,
                    name,
                    ms(medians(work)[0]),
                    f"{peak:.0f} MB",
                    ms(slowest_health(server, work)),
                )


def slowest_health(server, work):
    thread, call, times = threading.Thread(target=work), Caller(server.port), []
    thread.start()
    while thread.is_alive():
        times.append(seconds(lambda: call("GET", "/healthz")))
    return max(times)
