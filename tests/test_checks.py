"""Protocol checks: each mistake gets its warning, and correct logs get none."""

import numpy as np
import pytest

from tests.support.api import codes
from tests.support.logs import DATA, learner_log, load, pair_log, take

MISTAKES = {
    "control": [],
    "same_mask_seed": ["repeated_masks"],
    "retries_twice": ["repeated_masks"],
    "key_reuse": ["dependent_masks"],
    "train_test_order": ["sides_in_train_test_order"],
    "accuracy": ["negative_gap"],
    "task_mask_inverted": ["task_mask_inverted"],
    "rows_off_by_one": ["masks_have_no_effect"],
    "heldout_adapts_on_test": ["unseen_task_adapted_on_test"],
    "heldout_not_adapted": ["unseen_task_not_adapted"],
    "warm_start": ["trend_over_runs"],
    "redrawn_data": ["redrawn_data"],
}


@pytest.mark.parametrize("name", MISTAKES)
def test_each_mistake_gets_its_warning_and_no_other(shared_api, name):
    assert codes(shared_api.report(load(f"broken/{name}")), "protocol") == MISTAKES[name]


@pytest.mark.parametrize("name", ["control", "accuracy", "train_test_order", "redrawn_data"])
def test_pair_logs_are_checked_too(shared_api, name):
    log = pair_log(load(f"broken/{name}"))
    assert codes(shared_api.report(log), "protocol") == MISTAKES[name]


@pytest.mark.parametrize("name", sorted(path.stem for path in DATA.glob("*.npz")))
def test_real_correct_logs_get_no_warning(shared_api, name):
    assert codes(shared_api.report(load(name)), "protocol") == []


@pytest.mark.parametrize("name", ["control", "accuracy", "heldout_adapts_on_test"])
def test_a_gross_mistake_shows_in_a_first_trial_of_six_runs(shared_api, name):
    assert codes(shared_api.report(load(f"broken/{name}", slice(6))), "protocol") == MISTAKES[name]


def test_a_bound_from_repeated_masks_never_looks_tight(shared_api):
    log = load("broken/same_mask_seed")
    assert shared_api.report(log)["bounds"]["ld_sqrt"]["vacuous"]
    plugin = shared_api.report(log, estimator="plugin")
    assert plugin["bounds"] == {}
    assert "masks repeat" in plugin["not_applicable"]["ld_sqrt"]
    assert shared_api.report(take(log, slice(30)))["intervals"] == {}


@pytest.mark.parametrize("kind", ["leaning", "stuck", "halves"])
def test_biased_masks(shared_api, kind):
    rng, log = np.random.default_rng(0), learner_log(samples=40)
    log["sample_mask"] = {
        "leaning": rng.random((40, 40)) < 0.6,
        "stuck": log["sample_mask"] * (np.arange(40) != 5),
        "halves": rng.permuted(np.tile([0, 1], (40, 20)), axis=1),
    }[kind]
    assert "biased_masks" in codes(shared_api.report(log))


def test_planned_runs_that_are_missing(shared_api):
    log = learner_log()
    shared_api.upload("planned", take(log, np.arange(40) != 23))
    shared_api.patch("planned", plan={"supersamples": 2, "runs": 20})
    (warning,) = shared_api.analyse("planned")["warnings"]
    assert warning["code"] == "planned_runs_missing"
    assert "1/3" in warning["message"]
    shared_api.upload("planned", log)
    assert shared_api.analyse("planned")["warnings"] == []


def prototype_log(rng):
    """A real learner: class means of the task, shrunk to those of the meta-training tasks."""
    supersamples, runs = [(1, 1), (1, 8), (1, 60), (2, 16), (4, 30), (40, 1), (12, 3)][
        rng.integers(7)
    ]
    tasks, samples, dimension = rng.integers(1, 25), rng.integers(2, 40), rng.integers(3, 30)
    shrink, signal, binary = rng.uniform(0, 0.7), rng.uniform(0.3, 1.5), rng.random() < 0.6
    log = learner_log(rng.integers(2**32), supersamples, runs, tasks, samples, np.float32)
    shared = rng.normal(size=dimension)
    for supersample in range(supersamples):
        centres = (shared + rng.normal(size=(tasks, 2, 1, 1, dimension))) / np.sqrt(2 * dimension)
        signed = signal * centres + rng.normal(size=(tasks, 2, samples, 2, dimension))  # y x
        for k in range(supersample * runs, (supersample + 1) * runs):
            own = signed[:, :, np.arange(samples), log["sample_mask"][k]].mean(axis=2)
            prior = own[np.arange(tasks), log["task_mask"][k]].mean(axis=0)
            margin = np.einsum("iajbd,iad->iajb", signed, (1 - shrink) * own + shrink * prior)
            log["losses"][k] = margin < 0 if binary else np.logaddexp(0, -margin)
    return log if rng.random() < 0.7 else pair_log(log)


def test_false_alarms_on_500_simulated_correct_logs(shared_api):
    rng = np.random.default_rng(0)
    alarms = [codes(shared_api.report(prototype_log(rng)), "protocol") for _ in range(500)]
    raised = [alarm for alarm in alarms if alarm]
    print(f"{len(raised)} of 500 correct logs got a warning: {raised}")
    assert len(raised) <= 5
