"""The examples: the learners' mathematics, and a small study through a real server."""

import csv
import importlib
import subprocess

import metabound
import numpy as np
import pytest

from tests.support.api import codes
from tests.support.jobs import ROOT, client_environment, python
from tests.support.server import TOKEN

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def test_the_network_gradient_matches_finite_differences(example):
    rng = np.random.default_rng(0)
    x, y = example("environments").gaussian(rng, 2, 7)
    network = example("learners").Network(16, 5, 3)
    weights, direction = rng.normal(0, 0.5, (2, 2, network.size))

    def cross_entropy(own):
        first, second = own[:, : 17 * 5].reshape(2, 17, 5), own[:, 17 * 5 :].reshape(2, 6, 3)
        hidden = np.maximum(x @ first[:, :-1] + first[:, -1:], 0)
        logits = hidden @ second[:, :-1] + second[:, -1:]
        chosen = np.take_along_axis(logits, y[..., None], axis=-1)[..., 0]
        return (np.logaddexp.reduce(logits, axis=-1) - chosen).mean(axis=1)

    rise = cross_entropy(weights + 1e-6 * direction) - cross_entropy(weights - 1e-6 * direction)
    slope = (network.gradient(weights, x, y) * direction).sum(axis=1)
    assert slope == pytest.approx(rise / 2e-6, rel=1e-5)


def test_a_small_study_is_sound(server, tmp_path):
    environment = client_environment(tmp_path, server.url, TOKEN=TOKEN)
    options = "--supersamples", 1, "--runs", 16, "--sizes", 1, "--output", tmp_path
    done = python(EXAMPLES / "study.py", *options, environment=environment)
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert (tmp_path / "gaussian-samples.png").read_bytes().startswith(b"\x89PNG")
    assert list(csv.reader((tmp_path / "digits-tasks.csv").read_text().splitlines()))

    client = metabound.Client(server.url, token=TOKEN, spool=tmp_path / "spool")
    reports = {x["name"]: client.report(x["name"]) for x in client.experiments("study=example")}
    assert len(reports) == 11
    for report in reports.values():
        assert codes(report, "protocol") == []
        assert 0 < report["gap"] <= report["bounds"]["fast_rate"]["value"]
    for data in ("gaussian", "digits"):
        untrained = reports[f"{data}-no-meta-training-16x16"]["risks"]["test"]
        for learner in ("maml", "reptile"):
            assert reports[f"{data}-{learner}-4x16"]["risks"]["test"] < untrained - 0.05
    noisy = "gaussian-noisy-reptile-16x8"
    bound = client.gradient_bound(noisy)
    assert bound["warnings"] == [] and bound["bound"] > reports[noisy]["seen_task_gap"]


def test_the_scripts_that_need_pytorch_or_slurm_at_least_parse():
    assert compile((EXAMPLES / "pytorch_maml.py").read_text(), "pytorch_maml.py", "exec")
    assert subprocess.run(["bash", "-n", EXAMPLES / "array.sbatch"]).returncode == 0
