import itertools
import math

import numpy as np
import pytest

from models.common import GAPS
from services.gibbs import multisets
from tests.support.api import bound_values, ok, problem
from tests.support.gibbs import CASE, GAUSSIAN, BruteForce, random_model

FINITE = CASE["model"]


def exactly(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


def finite(api, model, **changes):
    return api.post("/v1/gibbs/finite", **model | changes)


def gaussian(api, **changes):
    return api.post("/v1/gibbs/gaussian", **GAUSSIAN | changes)


def test_worked_finite_case(api):
    found = finite(api, FINITE)
    assert found["risks"] == exactly(CASE["risks"])
    for name, (a, b) in GAPS.items():
        assert found[name] == exactly(CASE["risks"][a] - CASE["risks"][b])
    for name in ("cross", "K_train", "K_unseen"):
        assert found[name.lower()] == exactly(CASE[name])
    for term, parts in CASE["information"].items():
        assert found["information"][term] == exactly(parts | {"symmetrized": sum(parts.values())})
    assert found["super_task_information"] == exactly(CASE["symmetrized_information"])
    assert api.get(f"/v1/predictions/{found['id']}") == found == finite(api, FINITE, gamma=4)
    assert finite(api, FINITE, gamma=5)["id"] != found["id"]
    problem(api.http.get("/v1/predictions/none"), 404, "id")


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    "seed, sizes",
    list(
        enumerate(
            # tasks, samples, and the values of the task, U, W and Z
            [
                (1, 1, 2, 2, 2, 2),
                (2, 2, 3, 3, 2, 3),
                (3, 2, 2, 2, 3, 2),
                (4, 1, 3, 2, 2, 3),
                (5, 1, 2, 3, 2, 2),
                (1, 4, 3, 2, 3, 3),
                (2, 3, 1, 2, 1, 2),
                (2, 2, 2, 1, 3, 1),
                (3, 1, 2, 3, 3, 4),
            ]
        )
    ),
)
def test_random_models_against_the_definitions(shared_api, seed, sizes, zeros):
    """The service takes information from the risks; the reference takes it from the laws."""
    model = random_model(seed, *sizes, zeros=zeros)
    found, reference = finite(shared_api, model), BruteForce(model)
    means, terms = reference.expectations(), reference.information()
    assert {name: (found | found["risks"])[name] for name in means} == exactly(means)
    for term, (mutual, lautum) in terms.items():
        expected = {"mutual": mutual, "lautum": lautum, "symmetrized": mutual + lautum}
        assert found["information"][term] == exactly(expected)
    per_task = terms["W_T; data_T | U, T"].sum() - (means["k_unseen"] - means["k_train"])
    whole = terms["U; data"].sum() + model["tasks"] * per_task
    assert model["gamma"] * found["gap"] == exactly(whole)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("seed, sizes", [(0, (1, 1, 3, 3, 2, 3)), (1, (1, 2)), (2, (2, 1, 2, 3))])
def test_super_task_terms_against_the_definitions(shared_api, seed, sizes, zeros):
    model = random_model(seed + 20, *sizes, zeros=zeros)
    expected = BruteForce(model).super_task_information()
    assert finite(shared_api, model)["super_task_information"] == exactly(expected)


@pytest.mark.parametrize("size, letters", [(1, 1), (3, 1), (1, 4), (3, 4), (4, 4), (6, 3)])
def test_multisets_cover_every_sequence_once(size, letters):
    pieces = list(multisets.counts(size, letters, 7))
    rows = np.vstack([counts.toarray() for counts, _ in pieces])
    orderings = np.exp(np.concatenate([logs for _, logs in pieces]))
    sequences = itertools.product(range(letters), repeat=size)
    tallies = [np.bincount(x, minlength=letters) for x in sequences]
    distinct, times = np.unique(tallies, axis=0, return_counts=True)
    order = np.lexsort(rows.T[::-1])
    assert np.array_equal(rows[order], distinct) and orderings[order] == pytest.approx(times)


