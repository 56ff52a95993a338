import io
import math

import numpy as np
import pytest

from tests.support.api import codes, ok, problem
from tests.support.logs import learner_log, npz

SIZE = {"supersample": 0, "run": 0, "tasks": 5, "samples": 4}
BASE = SIZE | {"learning_rate": 0.2, "noise": 0.1}  # a = 4
TRACES = BASE | {"dimension": 3, "trace": [3.0, 1.5, 0.75]}


def send(api, name, log, **query):
    log = log if isinstance(log, bytes) else npz({k: v for k, v in log.items() if v is not None})
    return api.http.post(api.path(name, "/gradients"), content=log, params=query)


def ask(api, name, **query):
    return api.http.get(api.path(name, "/gradients"), params=query)


def bound_of(api, *logs, **query):
    api.http.delete(api.path("one-off"))
    for log in logs:
        ok(send(api, "one-off", log))
    return ok(ask(api, "one-off", **query))


def counts(response):
    return tuple(ok(response).values())


def covariances(seed, *leading, size=3):
    roots = np.random.default_rng(seed).normal(size=(*leading, size, size + 2))
    return roots @ roots.mT


def test_trace_by_hand(api):
    assert counts(api.http.post(api.path("a", "/gradients"), json=TRACES)) == (1, 0, 1)
    result = ok(ask(api, "a"))
    sums = np.cumsum([3 * math.log(5), 3 * math.log(3), 3 * math.log(2)])
    assert [p["step"] for p in result["curve"]] == [0, 1, 2]
    assert [p["information"] for p in result["curve"]] == pytest.approx(sums / 2)
    assert [p["bound"] for p in result["curve"]] == pytest.approx(np.sqrt(sums / (4 * 5 * 4)))
    assert result["bound"] == result["curve"][-1]["bound"]
    assert (result["bounds_gap"], result["vacuous"], codes(result)) == ("seen_task_gap", False, [])
    assert ok(ask(api, "a", loss_range=[1, 4]))["bound"] == pytest.approx(3 * result["bound"])
    problem(ask(api, "a", loss_range=[4, 1]), 422, "loss_range")


def test_each_form_averages_runs_before_the_logarithm(shared_api):
    matrices = covariances(0, 2, 6)
    mean, two = 4 * matrices.mean(axis=0), BASE | {"run": [0, 1], "dimension": 3}
    diagonals = matrices.diagonal(axis1=2, axis2=3)
    forms = {"covariance": matrices, "variances": diagonals, "trace": diagonals.sum(axis=2)}
    found = [2 * bound_of(shared_api, two | {k: v})["information"] for k, v in forms.items()]
    expected = [
        sum(math.log(np.linalg.det(np.eye(3) + x)) for x in mean),
        sum(math.log(1 + v) for x in mean for v in np.diag(x)),
        sum(3 * math.log(1 + np.trace(x) / 3) for x in mean),
    ]
    assert found == pytest.approx(expected)
    assert found == sorted(found)

    for (key, coarse), total in zip(forms.items(), expected, strict=True):
        second = two | {"run": 1, key: coarse[1]}
        mixed = bound_of(shared_api, BASE | {"covariance": matrices[0]}, second)
        assert 2 * mixed["information"] == pytest.approx(total)
        assert mixed["summaries"] == {"joint": key}
        assert codes(mixed) == ["mixed_summaries"] * (key != "covariance")


def test_few_samples_in_many_dimensions_keep_the_true_term(shared_api):
    samples = 3 + np.random.default_rng(0).normal(size=(1, 16, 1000))
    unit = BASE | {"noise": 0.2}
    result = bound_of(shared_api, unit | {"gradient_samples": samples})
    assert 2 * result["information"] == pytest.approx(1000 * math.log(2), rel=0.02)
    estimated = np.cov(samples[0, :, :100].T).astype(np.float32)
    assert codes(bound_of(shared_api, unit | {"covariance": [estimated]})) == [
        "singular_covariance"
    ]


