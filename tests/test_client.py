"""The client and its command against a real server."""

import csv
import json
import math
import os
import subprocess
import sys

import metabound
import numpy as np
import pytest
from metabound import delivery

from tests.support import client_fixtures
from tests.support.api import Api, codes, numbers
from tests.support.jobs import ROOT, client_environment, estimation_errors, job, python, train
from tests.support.logs import DATA, learner_log, pair_log
from tests.support.server import TOKEN

own_settings, declare = client_fixtures.own_settings, client_fixtures.declare
live, client = client_fixtures.live, client_fixtures.client


@pytest.fixture
def command(live, tmp_path):
    environment = client_environment(tmp_path, live.url, TOKEN=TOKEN)
    return lambda *words: python("-m", "metabound", *words, environment=environment, cwd=tmp_path)


def test_the_four_risks_are_those_of_the_loop(declare, client):
    experiment = declare(client, tags={"rate": np.float32(0.5)}, config={"a": 1}, seed=3)
    cells = np.arange(120).reshape(10, 12)
    for run in experiment.runs():
        trained = set(run.train(cells).flat)
        for task in run.tasks():
            adapted_on = set(task.adaptation(cells))
            unseen = not adapted_on & trained
            task.record([0.5 * unseen + 0.25 * (x not in adapted_on) for x in cells[task.index]])
    risks = {"train": 0, "seen_task_test": 0.25, "unseen_task_train": 0.5, "test": 0.75}
    assert experiment.report()["risks"] == pytest.approx(risks)
    stored = client.experiment(experiment.name)
    assert (stored["runs"], stored["plan"]) == (6, {"supersamples": 2, "runs": 3})
    assert (stored["tags"], stored["config"]) == ({"rate": 0.5}, {"a": 1, "mask_seed": 3})


def test_losses_and_steps_stay_apart_and_raise_no_protocol_warning(declare, client):
    job("several", client=client)
    client.push()
    experiment = declare()
    runs = [experiment.run(s, r) for s in range(2) for r in range(20)]
    for step in (1, 2):
        errors = np.array([run.train(estimation_errors(run, step / 2)) for run in runs])
        for loss, values in (("absolute", errors), ("zero_one", errors > 0.4)):
            report = client.report("several", loss=loss, step=step)
            assert report["raw_risks"]["train"] == pytest.approx(values.mean())
            assert codes(report, "protocol") == []
    assert client.analysis(report["id"]) == report


def test_finished_runs_are_skipped_and_retracted_ones_made_again(declare, client, live, tmp_path):
    experiment = declare(client)
    assert train(experiment, shard=(0, 2)) == [(0, 0), (0, 2), (1, 1)]
    assert experiment.missing() == client.missing(experiment.name) == [(0, 1), (1, 0), (1, 2)]
    elsewhere = metabound.Client(live.url, token=TOKEN, spool=tmp_path / "another node")
    assert train(declare(elsewhere)) == [(0, 1), (1, 0), (1, 2)]
    client.retract(experiment.name, 0, 2)
    assert train(declare(client, tags={"late": True})) == [(0, 2)]
    assert client.experiment(experiment.name)["tags"] == {"late": True}
    live.http.delete(Api.path(experiment.name))
    assert len(train(experiment)) == 6


def test_runs_are_finished_under_a_loss_name_that_the_server_tidies(declare, client):
    experiment = declare(client, losses="cou\N{COMBINING CIRCUMFLEX ACCENT}t ")
    train(experiment)
    assert experiment.missing() == []


def test_a_run_with_only_some_of_its_losses_is_not_finished(declare, client):
    train(declare(client, losses="a"))
    assert len(declare(client, losses=["a", "b"]).missing()) == 6


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"seed": 1}, "config.mask_seed"),
        ({"config": {"a": 1}}, "config.a"),
        ({"tasks": 2}, "tasks"),
    ],
)
def test_another_learner_under_the_name_stops_before_training(declare, client, changes, field):
    train(declare(client))
    with pytest.raises(metabound.Refused, match=f"{field} is .* another experiment name"):
        next(declare(client, **changes).runs())
    assert len(declare(**changes).missing()) == 6  # nor does the spool take them for the same
    with pytest.raises(metabound.Refused, match=field):
        declare(client, **changes).report()