def test_extreme_temperatures_reach_their_limits(shared_api):
    """Each task has one data value, and the loss is 1 unless W names it."""
    model = FINITE | {"data_probs": [[1, 0], [0, 1]], "loss": [[[0, 1], [1, 0]]] * 2, "tasks": 3}
    cold = finite(shared_api, model, gamma=1e6)
    assert (cold["risks"]["test"], cold["cross"]) == exactly((0, 2 * 0.4 * 0.6))
    entropy = -0.4 * math.log(0.4) - 0.6 * math.log(0.6)
    assert cold["information"]["U, W; data"]["mutual"] == exactly(3 * entropy)
    hot = finite(shared_api, model, gamma=1e-20)
    assert list(hot["risks"].values()) == exactly([0.55 * 0.6 + 0.45 * 0.4] * 4)
    shifted = finite(shared_api, FINITE, loss=(np.array(FINITE["loss"]) + 1e5).tolist())
    assert shifted["gap"] == exactly(finite(shared_api, FINITE)["gap"])


def test_a_thousand_samples_of_a_fair_coin(shared_api):
    """The learner names the more frequent side, so the gap is E |share of heads - 1/2|."""
    model = {"task_probs": [1], "data_probs": [[0.5, 0.5]], "loss": [[[0, 1], [1, 0]]]}
    model |= {"prior_u": [1], "prior_w_given_u": [[0.5, 0.5]], "tasks": 2, "gamma": 1e7}
    expected = math.comb(1000, 500) / 2**1001
    assert finite(shared_api, model, samples=1000)["gap"] == exactly(expected)


def test_costly_terms_are_left_out_and_large_models_refused(shared_api):
    model = random_model(0, 6, 10, us=8, ws=8)
    quick, thorough = (finite(shared_api, model, effort=x) for x in ("quick", "thorough"))
    [(term, reason)] = quick["left_out"].items()
    assert "thorough" in reason and not thorough["left_out"]
    assert quick["information"][term] == thorough["information"][term] | dict.fromkeys(
        ["mutual", "lautum"]
    )
    assert (
        0 < thorough["information"][term]["mutual"] < quick["information"]["U, W; data"]["mutual"]
    )
    for change, field in [
        ({"tasks": 60}, "tasks"),
        ({"tasks": 10**9}, "tasks"),
        ({"samples": 10**6}, "samples"),
        ({"sweep": {"over": "tasks", "values": [2, 60]}}, "sweep.values"),
        ({"tasks": 12, "sweep": {"over": "gamma", "values": [1] * 200}}, "sweep.values"),
    ]:
        response = shared_api.http.post("/v1/gibbs/finite", json=model | change)
        assert "limit" in problem(response, 413, field)["detail"]


def gaussian_laws(alpha, n=4, gamma=3):
    """For one coordinate of (W, U): the precision, and the map from sample means to the mean."""
    pulls = np.hstack([np.eye(n), -np.ones((n, 1))])  # w_i - u
    fits = np.eye(n, n + 1)
    precision = 2 * gamma / n * (alpha * fits.T @ fits + (1 - alpha) * pulls.T @ pulls)
    return precision, np.linalg.solve(precision, 2 * gamma / n * alpha * fits.T)


