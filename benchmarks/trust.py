"""The first call for an analysis's convergence, its information map, and a certificate."""

import json

from benchmarks.analysis import uncached
from benchmarks.harness import (
    DATABASES,
    medians,
    ms,
    peak_memory,
    row,
    seconds,
    service,
    table,
    upload_in_pieces,
)
from tests.support.logs import learner_log, load

ENTROPY, UNBOUNDED = "omniglot_fomaml_m16_cross_entropy", {"loss_range": [0, 4]}
CASES = [
    ("30 x 20 x 20, real", lambda: load("digits_deep_noisy", slice(30)), {}),
    ("120 x 32 x 64, real", lambda: load("omniglot_proto_m64_zero_one"), {}),
    ("120 x 32 x 16, real cross-entropy", lambda: load(ENTROPY), UNBOUNDED),
    ("the same, 4 levels", lambda: load(ENTROPY), UNBOUNDED | {"levels": 4}),
    ("4,000 x 20 x 20, real", lambda: load("digits_deep_noisy"), {}),
    ("400 x 200 x 100 in 4 supersamples, 0/1", lambda: learner_log(0, 4, 100, 200, 100), {}),
    ("the same, float32", lambda: learner_log(1, 4, 100, 200, 100, "f4"), {}),
    ("16 x 2,000 x 2,000", lambda: learner_log(2, 1, 16, 2000, 2000), {}),
    ("100,000 x 20 x 12", lambda: learner_log(3, 1, 100_000, 20, 12), {}),
]


def speed():
    columns = "report", "convergence", "stored", "information", "certificate", "peak memory"
    table("Trust", "runs x tasks x samples", "database", *columns)
    for database in DATABASES:
        with service(database) as server:
            warm = server.api.report(learner_log())["id"]
            server.call("GET", f"/v1/analyses/{warm}/convergence")
            for label, make, options in CASES:
                row(label, database, *measure(server, make(), options))
                server.http.delete(server.api.path("log"))


def measure(server, log, options):
    log.setdefault("run", list(range(len(log["losses"]))))
    upload_in_pieces(server.api, "log", log, max(2**25 // log["losses"][0].nbytes // 8, 1))
    analyse = uncached(server, "log", **options)

    def call(analysis, what):
        return lambda: server.call("GET", f"/v1/analyses/{analysis}/{what}")

    ids = [json.loads(analyse())["id"] for _ in range(4)]
    first = sorted(seconds(call(analysis, "convergence")) for analysis in ids[1:])[1]
    peak = peak_memory(server.process.pid, call(ids[0], "convergence"))
    ends = "".join(f"&loss_range={end}" for end in options.get("loss_range", []))
    certificate = f"/v1/experiments/log/certificate?supersample=0&run=0{ends}"
    report, *rest = medians(
        analyse,
        call(ids[0], "convergence"),
        call(ids[0], "information"),
        lambda: server.call("GET", certificate),
        repeats=3,
    )
    return *map(ms, (report, first, *rest)), f"{peak:.0f} MB"
