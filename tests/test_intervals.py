import numpy as np
import pytest
from scipy import stats

from services.statistics.intervals import rare_error_lean
from tests.support.known_truth import World
from tests.support.logs import learner_log, role, take


@pytest.mark.parametrize(
    ("world", "run_counts", "scope"),
    [
        (World(alike=True), [16], "conditional"),
        (World(), [16, 16, 16], "conditional"),
        (World(scale=0.05), [1] * 16, "unconditional"),
    ],
)
def test_the_gaps_interval_covers_the_truth(shared_api, world, run_counts, scope):
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        log, truth = world.log(rng, run_counts)
        found = shared_api.report(log, scope=scope)["intervals"]["gap"]
        covered.append(found["low"] <= truth["gap"] <= found["high"])
    assert 0.9 <= np.mean(covered) < 1


def test_supersamples_are_the_unit(shared_api):
    log = learner_log(supersamples=5, tasks=20, samples=20)
    report = shared_api.report(log, scope="pooled")
    gaps = (role(log, 1, 1).astype(int) - role(log, 0, 0)).reshape(5, -1).mean(axis=1)
    low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
    assert report["uncertainty"]["across"] == "supersamples"
    assert report["intervals"]["gap"]["low"] == pytest.approx(low)
    assert high < report["intervals"]["gap"]["high"] < high + 0.02 * (high - low)


def test_one_supersample_and_one_run_say_what_they_lack(shared_api):
    log = learner_log(supersamples=1)
    assert "given this supersample" in shared_api.report(log)["uncertainty"]["meaning"]
    alone = shared_api.report(take(log, slice(1)))
    assert alone["intervals"] == {}
    assert "one independent run" in alone["uncertainty"]["not_available"]["gap"]


def test_the_lean_is_that_of_a_poisson_score_interval():
    """Its ends solve (mu - k)^2 = z^2 mu, whatever the count k."""
    count, z = 7, stats.norm.ppf(0.975)
    centre = np.roots([1, -2 * count - z**2, count**2]).mean()
    assert rare_error_lean(count, count) == pytest.approx(centre - count)
    assert rare_error_lean(count, 0, count) == pytest.approx(count - centre)
    assert rare_error_lean(1, np.inf, np.inf) == rare_error_lean(0, 0) == 0