@pytest.mark.parametrize("alpha", [0.2, 0.5, 0.9])
def test_gaussian_against_linear_algebra(shared_api, alpha):
    means = np.random.default_rng(0).normal(size=(4, 2))
    found = gaussian(shared_api, alpha=alpha, task_means=means.tolist())
    precision, gain = gaussian_laws(alpha)
    covariance, posterior = np.linalg.inv(precision), found["posterior"]
    assert np.array([*posterior["mean_w"], posterior["mean_u"]]) == exactly(gain @ means)
    for matrix, entries in (
        (covariance, {"variance_w": 0, "covariance_w_w": 1, "covariance_u_w": 4, "variance_u": 24}),
        (precision, {"precision_w": 0, "precision_u_w": 4, "precision_u": 24}),
    ):
        assert [posterior[name] for name in entries] == exactly(matrix.flat[list(entries.values())])

    def channel(signal, noise):  # in two dimensions
        ratio = np.linalg.solve(noise, signal)
        mutual, total = np.linalg.slogdet(np.eye(len(ratio)) + ratio)[1], 2 * np.trace(ratio)
        return exactly({"mutual": mutual, "lautum": total - mutual, "symmetrized": total})

    signal = gain @ gain.T
    assert found["information"] == {
        "U, W; data | tasks": channel(0.2 * signal, covariance),
        "U, W; data": channel(4.2 * signal, covariance),
        "U; data": channel(4.2 * signal[4:, 4:], covariance[4:, 4:]),
        "W_T; data_T | U, T": channel([[0.2 * alpha**2]], [[1 / precision[0, 0]]]),
    }


def test_gaussian_posterior_is_null_where_it_is_improper(shared_api):
    means = [[0, 1], [2, 0], [1, 1], [-1, 2]]
    at_0, at_1 = (gaussian(shared_api, alpha=a, task_means=means)["posterior"] for a in (0, 1))
    assert (at_0["mean_u"], at_0["mean_w"], at_1["mean_u"]) == (None, None, None)
    assert (at_1["mean_w"], at_1["variance_w"], at_1["covariance_w_w"]) == (means, 4 / 6, 0)


def test_distribution_free_bounds_by_hand(shared_api):
    def bounds(**options):
        return shared_api.post("/v1/gibbs/bounds", tasks=10, samples=4, gamma=2, **options)

    unit = {"gibbs_super_task": 0.7, "gibbs_stability": 0.125, "gibbs_seen_task": 0.025}
    assert bound_values(bounds()) == pytest.approx(unit)
    wide = bounds(loss_range=[-1, 2])
    assert bound_values(wide) == pytest.approx({name: 9 * x for name, x in unit.items()})
    unbounded = bounds(sigma=2, lautum_ratio=1)
    assert bound_values(unbounded) == pytest.approx({"gibbs_seen_task": 0.2})
    assert len(unbounded["not_applicable"]) == 2
    assert gaussian(shared_api)["not_applicable"].keys() == unit.keys()
    [point] = bounds(sweep={"over": "gamma", "values": [4]})["curve"]
    assert bound_values(point) == pytest.approx({name: 2 * x for name, x in unit.items()})


@pytest.mark.parametrize("seed", range(12))
def test_distribution_free_bounds_are_above_exact_gaps(shared_api, seed):
    model = random_model(seed, 1 + seed % 4, 1 + seed % 3, zeros=seed % 2)
    model["loss"] = (np.round(model["loss"]) * (1, 5)[seed > 5]).tolist()
    found = finite(shared_api, model, sweep={"over": "gamma", "values": [0.01, 0.3, 3, 30]})
    for point in found["curve"]:
        assert len(point["bounds"]) == 3
        for bound in point["bounds"].values():
            assert bound["value"] >= point[bound["bounds_gap"]] - 1e-15
    term = found["information"]["U, W; data | tasks"]
    if term["mutual"] > 1e-9:
        size = {key: found[key] for key in ("tasks", "samples", "gamma", "loss_range")}
        sharp = shared_api.post(
            "/v1/gibbs/bounds", **size, lautum_ratio=term["lautum"] / term["mutual"]
        )
        assert bound_values(sharp)["gibbs_seen_task"] >= found["seen_task_gap"]