@pytest.mark.parametrize("rate, noise, steps", [(0.3, 0.5, 1), (0.1, 0.3, 20), (0.6, 0.05, 8)])
def test_bound_is_above_the_information_of_linear_gaussian_sgld(shared_api, rate, noise, steps):
    """Full-batch SGLD on |w - mean of the data|^2 / 2. That mean is N(0, spread)."""
    spread = covariances(1) / 10
    gain = 1 - (1 - rate) ** steps
    left = noise**2 * sum((1 - rate) ** (2 * k) for k in range(steps))
    truth = np.linalg.slogdet(np.eye(3) + gain**2 * spread / left)[1] / 2
    schedule = SIZE | {"learning_rate": rate, "noise": noise}

    exact = []  # the covariance of the data's mean given the iterate
    for step in range(steps):
        so_far = noise**2 * sum((1 - rate) ** (2 * k) for k in range(step)) or 1
        learnt = (1 - (1 - rate) ** step) ** 2 / so_far
        exact.append(np.linalg.inv(np.linalg.inv(spread) + learnt * np.eye(3)))
    tightest = bound_of(shared_api, schedule | {"covariance": exact})["information"]
    assert tightest >= truth * (1 - 1e-12)
    assert steps > 1 or tightest == pytest.approx(truth)

    # The manual's two recipes, on runs of the learner itself.
    rng, runs = np.random.default_rng(2), 400

    def means(*shape):
        return rng.multivariate_normal(np.zeros(3), spread, shape)

    data, weights, traces, samples = means(runs), np.zeros((runs, 3)), [], []
    for _ in range(steps):
        gradient = weights - data
        traces.append(np.square(gradient - (weights - means(runs))).sum(axis=1))
        samples.append(weights[:, None] - means(runs, 4))
        weights = weights - rate * gradient + noise * rng.normal(size=weights.shape)
    many = schedule | {"run": np.arange(runs), "dimension": 3}
    for summary in ({"trace": np.stack(traces, 1)}, {"gradient_samples": np.stack(samples, 1)}):
        assert bound_of(shared_api, many | summary)["information"] >= truth


def test_maml_adds_inner_and_outer_terms(api):
    inner = BASE | {"update": "inner", "dimension": 2, "trace": [1, 2, 3, 4]}
    outer = BASE | {"update": "outer", "dimension": 1, "trace": [5, 6]}
    problem(send(api, "a", outer), 422, "query_samples")
    problem(send(api, "a", outer, query_samples=5), 422, "query_samples")
    ok(send(api, "a", inner))
    problem(ask(api, "a"), 422, "update")
    assert counts(send(api, "a", outer, query_samples=3, inner_steps=2)) == (1, 0, 1)
    result = ok(ask(api, "a"))
    sums = np.cumsum([2 * math.log(3 * 5) + math.log(21), 2 * math.log(7 * 9) + math.log(25)])
    assert [p["bound"] for p in result["curve"]] == pytest.approx(np.sqrt(sums / (4 * 5 * 3)))
    assert (result["learner"], result["bounds_gap"]) == ("split", "seen_task_query_gap")

    problem(send(api, "a", TRACES), 409, "update")
    problem(send(api, "a", outer, query_samples=2, inner_steps=2), 409, "query_samples")
    ok(send(api, "a", inner | {"step": 4, "trace": [1, 1], "noise": [0.1, 0]}))
    problem(ask(api, "a"), 422, "step")  # inner steps that no outer step accounts for
    ok(send(api, "a", outer | {"step": 2, "trace": [1]}, query_samples=3, inner_steps=2))
    ended = ok(ask(api, "a"))
    assert "inner step 5" in ended["not_applicable"] and ended["curve"] == result["curve"]


def test_zero_noise_has_no_bound(shared_api):
    result = bound_of(shared_api, TRACES | {"noise": [0.1, 0, 0.1]})
    assert (result["bound"], result["information"], len(result["curve"])) == (None, None, 1)
    assert "No bound exists" in result["not_applicable"]
    assert bound_of(shared_api, TRACES | {"noise": 0})["curve"] == []
    resting = TRACES | {"noise": [0.1, 0, 0.1], "learning_rate": [0.2, 0, 0.2]}
    assert bound_of(shared_api, resting)["information"] == pytest.approx(1.5 * math.log(10))


