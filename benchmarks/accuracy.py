"""How close the limits come to the many-run truth, and how often intervals hold it.

python -m benchmarks.accuracy [limits] [settings] [intervals] [certificates]
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import learners
from benchmarks.harness import row, table, upload_in_pieces
from services.information.bounds import BOUNDS
from services.statistics.betting import betting_upper_bound, kl_upper_bound
from tests.conftest import in_process
from tests.support.api import bound_values
from tests.support.known_truth import World
from tests.support.logs import load, pair_log, take

TRUTH_RUNS = 12_000
RUNS = 30
BLOCKS = 24
MORE_RUNS = (30, 60, 120, 240, 480, 960)
JUDGED = ("ld_sqrt", "fast_rate")


class Trial(NamedTuple):
    truth: dict
    reported: dict
    limit: dict

    def error(self, name):
        return self.limit[name]["value"] - self.truth[name]

    def covers(self, name):
        return self.limit[name]["low"] <= self.truth[name] <= self.limit[name]["high"]


def analysed(api, log, with_limit=False, **options):
    upload_in_pieces(api, "trial", log, 2000)
    report = api.analyse("trial", **options)
    limit = api.get(f"/v1/analyses/{report['id']}/convergence")["limit"] if with_limit else None
    api.http.delete(api.path("trial"))
    return bound_values(report), limit


def truth_of(api, name, log, **options):
    values = analysed(api, log, **options)[0]
    return dict.fromkeys(values, 0.0) if name.startswith("ignores") else values


def blocks(log, runs, most):
    """Disjoint ones, each with `runs` of every supersample."""
    each = len(log["run"]) // len(np.unique(log["supersample"]))
    place = np.arange(len(log["run"])) % each
    return [take(log, place // runs == block) for block in range(min(most, each // runs))]


def trials_of(api, truth, logs, **options):
    return [Trial(truth, *analysed(api, log, True, **options)) for log in logs]


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def coverage(trials, name):
    """A block can have a bound that its long log lacks: `interpolating`, if it made no error."""
    covered = [t.covers(name) for t in trials if name in t.limit and name in t.truth]
    return np.mean(covered) if covered else None


def percent(share):
    return "" if share is None else f"{share:.0%}"


def runs_needed(errors, target):
    """The runs from which on the reported bound's error stays within `target`."""
    worst_from = np.maximum.accumulate(errors[::-1])
    if target < worst_from[0]:
        return f"over {MORE_RUNS[-1]}"
    return f"{np.exp(np.interp(np.log(target), np.log(worst_from), np.log(MORE_RUNS[::-1]))):.0f}"


def long_logs():
    for name in ("digits_deep_noisy", "digits_deep_interpolating"):
        log = load(name)
        yield "tuning", name, log | {"run": np.arange(len(log["losses"]))}
    for group, cases in (("tuning", learners.TUNING), ("held out", learners.HELD_OUT)):
        for case in cases:
            yield group, case.name, case.log(TRUTH_RUNS)


def error_row(label, errors):
    """`errors` is [JUDGED, the limit's and then the report's at each of MORE_RUNS]."""
    cells = [
        (f"{own[1]:.4f}", f"{own[0]:.4f}", f"{own[0] / own[1]:.2f}", runs_needed(own[1:], own[0]))
        for own in errors
    ]
    row(label, *cells[0], *cells[1])


def limits(api):
    columns = [c for name in JUDGED for c in (f"`{name}` reported", "limit", "ratio", "runs")]
    table(f"Root-mean-square error from {RUNS} runs", "log", *columns)
    errors, trials = defaultdict(list), defaultdict(list)
    for group, name, log in long_logs():
        truth = truth_of(api, name, log)
        own = trials_of(api, truth, blocks(log, RUNS, BLOCKS))
        reports = [[analysed(api, b)[0] for b in blocks(log, k, BLOCKS)] for k in MORE_RUNS]
        found = [
            [rms([trial.error(bound) for trial in own])]
            + [rms([values[bound] - truth[bound] for values in each]) for each in reports]
            for bound in JUDGED
        ]
        error_row(f"{name} ({group})", np.array(found))
        for key in (group, "all", *["all that learn"] * (truth["ld_sqrt"] > 0)):
            errors[key].append(found)
        trials[group] += own
    for key in ("tuning", "held out", "all", "all that learn"):
        error_row(f"**mean, {key}**", np.mean(errors[key], axis=0))

    table("Coverage of the limits' intervals", "bound", *trials, "mean width")
    for name in (bound.name for bound in BOUNDS):
        found = [t.limit[name] for each in trials.values() for t in each if name in t.limit]
        width = np.mean([limit["high"] - limit["low"] for limit in found])
        row(
            f"`{name}`",
            *(percent(coverage(each, name)) for each in trials.values()),
            f"{width:.3f}",
        )


