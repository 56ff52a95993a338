import math

import numpy as np
import pytest
from scipy.special import rel_entr

from tests.support.api import bound_values, codes, problem
from tests.support.gibbs import random_model


def calculate(api, **given):
    return api.post("/v1/calculators", **given)


def test_square_root_bounds_by_hand(shared_api):
    found = calculate(
        shared_api,
        tasks=2,
        samples=2,
        sigma=3,
        cell_information=[0, 0.02, 0.08, 0.5],
        environment_information=0.09,
        task_information=[0.04, 0.16],
        data_information=8,
        meta_information=4,
        adaptation_information=1,
    )
    expected = {"cmi_sqrt": 0.4, "cmi_two_step": 0.6, "mi_seen_task": 6, "mi_two_step": 9}
    assert bound_values(found) == pytest.approx(expected)
    assert found["bounds"]["mi_seen_task"]["bounds_gap"] == "seen_task_gap"
    assert found["not_applicable"] == dict.fromkeys(
        ["cmi_kl", "cmi_fast_rate"], "it needs train_risk"
    )
    assert codes(found) == ["sigma_ignored"]
    uneven = {"environment_information": 0.16, "task_information": 0.04}
    found = calculate(shared_api, tasks=2, samples=8, **uneven)
    assert bound_values(found) == pytest.approx({"cmi_two_step": 0.4 + 0.1})


def test_kl_and_fast_rate_solve_their_definitions(shared_api):
    risk, information = 0.1, 0.03
    found = bound_values(calculate(shared_api, cell_information=[0.01, 0.05], train_risk=risk))
    middle = risk + found["cmi_kl"] / 2
    assert rel_entr([risk, 1 - risk], [middle, 1 - middle]).sum() == pytest.approx(information)
    c = np.linspace(1e-4, math.log(2) - 1e-4, 100_000)
    least = ((-np.log(2 - np.exp(c)) / c - 1) * risk + information / c).min()
    assert found["cmi_fast_rate"] == pytest.approx(least)

    at_zero = calculate(shared_api, cell_information=0.2, train_risk=0)["bounds"]["cmi_fast_rate"]
    assert (at_zero["value"], at_zero["g"]) == (pytest.approx(0.2 / math.log(2)), None)
    assert set(bound_values(calculate(shared_api, cell_information=0, train_risk=1)).values()) == {
        0
    }
    assert codes(calculate(shared_api, cell_information=2)) == ["information_too_large"]


@pytest.mark.parametrize("seed", range(8))
def test_exact_information_bounds_the_exact_gaps(shared_api, seed):
    model = random_model(seed, 1 + seed % 3, 1 + seed % 4, zeros=seed % 2)
    model["loss"] = np.round(model["loss"]).tolist()
    exact = shared_api.post("/v1/gibbs/finite", **model)
    mutual = {term: parts["mutual"] for term, parts in exact["information"].items()}
    found = calculate(
        shared_api,
        tasks=model["tasks"],
        samples=model["samples"],
        data_information=mutual["U, W; data | tasks"],
        meta_information=mutual["U; data"],
        adaptation_information=mutual["W_T; data_T | U, T"],
    )
    assert len(found["bounds"]) == 2
    for bound in found["bounds"].values():
        assert bound["value"] >= abs(exact[bound["bounds_gap"]]) - 1e-12


@pytest.mark.parametrize(
    "given, field",
    [
        ({}, "cell_information"),
        ({"data_information": 1, "tasks": 3}, "samples"),
        ({"cell_information": -1}, "cell_information"),
        ({"cell_information": []}, "cell_information"),
        ({"cell_information": 1e308}, "cell_information"),
        ({"cell_information": [1, 1], "tasks": 3, "samples": 1}, "cell_information"),
        ({"cell_information": 1, "train_risk": 2}, "train_risk"),
        ({"information": 1}, "information"),
    ],
)
def test_bad_input_names_its_field(shared_api, given, field):
    problem(shared_api.http.post("/v1/calculators", json=given), 422, field)