def test_suspect_logs_are_flagged(shared_api):
    assert codes(bound_of(shared_api, TRACES | {"trace": [0, 0]})) == ["zero_covariance"]
    one = TRACES | {"trace": [3]}
    result = bound_of(shared_api, one, one | {"run": 1, "noise": 0.2})
    assert codes(result) == ["schedules_differ"]
    assert result["information"] == pytest.approx(1.5 * math.log(1 + (4 + 1) / 2))


def test_missing_steps_never_shorten_the_sum(api):
    problem(send(api, "a", TRACES | {"step": [0, 10, 20]}), 422, "step")
    ok(send(api, "a", TRACES | {"step": 1}))
    assert "lacks step 0" in problem(ask(api, "a"), 422, "step")["detail"]
    ok(send(api, "a", TRACES | {"trace": [6]}))
    whole = ok(ask(api, "a"))
    assert whole["information"] == pytest.approx(1.5 * math.log(9 * 5 * 3 * 2))

    ok(send(api, "a", TRACES | {"run": 1, "trace": [1, 1]}))
    ok(send(api, "a", TRACES | {"run": 1, "trace": [1], "step": 3}))
    assert "4: 1, 2: 1" in problem(ask(api, "a"), 422, "step")["detail"]
    assert ok(ask(api, "a", step=3)) == whole | {"runs_left_out": 1}
    assert ok(ask(api, "a", step=1))["runs"] == 2
    problem(ask(api, "a", step=4), 422, "step")


def test_identity_rules(api):
    assert counts(send(api, "a", TRACES)) == (1, 0, 1)
    assert counts(send(api, "a", TRACES | {"trace": np.float32(TRACES["trace"])})) == (0, 1, 1)
    grown = TRACES | {"run": ["0", "1"], "trace": [[3, 1.5, 0.75, 1], [1, 1, 1, 1]]}
    assert counts(send(api, "a", grown)) == (2, 0, 2)
    before = ok(ask(api, "a"))
    changed = TRACES | {"run": [2, 0], "trace": [[1, 1], [3, 1.6]]}
    assert "step 1" in problem(send(api, "a", changed), 409, "run")["detail"]
    problem(send(api, "a", TRACES | {"noise": 0.3}), 409, "run")
    problem(send(api, "a", BASE | {"variances": [[1, 1, 1]]}), 409, "run")
    problem(send(api, "a", TRACES | {"run": 5, "dimension": 4}), 409, "dimension")
    problem(send(api, "a", TRACES | {"run": 5, "tasks": 6}), 409, "tasks")
    assert ok(ask(api, "a")) == before


@pytest.mark.parametrize("gradients_first", [True, False])
def test_losses_and_gradients_share_an_experiment(api, gradients_first):
    losses = learner_log() | {"config": '{"learner": "sgld"}'}
    runs, tasks, _, samples, _ = losses["losses"].shape
    first = {"supersample": str(losses["supersample"][0]), "run": str(losses["run"][0])}
    gradients = TRACES | first | {"tasks": None, "samples": None}
    if gradients_first:
        problem(send(api, "a", gradients), 422, "tasks")
        ok(send(api, "a", gradients, tasks=tasks, samples=samples))
        problem(api.ask("a"), 422, "name")
    assert api.upload("a", losses)["runs"] == runs
    ok(send(api, "a", gradients))
    ok(send(api, "a", gradients | {"run": "alone"}))
    problem(send(api, "a", gradients | {"config": '{"learner": "x"}'}), 409, "config.learner")
    assert (api.analyse("a")["runs"], ok(ask(api, "a"))["runs"]) == (runs, 2)

    def retract(path, **which):
        status = api.http.delete(api.path("a", path), params=first | which).status_code
        left = api.get(api.path("a", "/gradients/runs"))["total"]
        return status, api.get(api.path("a"))["runs"], left

    assert retract("/runs", run="alone") == (204, runs, 1)
    assert retract("/gradients") == (204, runs, 0)
    assert retract("/gradients") == (404, runs, 0)
    ok(send(api, "a", gradients))
    assert retract("/runs") == (204, runs - 1, 0)
    problem(ask(api, "a"), 422, "name")


