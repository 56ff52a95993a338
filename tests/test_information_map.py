import numpy as np
import pytest
from scipy import stats

from services.analysis import information_map, tally
from tests.support.api import problem
from tests.support.logs import learner_log, pair_log, role


def path(report):
    return f"/v1/analyses/{report['id']}/information"


def plugin_information(log, runs):
    """I(D; s) of each cell, from its contingency table."""
    s = log["sample_mask"][runs].astype(int)
    difference = (role(log, 1, 1).astype(int) - role(log, 0, 0))[runs] * (1 - 2 * s[:, None])
    found = np.zeros(difference.shape[1:])
    for i, j in np.ndindex(found.shape):
        table = stats.contingency.crosstab(difference[:, i, j], s[:, j]).count
        found[i, j] = stats.entropy(table.ravel(), np.outer(table.sum(1), table.sum(0)).ravel())
    return found


def test_each_supersample_has_its_own_cells(api):
    log = learner_log()
    report = api.report(log, estimator="plugin")
    for supersample, runs in ((None, slice(20)), ("1", slice(20, 40))):
        found = api.get(path(report), **{"supersample": supersample} if supersample else {})
        expected = plugin_information(log, runs)
        assert (found["supersample"], found["runs"]) == (supersample or "0", 20)
        np.testing.assert_allclose(found["cells"], expected, atol=1e-10)
        np.testing.assert_allclose(found["per_task"], expected.mean(axis=1), atol=1e-10)
        np.testing.assert_allclose(found["per_sample"], expected.mean(axis=0), atol=1e-10)
        top = [leak["information"] for leak in found["top"]]
        np.testing.assert_allclose(top, np.sort(expected, axis=None)[:-11:-1])


@pytest.mark.parametrize(("dtype", "levels"), [("u1", 2), ("f4", 2), ("f4", 3)])
@pytest.mark.parametrize(("tasks", "samples"), [(3, 5), (7, 9)])
def test_cells_keep_their_places_when_runs_are_counted_in_several_jobs(
    shared_api, monkeypatch, tasks, samples, dtype, levels
):
    log = learner_log(0, 1, 20, tasks, samples, dtype)
    expected = shared_api.get(path(shared_api.report(log, levels=levels)))["cells"]
    monkeypatch.setattr(tally, "SMALL_JOB", 1)
    found = shared_api.get(path(shared_api.report(log, levels=levels)))["cells"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("term", ["difference", "pair", "sides", "quad"])
def test_the_mean_is_the_reports(shared_api, term):
    options = {"scope": "unconditional", "levels": 3, "loss_range": [0, 0.5]}
    report = shared_api.report(learner_log(dtype="f4"), **options)
    found = shared_api.get(path(report), term=term)
    assert found["supersample"] is None
    assert found["mean"] == pytest.approx(report["information"][found["term"]])


def test_a_memorised_cell_comes_first_in_a_log_of_several_parts(shared_api):
    log = learner_log(supersamples=1, tasks=150, samples=120)
    log["losses"][:] = 0
    log["losses"][:, 140, :, 7] = (log["sample_mask"][:, 7, None] != [0, 1])[:, None]
    found = shared_api.get(path(shared_api.report(log)))
    leak = {"task": 140, "sample": 7, "information": np.log(2), "train": 0, "test": 1}
    assert found["top"] == [pytest.approx(leak)]


def test_a_large_array_comes_in_pages(shared_api, monkeypatch):
    report = shared_api.report(learner_log())
    whole = shared_api.get(path(report))
    monkeypatch.setattr(information_map, "MOST_CELLS", 32)
    first = shared_api.get(path(report))
    second = shared_api.get(path(report), first_task=first["next_task"])
    assert first["cells"] + second["cells"] == whole["cells"]
    assert (second["next_task"], second["per_task"]) == (None, whole["per_task"])


@pytest.mark.parametrize(
    ("log", "options", "query", "field"),
    [
        (learner_log(), {"scope": "pooled"}, {}, "id"),
        (learner_log() | {"losses": learner_log()["losses"] * 3}, {}, {}, "id"),
        (pair_log(learner_log()), {}, {"term": "quad"}, "term"),
        (learner_log(), {}, {"supersample": "9"}, "supersample"),
        (learner_log(), {"scope": "unconditional"}, {"supersample": "0"}, "supersample"),
        (learner_log(), {}, {"first_task": 6}, "first_task"),
    ],
)
def test_refusals(shared_api, log, options, query, field):
    report = shared_api.report(log, **options)
    problem(shared_api.http.get(path(report), params=query), 422, field)
