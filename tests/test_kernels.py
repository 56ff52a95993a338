"""The compiled loops, against plain NumPy, at sizes on both sides of their tiles."""

import numpy as np
import pytest
from scipy.special import xlogy

from services.information.bounds import per_group
from services.information.counting import count_codes
from services.information.evaluate import group_values
from services.information.spreading import CLIPPED, UNCHANGED, Scale, spread_losses
from services.information.tables import Table, TableShape, empty_table
from services.information.terms import group_terms
from services.logs.log import Log, pack_masks
from services.logs.records import to_records
from services.logs.sides import to_roles
from services.logs.summary import SUMMARY, sketch_length
from tests.support.logs import learner_log, role


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize(("levels", "dtype"), [(2, np.uint16), (2, float), (3, float), (5, float)])
@pytest.mark.parametrize("roles", [2, 4])
def test_compiled_terms_agree_with_numpy(levels, roles, dtype, balanced):
    shape, rng = TableShape(levels, roles), np.random.default_rng(levels)
    for groups in (1, 7, 128, 301):
        shares = rng.dirichlet(np.full(shape.rows, 0.1), groups)
        table = rng.multinomial(40, shares).T.astype(dtype)

        def xlogx(x):
            return xlogy(x, x).reshape(-1, x.shape[-1]).sum(axis=0)

        expected = np.array(per_group(group_terms(table.astype(float), shape, balanced, xlogx)))
        each = group_values(Table.of(table), shape, balanced)
        assert each == pytest.approx(expected, abs=1e-7)
        summed = group_values(Table.of(table), shape, balanced, summed=True)
        assert summed / groups == pytest.approx(expected.mean(axis=1), abs=1e-7)


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize(("runs", "cells"), [(3, 1), (300, 700), (70_000, 3), (2**15, 1024)])
def test_counts_agree_with_bincount_and_never_overflow(runs, cells, pool):
    codes = np.zeros((runs, cells), np.uint8)  # the first cell has one code in every run
    codes[:300, 1:] = np.random.default_rng(0).integers(0, 64, codes[:300, 1:].shape)
    table = empty_table(TableShape(2, 4), runs, cells, True, pool)
    count_codes(codes, table, pool)
    expected = np.array([np.bincount(cell, minlength=64) for cell in codes.T]).T
    if pool:
        assert np.array_equal(table.total()[:, 0], expected.sum(axis=1))
    else:
        assert np.array_equal(table.columns(), expected)


def products_of_roundings(losses, masks, shape):
    """[rows, cells]"""
    weights = np.eye(4)[masks]
    levels = [shape.levels] * 2 + [shape.side_levels] * 2
    for own, count in zip(losses.swapaxes(0, 1).astype(float), levels, strict=False):
        tent = np.maximum(1 - abs(own[..., None] * (count - 1) - np.arange(count)), 0)
        weights = (weights[..., None] * tent[..., None, :]).reshape(*masks.shape, -1)
    return weights.sum(axis=0).T


@pytest.mark.parametrize(("levels", "roles"), [(2, 4), (2, 2), (4, 4), (6, 4), (5, 2)])
@pytest.mark.parametrize(("runs", "cells"), [(1, 1), (35, 531)])
def test_weights_are_products_of_the_roundings(levels, roles, runs, cells):
    shape, rng = TableShape(levels, roles), np.random.default_rng(cells)
    losses = rng.uniform(-2, 4, (runs, roles, cells))
    masks = rng.integers(0, 4, (runs, cells), np.uint8)
    table = empty_table(shape, runs, cells, False, False)
    sums = spread_losses(
        list(zip(masks << roles, losses, strict=True)), shape, Scale(-1.0, 3.0), table
    )

    unit = (losses.clip(-1, 3) + 1) / 4
    expected = products_of_roundings(unit, masks, shape)
    assert np.allclose(table.columns(), expected, rtol=0, atol=1e-12)
    assert sums[:, :roles] == pytest.approx(unit.sum(axis=2))
    assert np.array_equal(sums[:, CLIPPED], ((losses < -1) | (losses > 3)).sum(axis=(1, 2)))


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("roles", [2, 4])
@pytest.mark.parametrize(("tasks", "samples"), [(1, 8), (13, 1), (24, 43), (103, 5)])
def test_losses_that_need_no_scaling_give_the_same_weights(tasks, samples, roles, dtype, pool):
    shape, rng, cells = TableShape(2, roles), np.random.default_rng(tasks), tasks * samples
    losses = rng.uniform(-0.2, 1.2, (35, roles, cells)).clip(0, 1).astype(dtype)
    masks = 2 * rng.integers(0, 2, (35, tasks, 1)) + rng.integers(0, 2, (35, 1, samples))
    masks = masks.reshape(35, cells).astype(np.uint8)
    table = empty_table(shape, 35, cells, False, pool)
    spread_losses(list(zip(masks << roles, losses, strict=True)), shape, UNCHANGED, table, pool)

    expected = products_of_roundings(losses, masks, shape)
    if pool:
        assert np.allclose(table.total()[:, 0], expected.sum(axis=1), rtol=1e-12, atol=0)
    else:
        assert np.allclose(table.columns(), expected, rtol=0, atol=1e-12)
        assert np.array_equal(table.columns() > 0, expected > 0)  # a logarithm comes next
        assert table.blocks.min() >= 0


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(("tasks", "samples"), [(3, 5), (70, 67)])
def test_a_runs_summary(dtype, tasks, samples):
    log = learner_log(1, 1, 1, tasks, samples, dtype)
    (t,), (s,), (drawn,) = log["task_mask"], log["sample_mask"], log["losses"].astype(float)
    masks = pack_masks(t[None], s[None, None, None])
    (record,) = to_records(Log(to_roles(log["losses"], masks), masks, ["0"], ["0"]))
    (summary,) = np.frombuffer(record.summary, SUMMARY)

    roles = np.array([role(log, *x)[0] for x in [(0, 0), (1, 1), (0, 1), (1, 0)]], float)
    by_sample = (roles[1] - roles[0]).sum(axis=0) * (1 - 2.0 * s)
    by_task = (roles[3] - roles[0]).sum(axis=1) * (1 - 2.0 * t)
    expected = {
        "task_ones": t.sum(),
        "sample_ones": s.sum(),
        "sample_coins": samples,
        "risks": roles.mean(axis=(1, 2)),
        "lowest": drawn.min(),
        "highest": drawn.max(),
        "deviation": roles[:2].std(),
        "sample_side_score": by_sample.sum() / np.linalg.norm(by_sample),
        "task_side_score": by_task.sum() / np.linalg.norm(by_task),
    }
    for name, value in expected.items():
        assert summary[name] == pytest.approx(value, abs=1e-12), name
    for name, coins in (("task_head", t), ("sample_head", s)):
        assert int(summary[name]) == int("".join(map(str, coins[:64][::-1])), 2)

    cells = drawn.transpose(0, 2, 1, 3).reshape(-1, 4)
    chosen = cells[:: -(-cells.size // 1024)].ravel()
    assert len(chosen) == sketch_length(len(cells), 4)
    assert np.array_equal(np.unpackbits(summary["sketch"])[: len(chosen)], chosen > chosen.mean())