def test_a_refused_run_is_kept_and_blocks_no_other(declare, client, command, caplog):
    experiment = declare(client)
    for run in experiment.runs():
        run.record(estimation_errors(run) * (np.nan if run.id == (0, 1) else 1))
    assert "0-1.npz" in caplog.text and "must be finite" in caplog.text
    assert experiment.missing() == [(0, 1)]
    ((path, reason),) = experiment.push().refused.items()
    assert np.isnan(np.load(path)["losses"]).all()
    pushed = command("push", "--retry-refused")
    assert pushed.returncode == 1 and str(path) in pushed.stderr and reason in pushed.stderr
    listed = command("missing", experiment.name)
    assert listed.returncode == 1 and "supersample 0, runs 1 (refused in" in listed.stdout
    assert train(experiment) == [(0, 1)]
    assert experiment.push() == metabound.Pushed() and not path.exists()


def test_a_run_that_diverges_late_leaves_nothing_in_the_way_of_another_try(declare, client):
    experiment = declare(client, steps=[1, 2])
    for attempt, last in ((1.0, np.inf), (0.5, 1.0)):
        for run in experiment.runs():
            run.record_gradient(learning_rate=0.1, noise=0.1, trace=attempt, dimension=2)
            run.record(estimation_errors(run) * attempt, step=1)
            run.record(estimation_errors(run) + (last if run.id == (0, 1) else 0), step=2)
        assert experiment.missing() == [(0, 1)] * (last == np.inf)
        assert client.experiment(experiment.name)["runs"] == 6 - (last == np.inf)


def test_a_damaged_file_blocks_no_other(declare, client):
    train(declare())
    (path,) = client.spool.glob("*/waiting/1-1.npz")
    path.write_bytes(path.read_bytes()[:300])
    pushed = client.push()
    assert pushed.sent == 5 and "damaged" in next(iter(pushed.refused.values()))


GRADIENTS = np.array([[1.0, 2.0], [3.0, -2.0]])  # their variances are 2 and 8


@pytest.mark.parametrize(
    ("summary", "term"),  # with (learning_rate / noise)^2 = 4
    [
        ({"trace": 10, "dimension": 2}, 2 * math.log(21)),
        ({"gradient_samples": GRADIENTS}, 2 * math.log(21)),
        ({"gradient": {"b": [[4.0]], "a": 2}, "reference": [1, 1]}, 2 * math.log(21)),
        ({"variances": [2, 8]}, math.log(9 * 33)),
        ({"covariance": [[2, 1], [1, 8]]}, math.log(9 * 33 - 16)),
    ],
)
def test_gradient_summaries_give_the_closed_form(declare, client, monkeypatch, summary, term):
    monkeypatch.setattr(delivery, "BATCH_BYTES", 70)  # so that a run goes in pieces
    experiment = declare(client, supersamples=1, runs=2)
    for run in experiment.runs():
        for _ in range(5):
            run.record_gradient(learning_rate=0.2, noise=0.1, **summary)
        run.record(estimation_errors(run))
    bound = client.gradient_bound(experiment.name)
    assert (bound["runs"], bound["bound"]) == (2, pytest.approx(math.sqrt(5 * term / (4 * 30))))


def test_inner_and_outer_gradients(declare, client):
    experiment = declare(client, supersamples=1, runs=1)
    for run in experiment.runs():
        step = {"learning_rate": 1, "noise": 1}
        for _ in range(2):
            run.record_gradient(update="inner", variances=[1], **step)
        run.record_gradient(update="outer", variances=[3], query_samples=2, inner_steps=2, **step)
        run.record(estimation_errors(run))
    expected = math.sqrt(math.log(2 * 2 * 4) / (4 * 5 * 2))
    assert client.gradient_bound(experiment.name)["bound"] == pytest.approx(expected)


def test_a_single_task_log_goes_in_with_one_call(client, live):
    rng = np.random.default_rng(0)
    masks, losses = rng.integers(0, 2, (40, 9)), rng.random((40, 18))
    trained = 2 * np.arange(9) + masks
    np.put_along_axis(losses, trained, 0.3 * rng.random((40, 9)), axis=1)
    ids = {"supersample": np.arange(40) % 2, "tags": {"data": "mnist"}}
    assert client.upload_single_task("f-cmi", losses, masks, **ids)["added"] == 40
    assert client.upload_single_task("f-cmi", losses, masks, **ids)["unchanged"] == 40
    plain = {
        "train_losses": np.take_along_axis(losses, trained, axis=1)[:, None],
        "test_losses": np.take_along_axis(losses, trained ^ 1, axis=1)[:, None],
        "sample_mask": masks,
        "supersample": ids["supersample"],
        "run": np.arange(40) // 2,
    }
    assert numbers(client.report("f-cmi")) == numbers(Api(live.http).report(plain))
    assert [x["name"] for x in client.experiments("data=mnist")] == ["f-cmi"]
    with pytest.raises(ValueError, match=r"\[runs, 2m\]"):
        client.upload_single_task("f-cmi", losses.T, masks, supersample=0)


