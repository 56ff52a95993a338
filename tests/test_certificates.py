import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from services.statistics import betting
from services.statistics.betting import betting_upper_bound, kl_upper_bound
from tests.support.api import codes, problem
from tests.support.logs import learner_log, load, pair_log, role


def ask(api, name, **query):
    query = {"supersample": 0, "run": 0} | query
    return api.http.get(api.path(name, "/certificate"), params=query)


@pytest.fixture(params=["products", "fraction"])
def method(request, monkeypatch):
    """Runs the method for many tasks on few, too."""
    if request.param == "fraction":
        monkeypatch.setattr(betting, "MOST_FOR_PRODUCTS", 0)


@pytest.mark.parametrize("delta", [0.01, 0.2, 0.7])
@pytest.mark.parametrize("points", [(0, 0.5, 1), (0.1, 0.15, 1), (0, 0.9, 0.95)])
def test_exact_failure_chance_is_at_most_delta(method, points, delta):
    """Every sample of 9 from three values, under a grid of laws on them."""
    counts = np.array([c for c in itertools.product(range(10), repeat=3) if sum(c) == 9])
    bounds = np.array([betting_upper_bound(np.repeat(points, c) * 1.0, delta) for c in counts])
    laws = np.random.default_rng(0).dirichlet([0.5] * 3, 300)
    failures = [stats.multinomial.pmf(counts, 9, p) @ (bounds < p @ points) for p in laws]
    assert delta / 10 < max(failures) <= delta


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.floats(1e-12, 0.999))
def test_never_wider_than_binary_kl(values, delta):
    values = np.array(values)
    usual = kl_upper_bound(values.mean(), len(values), delta)
    assert values.mean() <= betting_upper_bound(values, delta) <= usual + 1e-9


def test_the_best_fraction_on_zero_one_values_is_binary_kl():
    values = 1.0 * (np.arange(5000) < 400)
    root = optimize.brentq(
        lambda mu: 5000 * stats.entropy([0.08, 0.92], [mu, 1 - mu]) - math.log(20), 0.08, 0.5
    )
    assert kl_upper_bound(0.08, 5000, 0.05) == pytest.approx(root)
    assert betting_upper_bound(values, 0.05) == pytest.approx(root)


def test_no_errors_give_the_exact_binomial_bound(method):
    assert betting_upper_bound(np.zeros(30), 0.05) == pytest.approx(1 - 0.05 ** (1 / 30))
    assert betting_upper_bound(np.ones(30), 0.05) == 1


def test_products_match_their_definition():
    values = np.random.default_rng(0).random(7)
    means = [np.mean([np.prod(c) for c in itertools.combinations(1 - values, k)]) for k in range(8)]
    expected = 1 - max((0.3 * means[k]) ** (1 / k) for k in range(1, 8))
    assert betting_upper_bound(values, 0.3) == pytest.approx(expected)


@pytest.mark.parametrize("form", [dict, pair_log])
def test_it_uses_the_runs_unseen_tasks(api, form):
    log = learner_log(tasks=30)
    api.upload("a", form(log))
    found = ask(api, "a", supersample=1, run=3, delta=0.1).json()
    by_task = role(log, 1, 1)[23].mean(axis=1)
    assert found["tasks"] == 30
    assert found["test_risk"] == pytest.approx(by_task.mean())
    assert found["upper_bound"] == pytest.approx(betting_upper_bound(by_task, 0.1))
    assert found["test_risk"] < found["upper_bound"] < found["binary_kl_bound"]


def test_it_warns_of_a_broken_log(shared_api):
    for name in ("control", "accuracy"):
        log = load(f"broken/{name}")
        shared_api.upload(name, log | {"run": np.arange(len(log["losses"]))})
        found = codes(ask(shared_api, name).json())
        assert found == codes(shared_api.analyse(name), "protocol")
        assert bool(found) == (name == "accuracy")


def test_a_range_gives_the_losss_own_units(shared_api):
    log = learner_log(dtype="f8")
    shared_api.upload("unit", log)
    shared_api.upload("scaled", log | {"losses": 2 + 5 * log["losses"]})
    problem(ask(shared_api, "scaled"), 422, "loss_range")
    unit, scaled = ask(shared_api, "unit"), ask(shared_api, "scaled", loss_range=[2, 7])
    assert scaled.json()["upper_bound"] == pytest.approx(2 + 5 * unit.json()["upper_bound"])
    clipped = ask(shared_api, "scaled", loss_range=[2, 3]).json()
    assert clipped["share_clipped"] == pytest.approx(np.mean(role(log, 1, 1)[0] > 0.2))
    assert clipped["upper_bound"] <= 3


@pytest.mark.parametrize(
    ("query", "status", "field"),
    [
        ({"run": 99}, 404, "run"),
        ({"supersample": "x"}, 404, "run"),
        ({"delta": 0}, 422, "delta"),
        ({"delta": "nan"}, 422, "delta"),
        ({"loss_range": [1, 0]}, 422, "loss_range"),
        ({"loss_range": [1]}, 422, "loss_range"),
        ({"step": 5}, 422, "step"),
        ({"detla": 0.1}, 422, "detla"),
    ],
)
def test_bad_queries(shared_api, query, status, field):
    shared_api.upload("plain", learner_log())
    problem(ask(shared_api, "plain", **query), status, field)
