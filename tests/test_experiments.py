"""Experiments, their runs, and the life of a stored analysis."""

import numpy as np
import pytest

from services.analysis import tally
from tests.support.api import codes, numbers, problem
from tests.support.logs import learner_log, role, take

LOG = learner_log()


def names(api, **query):
    return [item["name"] for item in api.get("/v1/experiments", **query)["items"]]


def test_tags_filter_and_pages(api):
    tagged = {"a": {"lr": 0.1, "model": "maml"}, "50%_&": {"lr": "0.1", "=1+1": True}, "任务": {}}
    for name, tags in tagged.items():
        api.upload(name, take(LOG, 0))
        assert api.patch(name, tags=tags)["tags"] == tags
    assert names(api) == ["任务", "50%_&", "a"]
    assert names(api, limit=1, offset=1) == names(api, search="%") == ["50%_&"]
    assert names(api, tag="lr=0.1") == names(api, tag="lr") == ["50%_&", "a"]
    assert names(api, tag=["lr:0.1", "model=maml"]) == ["a"]
    assert names(api, tag="=1+1=true") == ["50%_&"]
    assert api.get("/v1/experiments", tag="lr", limit=1)["total"] == 2
    assert api.patch("a", tags={"lr": None, "n": 3})["tags"] == {"model": "maml", "n": 3}
    problem(api.http.patch("/v1/experiments/a", content='{"tags": {"x": NaN}}'), 422)


def test_runs_are_listed_with_their_risks(api):
    api.upload("a", LOG)
    api.upload("a", LOG, step=5)
    page = api.get("/v1/experiments/a/runs", limit=2, offset=21)
    assert page["total"] == 40
    assert [(run["supersample"], run["run"]) for run in page["items"]] == [("1", "1"), ("1", "2")]
    first, second = page["items"][0]["losses"]
    assert (first["step"], second["step"]) == (0, 5)
    assert first["raw_risks"]["seen_task_test"] == pytest.approx(role(LOG, 0, 1)[21].mean())
    assert api.get("/v1/experiments/a/runs", offset=99)["items"] == []


def test_an_analysis_is_reused_and_kept(api):
    api.upload("a", take(LOG, slice(30)))
    first, again = api.ask("a"), api.http.post("/v1/experiments/a/analyses")
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() == again.json() == api.analyse("a", loss="loss", step=0, levels=2)
    assert api.ask("a", estimator="plugin").status_code == 201
    api.upload("a", LOG)
    assert api.analyse("a")["runs"] == 40
    assert api.get(f"/v1/analyses/{first.json()['id']}") == first.json()
    assert api.get("/v1/experiments/a/analyses")["total"] == 3


def test_a_report_outlives_a_retraction_and_says_so(api):
    api.upload("a", LOG)
    before = api.analyse("a")
    which = {"supersample": 1, "run": 7}
    assert api.http.delete("/v1/experiments/a/runs", params=which).status_code == 204
    problem(api.http.delete("/v1/experiments/a/runs", params=which), 404)
    kept = api.get(f"/v1/analyses/{before['id']}")
    assert (kept["retracted_runs"], codes(kept)) == (1, ["retracted_runs"])
    assert kept["bounds"] == before["bounds"]
    assert numbers(api.analyse("a")) == numbers(api.report(take(LOG, np.arange(40) != 27)))
    assert api.upload("a", LOG)["added"] == 1
    assert api.analyse("a") == before


def test_a_retraction_leaves_nothing_of_the_run(api):
    for step in (1, 2):
        api.upload("a", learner_log(0, 1, 3, 182, 182), step=step)  # two parts
    api.http.delete("/v1/experiments/a/runs", params={"supersample": 0, "run": 1})
    with api.state.database.read() as connection:
        for table, rows in {"runs": 2, "losses": 4, "loss_parts": 8}.items():
            assert connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar() == rows


@pytest.mark.parametrize(
    ("reader", "dtype", "tasks"),
    [("read_joined_bits", "u1", 8), ("read_parts", "f4", 8), ("read_parts", "f4", 1000)],
)
def test_an_analysis_that_races_a_retraction_starts_again(api, monkeypatch, reader, dtype, tasks):
    log = learner_log(tasks=tasks, dtype=dtype)
    api.upload("a", log)
    read = getattr(tally, reader)

    def retract_then_read(*arguments):
        api.http.delete("/v1/experiments/a/runs", params={"supersample": 0, "run": 0})
        return read(*arguments)

    monkeypatch.setattr(tally, reader, retract_then_read)
    assert numbers(api.analyse("a")) == numbers(api.report(take(log, slice(1, None))))


def test_deleting_an_experiment_deletes_all_that_it_holds(api):
    report = api.report(LOG)
    assert api.http.delete(api.path(report["experiment"])).status_code == 204
    problem(api.http.get(f"/v1/analyses/{report['id']}"), 404)
    with api.state.database.read() as connection:
        for table in ("runs", "losses", "loss_parts"):
            assert connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar() == 0


def test_choosing_the_loss_and_the_step(api):
    api.upload("a", LOG, step=10)
    api.upload("a", take(LOG, slice(25)), step=20)
    assert "20: 25, 10: 40" in problem(api.ask("a"), 422, "step")["detail"]
    partial = api.analyse("a", step=20, scope="pooled")
    assert partial["runs"] == 25
    assert "runs_without_series" in codes(partial)
    problem(api.ask("a", step=15), 422, "step")
    api.upload("a", LOG, step=20)
    assert api.analyse("a")["step"] == 20
    api.upload("a", LOG, loss="hinge")
    assert "hinge" in problem(api.ask("a"), 422, "loss")["fix"]
    assert api.analyse("a", loss="hinge")["step"] == 0


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ('{"scoep": "pooled"}', "scoep"),
        ('{"scope": "all"}', "scope"),
        ('{"levels": 17}', "levels"),
        ('{"loss_range": [1, 1]}', "loss_range"),
        ('{"loss_range": [0, NaN]}', "loss_range"),
        ('{"variance_gamma": 1}', "variance_gamma"),
        ('{"loss": "\\ud800"}', "loss"),
        ("{", "body"),
    ],
)
def test_bad_options_are_named(shared_api, body, field):
    form = {"content-type": "application/x-www-form-urlencoded"}  # what curl -d sends
    refused = shared_api.http.post("/v1/experiments/a/analyses", content=body, headers=form)
    assert problem(refused, 422)["field"].startswith(field)


def test_options_in_the_query_are_not_ignored(shared_api):
    problem(shared_api.http.post("/v1/experiments/a/analyses?scope=pooled"), 422, "scope")