def test_a_pair_log_is_compared_on_a_binary_kl_bound_that_it_has(client, live):
    log = learner_log()
    Api(live.http).upload("full", log)
    assert "ecmi_kl" in str(client.compare("full"))
    Api(live.http).upload("pairs", pair_log(log))
    comparison = client.compare("full", "pairs")
    assert str(comparison).count(f"{comparison['rows'][0]['bounds']['pair_kl']['value']:.4f}") >= 2
    assert "ecmi_kl" not in str(comparison)


def test_experiments_with_one_seed_are_compared_in_pairs(declare, client, tmp_path):
    names = ["50% é?#&", "1e3"]
    for name, weight in zip(names, (1, 0.5), strict=True):
        for run in declare(client, name=name, supersamples=4, tags={"weight": weight}).runs():
            run.record(estimation_errors(run, weight))
    comparison = client.compare(*names, x="weight", loss_range=(0, 1), limits="stored")
    assert [difference["paired"] for difference in comparison["differences"]] == [True]
    gaps = {x["tag.weight"]: x["value"] for x in comparison.records() if x["quantity"] == "gap"}
    assert gaps == {1: comparison["rows"][0]["gap"], 0.5: comparison["rows"][1]["gap"]}
    assert all(name in str(comparison) for name in names)

    client.retract(names[0], 0, 0)  # an export is of the analyses that were compared
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml", "tex": b"%"}.items():
        comparison.save(path := tmp_path / f"out.{suffix}")
        assert path.read_bytes().startswith(start)
    comparison.save(path := tmp_path / "out.csv")
    cells = {cell for row in csv.reader(path.read_text("utf-8").splitlines()) for cell in row}
    assert {row["id"] for row in comparison["rows"]} <= cells
    with pytest.raises(ValueError, match="must end in"):
        comparison.save(tmp_path / "out.xlsx")


def test_the_command_from_spool_to_figure(declare, client, command, tmp_path):
    train(declare(name="first", tags={"sweep": "cli"}))
    assert command("push").stdout.startswith("6 sent, 0 waiting, 0 refused")
    assert command("missing", "first").returncode == 0
    report = client.report("first", scope="pooled", loss_range=[0, 2])
    printed = command("report", "first", "--scope", "pooled", "--loss-range", 0, 2).stdout
    lines = {line.split()[0]: line.split()[1:] for line in printed.splitlines() if line}
    assert lines["gap"][0] == f"{report['gap']:.4f}"
    assert lines["fast_rate"][0] == f"{report['bounds']['fast_rate']['value']:.4f}"

    assert "added" in command("upload", "wrong", DATA / "broken/accuracy.npz").stdout
    compared = command(
        "compare", "wrong", "--tag", "sweep=cli", "--limits", "stored", "-o", "a.tex"
    )
    assert "first" in compared.stdout and "Warning (wrong): The gap is" in compared.stdout
    assert "toprule" in (tmp_path / "a.tex").read_text()
    assert json.loads(command("report", "wrong", "--json").stdout) == client.report("wrong")
    failed = command("report", "absent")
    assert failed.returncode == 1 and failed.stderr.startswith("Error: There is no experiment")


def test_records_hold_every_number_of_a_report(client):
    client.upload("records", DATA / "omniglot_proto_m16_zero_one.npz")
    report = client.report("records")
    records = {record["quantity"]: record for record in report.records()}
    assert len(records) == 8 + len(report["bounds"])
    assert records["gap"]["low"] == report["intervals"]["gap"]["low"]
    assert records["ld_sqrt"]["value"] == report["bounds"]["ld_sqrt"]["value"]
    assert records["ld_sqrt"]["low"] is None  # a spread is no confidence interval
    assert client.convergence(report["id"])["limit"].keys() <= report["bounds"].keys()


def test_the_client_imports_neither_the_server_nor_a_framework():
    script = "import sys, metabound.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=os.environ)
    heavy = {b"app", b"services", b"models", b"torch", b"jax", b"pandas", b"scipy"}
    assert b"metabound.run" in loaded.split() and not heavy & set(loaded.split())