def joined(logs):
    return {key: np.concatenate([log[key] for log in logs]) for key in logs[0]}


def without_task_mask(log):
    return {key: value for key, value in pair_log(log).items() if key != "task_mask"}


def settings(api):
    """Other kinds of report."""
    found = defaultdict(list)

    def measure(label, case, log, runs=RUNS, count=8, **options):
        truth = truth_of(api, case.name, log, **options)
        found[label] += trials_of(api, truth, blocks(log, runs, count), **options)

    for case in (learners.TUNING[k] for k in (1, 2, 3, 5)):
        log = case.log(TRUTH_RUNS)
        four = joined([case.log(TRUTH_RUNS // 3, seed) for seed in range(1, 5)])
        measure("10 runs", case, log, 10, scope="conditional")
        measure("240 runs", case, log, 240)
        measure("4 supersamples", case, four)
        measure("`plugin` estimator", case, log, estimator="plugin")
        measure("pair log", case, pair_log(log))
        measure("pair log, no task mask", case, without_task_mask(log))
        measure("`unconditional`, 4 supersamples of 8 runs", case, four, 8, scope="unconditional")
        measure("`pooled`, 4 supersamples of 2 runs", case, four, 2, 24, scope="pooled")
    for case in learners.SOFT:
        log = case.log(TRUTH_RUNS)
        for levels in (2, 4):
            measure(f"float losses, {levels} levels", case, log, levels=levels)

    columns = [c for name in JUDGED for c in (f"`{name}` error ratio", "coverage")]
    table("Other kinds of report", "report", "trials", *columns, "worst coverage")
    for label, trials in found.items():
        cells = []
        trials = [trial for trial in trials if trial.limit]
        for name in JUDGED:
            learning = [t for t in trials if t.truth[name] > 0]  # the others flatter the ratio
            ours = rms([t.error(name) for t in learning])
            reported = rms([t.reported[name] - t.truth[name] for t in learning])
            cells += [f"{ours / reported:.2f}", percent(coverage(trials, name))]
        covered = {b.name: coverage(trials, b.name) for b in BOUNDS}
        worst = min((share, name) for name, share in covered.items() if share is not None)
        row(label, len(trials), *cells, f"{worst[0]:.0%} (`{worst[1]}`)")


DESIGNS = [
    ("1 x 8", [8], "conditional"),
    ("1 x 8", [8], "pooled"),
    ("1 x 30", [30], "conditional"),
    ("2 x 30", [30] * 2, "conditional"),
    ("4 x 30", [30] * 4, "conditional"),
    ("100, 16 and 16", [100, 16, 16], "conditional"),
    ("3 x 10 and 20 x 1", [10] * 3 + [1] * 20, "pooled"),
    ("4 x 1", [1] * 4, "pooled"),
    ("16 x 1", [1] * 16, "unconditional"),
    ("40 x 1", [1] * 40, "unconditional"),
]
WORLDS = {"usual": World(), "examples alike": World(alike=True), "rare errors": World(scale=0.02)}


def intervals(api, trials=300):
    table(f"Coverage of the gap's interval, {trials} trials", "runs", "scope", *WORLDS)
    rng = np.random.default_rng(0)
    for label, run_counts, scope in DESIGNS:
        cells = []
        for world in WORLDS.values():
            covered = []
            for _ in range(trials):
                log, truth = world.log(rng, run_counts)
                if found := api.report(log, scope=scope)["intervals"].get("gap"):
                    covered.append(found["low"] <= truth["gap"] <= found["high"])
            cells.append(percent(np.mean(covered)))
        row(label, f"`{scope}`", *cells)


def certificates(_, trials=2000, delta=0.05):
    laws = {
        "0 or 1, mean 0.3": (0.3, lambda rng, n: 1.0 * (rng.random(n) < 0.3)),
        "beta(2, 8)": (0.2, lambda rng, n: rng.beta(2, 8, n)),
        "0.1, or 1 for 5% of tasks": (0.145, lambda rng, n: np.where(rng.random(n) < 0.05, 1, 0.1)),
    }
    columns = "a task's mean loss", "tasks", "failures", "mean width", "binary KL's"
    table(f"Certificates at delta = {delta}, {trials} trials", *columns)
    rng = np.random.default_rng(0)
    for label, (mean, draw) in laws.items():
        for tasks in (32, 200):
            samples = [draw(rng, tasks) for _ in range(trials)]
            ours = np.array([betting_upper_bound(x, delta) for x in samples])
            usual = np.array([kl_upper_bound(x.mean(), tasks, delta) for x in samples])
            widths = (f"{np.mean(x) - np.mean(samples):.3f}" for x in (ours, usual))
            row(label, tasks, f"{np.mean(ours < mean):.1%}", *widths)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (limits, settings, intervals, certificates)}
    with tempfile.TemporaryDirectory() as folder, in_process(Path(folder)) as api:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](api)