def test_export_uploads_again(api):
    matrices = covariances(3, 2, 70, size=64)  # several blocks a run
    ok(send(api, "a", BASE | {"run": ["x", "y"], "covariance": matrices, "config": '{"k": 1}'}))
    ok(send(api, "a", BASE | {"run": "x", "covariance": matrices[0, :2], "step": 90}))
    ok(send(api, "a", TRACES | {"dimension": 64}))
    path = api.path("a", "/gradients/export")
    problem(api.http.get(path), 422, "summary")
    for summary, runs in (("covariance", 2), ("trace", 1)):
        file = api.http.get(path, params={"summary": summary}).content
        assert counts(send(api, "a", file))[:2] == (0, runs)
        assert counts(send(api, "b", file))[:2] == (runs, 0)
    assert ok(ask(api, "b", step=69)) == ok(ask(api, "a", step=69)) | {"experiment": "b"}
    listing = api.get(api.path("b", "/gradients/runs"))["items"]
    assert [(x["steps"], x["last_step"]) for x in listing] == [(72, 91), (70, 69), (3, 2)]
    assert api.get(api.path("b"))["config"] == {"k": 1}
    second = api.http.get(path, params={"summary": "covariance", "offset": 1}).content
    assert np.array_equal(np.load(io.BytesIO(second))["covariance"], matrices[1])


def test_long_curves_are_thinned_but_sum_every_step(api):
    traces = np.random.default_rng(4).random(100_000)
    for start, stop in ((60_000, 100_000), (0, 10), (5, 70_000)):
        ok(send(api, "a", TRACES | {"trace": traces[start:stop], "step": start}))
    curve = ok(ask(api, "a", points=7))["curve"]
    steps = [point["step"] for point in curve]
    assert (len(steps), steps[0], steps[-1]) == (7, 0, 99_999)
    expected = np.cumsum(1.5 * np.log(1 + 4 * traces / 3))[steps]
    assert [point["information"] for point in curve] == pytest.approx(expected)
    assert ok(ask(api, "a", points=1))["curve"] == curve[-1:]


@pytest.mark.parametrize(
    "change, field",
    [
        ({"trace": None}, "trace"),
        ({"trace": []}, "trace"),
        ({"trace": 1}, "trace"),
        ({"trace": [1, -1]}, "trace"),
        ({"trace": [1, np.nan]}, "trace"),
        ({"variances": [[1]]}, "variances"),
        ({"dimension": None}, "dimension"),
        ({"dimension": 0}, "dimension"),
        ({"trace": None, "variances": [[1, 1]]}, "dimension"),
        ({"trace": None, "gradient_samples": np.ones((2, 1, 3))}, "gradient_samples"),
        ({"trace": None, "covariance": np.ones((1, 2, 3))}, "covariance"),
        ({"trace": None, "covariance": [np.tri(3)]}, "covariance"),
        ({"trace": None, "covariance": [np.diag([1e9, 1, -1e-9])]}, "covariance"),
        ({"trace": None, "covariance": [[[1e12, 0, 0], [0, 1, 2], [0, 2, 1]]]}, "covariance"),
        ({"trace": None, "covariance": [[[1e99, 1e99, 0], [1e99, 0, 0], [0, 0, 1]]]}, "covariance"),
        ({"noise": None}, "noise"),
        ({"noise": -1}, "noise"),
        ({"noise": 1e-200}, "noise"),
        ({"learning_rate": [1, 1]}, "learning_rate"),
        ({"learning_rate": np.inf}, "learning_rate"),
        ({"step": 0.5}, "step"),
        ({"step": [2, 1, 0]}, "step"),
        ({"lengths": [1, 1]}, "lengths"),
        ({"run": None}, "run"),
        ({"supersample": None}, "supersample"),
        ({"update": "both"}, "update"),
        ({"query_samples": 2}, "query_samples"),
        ({"traces": [1]}, "traces"),
    ],
)
def test_bad_input_names_its_field_and_stores_nothing(shared_api, change, field):
    problem(send(shared_api, "bad", TRACES | change), 422, field)
    problem(shared_api.http.get(shared_api.path("bad")), 404)