@pytest.mark.parametrize("over", ["tasks", "samples", "gamma"])
@pytest.mark.parametrize("kind, model", [("finite", FINITE), ("gaussian", GAUSSIAN)])
def test_a_sweep_equals_its_points(shared_api, kind, model, over):
    path, values = f"/v1/gibbs/{kind}", [1, 3, 7]
    swept = shared_api.post(path, **model, sweep={"over": over, "values": values})
    assert (swept["sweep"], swept["gap"]) == (over, shared_api.post(path, **model)["gap"])
    for value, point in zip(values, swept["curve"], strict=True):
        alone = shared_api.post(path, **model | {over: value})
        assert point.keys() == {"tasks", "samples", "gamma", "risks", "bounds", *GAPS}
        assert point == {key: alone[key] for key in point}


def test_the_largest_inputs_give_finite_numbers(shared_api):
    extremes = {"tasks": (1, 10**9), "samples": (1, 10**9), "gamma": (1e-30, 1e30)}
    extremes |= {"alpha": (5e-324, 1 - 1e-16), "sample_variance": (5e-324, 1e30)}
    for values in itertools.product(*extremes.values()):
        changes = dict(zip(extremes, values, strict=True))
        found = gaussian(shared_api, **changes, dimension=10**9, task_variance=1e30)
        terms = [x for term in found["information"].values() for x in term.values()]
        assert np.isfinite([*found["risks"].values(), *found["paper"].values(), *terms]).all()


@pytest.mark.parametrize(
    "kind, change, field",
    [
        ("gaussian", {"alpha": 1.1}, "alpha"),
        ("gaussian", {"alpha": 1e-320, "task_means": [[0, 0]] * 4}, "alpha"),
        ("gaussian", {"gamma": 0}, "gamma"),
        ("gaussian", {"gamma": 1e-320}, "gamma"),
        ("gaussian", {"task_variance": 1e308}, "task_variance"),
        ("gaussian", {"tasks": 0}, "tasks"),
        ("gaussian", {"task_means": [[0, 0]]}, "task_means"),
        ("gaussian", {"task_means": []}, "task_means"),
        ("gaussian", {"sweep": {"over": "tasks", "values": [1.5]}}, "sweep.values"),
        ("gaussian", {"sweep": {"over": "alpha", "values": [1]}}, "sweep.over"),
        ("finite", {"task_probs": [0.5, 0.6]}, "task_probs"),
        ("finite", {"task_probs": []}, "task_probs"),
        ("finite", {"prior_u": [1.5, -0.5]}, "prior_u"),
        ("finite", {"data_probs": [[1, 0], [0.2, 0.7]]}, "data_probs"),
        ("finite", {"data_probs": [[1, 0]]}, "data_probs"),
        ("finite", {"data_probs": []}, "data_probs"),
        ("finite", {"prior_w_given_u": [[1], [0.5, 0.5]]}, "prior_w_given_u"),
        ("finite", {"loss": [[[0, 1], [0]], [[0, 1], [0, 1]]]}, "loss"),
        ("finite", {"loss": [[[0, 1e308], [0, 1]]] * 2}, "loss"),
        ("finite", {"gamma": -1}, "gamma"),
        ("finite", {"gamma": 1e20}, "gamma"),
        ("bounds", {"loss_range": [1, 1]}, "loss_range"),
        ("bounds", {"lautum_ratio": -1}, "lautum_ratio"),
    ],
)
def test_bad_input_names_its_field(shared_api, kind, change, field):
    size = {"tasks": 1, "samples": 1, "gamma": 1}
    body = {"gaussian": GAUSSIAN, "finite": FINITE, "bounds": size}[kind]
    problem(shared_api.http.post(f"/v1/gibbs/{kind}", json=body | change), 422, field)


def test_the_documented_examples_work(shared_api):
    sent = 0
    for path, operations in shared_api.get("/openapi.json")["paths"].items():
        if path.startswith(("/v1/gibbs/", "/v1/calculators")):
            content = operations["post"]["requestBody"]["content"]["application/json"]
            for example in content["examples"].values():
                ok(shared_api.http.post(path, json=example["value"]))
                sent += 1
    assert sent >= 5
