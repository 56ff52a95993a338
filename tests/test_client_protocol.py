"""The client's masks, indexing and checks of its arguments. No server is needed."""

import hashlib
import random
from pathlib import Path

import metabound
import numpy as np
import pytest
from scipy import stats

from tests.support import client_fixtures
from tests.support.jobs import train

own_settings, declare = client_fixtures.own_settings, client_fixtures.declare
ROWS, COLUMNS = 10, 12


def spooled(experiment):
    (spool,) = experiment.client.spools(experiment.name)
    return {run: spool.load(run) for run in spool.ids("waiting")}


def test_masks_and_seeds_follow_the_documented_recipe(declare):
    def bits(text, count):
        number = int(hashlib.shake_256(text.encode()).hexdigest(16), 16)
        return [int(bit) for bit in f"{number:0128b}"[:count]]

    run = declare(seed=7, tasks=20, samples=100).run(2, 5)
    assert run.task_mask.tolist() == bits("metabound/task_mask/7/2/5", 20)
    assert run.sample_mask.tolist() == bits("metabound/sample_mask/7/2/5", 100)
    assert run.data_seed == int(hashlib.shake_256(b"metabound/data/7/2").hexdigest(4), 16)
    assert run.seed == int(hashlib.shake_256(b"metabound/learner/7/2/5").hexdigest(4), 16)


def test_coins_are_fair_and_independent(declare):
    experiment = declare(tasks=3, samples=3)
    runs = [experiment.run(s, r) for s in range(40) for r in range(100)]
    patterns = [np.r_[run.task_mask, run.sample_mask] @ 2 ** np.arange(6) for run in runs]
    assert stats.chisquare(np.bincount(patterns, minlength=64)).pvalue > 0.01
    assert len({run.data_seed for run in runs}) == 40
    assert len({run.seed for run in runs}) == 4000


def test_only_the_seed_decides_masks_and_data(declare):
    def randomness(**changes):
        run = declare(samples=64, **changes).run(1, 2)
        return run.data_seed, run.task_mask.tolist(), run.sample_mask.tolist()

    assert randomness() == randomness(name="other", config={"rate": 2}, runs=50)
    assert all(a != b for a, b in zip(randomness(), randomness(seed=1), strict=True))


def test_the_loop_gets_the_masked_data_and_losses_land_in_place(declare):
    experiment = declare()
    sides = np.arange(ROWS * COLUMNS).reshape(5, 2, 6, 2)
    data = sides.reshape(ROWS, COLUMNS)
    by_task, at_once = experiment.run(0, 0), experiment.run(0, 1)
    t, s = by_task.task_mask, by_task.sample_mask
    expected = [[sides[i, t[i], j, s[j]] for j in range(6)] for i in range(5)]
    assert by_task.train(data).tolist() == expected
    assert [x.shape for x in by_task.train(data, np.zeros((10, 12, 3)))] == [(5, 6), (5, 6, 3)]
    for task in reversed(list(by_task.tasks())):
        own = [sides[task.index // 2, task.index % 2, j, s[j]] for j in range(6)]
        assert task.adaptation(data).tolist() == own == list(by_task.adaptation(data)[task.index])
        assert not by_task.saved
        task.record(task.evaluation(data))
    at_once.record(data)
    stored = spooled(experiment)
    assert [run["losses"].tolist() for run in stored.values()] == [[sides.tolist()]] * 2
    assert stored[0, 0]["task_mask"].tolist() == t.tolist()


def test_losses_are_copied_and_keep_their_precision(declare):
    experiment = declare()
    buffer, kinds = np.zeros(COLUMNS), [bool, np.float32, float] * 4
    for task in experiment.run(0, 0).tasks():
        buffer[:] = task.index / 7
        task.record(buffer.astype(kinds[task.index], copy=False))
    expected = [float(kinds[i](i / 7)) for i in range(ROWS)]
    assert spooled(experiment)[0, 0]["losses"].reshape(ROWS, -1)[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda run: run.train(np.zeros((5, 6))), r"\[10, 12, ...\], but one is shape \[5, 6\]"),
        (lambda run: run.train([[0] * 12] * 10), "is a list"),
        (lambda run: run.record(np.zeros((12, 10)), loss="a"), r"not \[10, 12\]"),
        (lambda run: next(run.tasks()).record(0.5, loss="a"), "no mean taken"),
        (lambda run: run.record(np.zeros((10, 12))), r"declares losses=\['a', 'b'\]"),
        (lambda run: run.record(np.zeros((10, 12)), loss="a", step=3), r"steps=\[0\]"),
        (lambda run: run.record(np.zeros((10, 12), complex), loss="a"), "real numbers"),
        (lambda run: [run.record(np.zeros((10, 12)), loss="a") for _ in "12"], "already has"),
        (lambda run: run.task_mask.fill(0), "read-only"),
    ],
)
def test_mistakes_in_the_loop_are_named(declare, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(declare(losses=["a", "b"]).run(0, 0))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"gradient": [1.0]}], "Give gradient and reference"),
        ([{"gradient": [1, 2, 3], "reference": [1, 2]}], "3 values but reference 2"),
        ([{"gradient_samples": [[1, 2]]}], "at least 2"),
        ([{"trace": 1}], "dimension must"),
        ([{"trace": [1, 2], "dimension": 2}], "of one step"),
        ([{"variances": [1, 2], "dimension": 3}], "dimension is 3"),
        ([{"variances": [1], "update": "outer"}], "query_samples"),
        ([{"variances": [1]}, {"variances": [1, 2]}], "earlier ones"),
    ],
)
def test_mistakes_in_gradients_are_named(declare, steps, message):
    run = declare().run(0, 0)
    with pytest.raises(ValueError, match=message):
        for step in steps:
            run.record_gradient(learning_rate=1, noise=1, **step)


def test_a_gradient_after_the_last_loss_is_an_error_not_a_shorter_sum(declare):
    run = declare().run(0, 0)
    run.record(np.zeros((ROWS, COLUMNS)))
    with pytest.raises(ValueError, match="before its last loss"):
        run.record_gradient(variances=[1], learning_rate=1, noise=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "a/b"}, "no '/'"),
        ({"tasks": 0}, "tasks must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"runs": 10**7}, "at most 1,000,000"),
        ({"config": {"clip": float("inf")}}, r"config\['clip'\]"),
        ({"config": {"model": object()}}, r"config\['model'\]"),
        ({"config": {"mask_seed": 3}}, "seed="),
        ({"tags": {"sizes": [1, 2]}}, r"tags\['sizes'\]"),
        ({"steps": []}, "must not be empty"),
    ],
)
def test_a_bad_declaration_fails_before_any_training(declare, changes, message):
    with pytest.raises(ValueError, match=message):
        declare(**changes)


def test_config_takes_what_argparse_and_numpy_give(declare):
    experiment = declare(config={"rate": np.float32(0.5), "data": Path("a"), "widths": (1, 2)})
    (spool,) = experiment.client.spools()
    assert spool.design.config == {"rate": 0.5, "data": "a", "widths": [1, 2], "mask_seed": 0}


def test_a_half_recorded_run_is_an_error_and_a_skipped_one_stays_missing(declare, caplog):
    experiment = declare()
    with pytest.raises(ValueError, match="task 1 has no losses"):
        for run in experiment.runs():
            if run.id == (0, 1):
                next(run.tasks()).record(np.zeros(COLUMNS))
    assert "recorded no losses" in caplog.text
    assert len(experiment.missing()) == 6


def test_shards_cover_the_plan_once(declare):
    experiment = declare(runs=5)
    made = [train(experiment, shard=(index, 4)) for index in range(4)]
    assert [len(own) for own in made] == [3, 3, 2, 2]
    assert experiment.missing() == []
    with pytest.raises(ValueError, match="from 0 to 3"):
        experiment.runs(shard=(4, 4))


def test_slurm_arrays_may_start_anywhere(monkeypatch):
    assert metabound.slurm_shard() == (0, 1)
    for name, value in {"ID": 8, "MIN": 1, "MAX": 8, "COUNT": 8}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    assert metabound.slurm_shard() == (7, 8)
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "2")
    with pytest.raises(ValueError, match="gaps"):
        metabound.slurm_shard()


def test_the_global_generators_are_left_alone(declare):
    before = random.getstate(), np.random.get_state()[1:3]
    train(declare(wait=0.3))
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), before)
