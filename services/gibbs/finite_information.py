"""Mutual information in a finite model.

Each term is the mean divergence of the posterior from the prior, less that of the averaged
posterior. The average is the costly part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from models.gibbs import Setting
from services.arrays import Array
from services.gibbs import multisets
from services.gibbs.finite import AT_ONCE, Solution, Tables, log_sum
from services.gibbs.identities import ADAPTATION, GIVEN_TASKS, JOINT, META

BUDGETS = {"quick": 4e7, "thorough": 1e9}  # for each term
STEP_OVERHEAD = 5000  # what one pass costs however small its arrays
INDEX_COST = 300  # of one multiset, so that the budget bounds memory too


class Mutual(NamedTuple):
    values: dict[str, float]
    left_out: dict[str, str]


def mutual_information(tables: Tables, setting: Setting, solved: Solution, effort: str) -> Mutual:
    task, n = solved.task, setting.tasks
    types, us, ws = task.energy.shape
    kinds = len(tables.task_probs)
    from_prior = solved.u_divergence + n * (solved.exact.k_train or 0.0)

    def joint_cost(letters: int) -> float:
        # Partly summed states: over k > 0, multisets of k letters by multisets of n - k types.
        states = multisets.how_many(n, letters + types) - multisets.how_many(n, types)
        listed = multisets.how_many(n, letters + 1) + multisets.how_many(n, types + 1)
        return float(us * (states * (types + 2) + listed + n * STEP_OVERHEAD) + INDEX_COST * listed)

    def joint(log_tasks: Array, log_type: Array) -> float:
        return from_prior - _averaged_divergence(tables, solved, n, log_tasks, log_type)

    terms: dict[str, tuple[float, Callable[[], float]]] = {
        GIVEN_TASKS: (
            joint_cost(kinds * ws),
            lambda: joint(np.log(tables.task_probs), task.log_type),
        ),
        JOINT: (joint_cost(ws), lambda: joint(np.zeros(1), task.log_any_type[None])),
        META: (0.0, lambda: solved.u_mutual),
        ADAPTATION: (kinds * task.energy.size, lambda: _adaptation(tables, solved)),
    }
    found = Mutual({}, {})
    for term, (cost, compute) in terms.items():
        if cost <= BUDGETS[effort]:
            found.values[term] = compute()
        else:
            advice = (
                "Set effort to thorough" if cost <= BUDGETS["thorough"] else "Use smaller sizes"
            )
            found.left_out[term] = (
                f"Its mutual and lautum parts take about {cost:.2g} steps; the limit is "
                f"{BUDGETS[effort]:.0e}. {advice}."
            )
    return found


def _adaptation(tables: Tables, solved: Solution) -> float:
    task = solved.task
    log_tilt = -task.energy - task.log_evidence[:, :, None]
    each = np.exp(task.log_any_type) @ task.divergence
    for chance, log_type in zip(tables.task_probs, task.log_type, strict=True):
        log_ratio = log_sum(log_tilt + log_type[:, None, None], 0)
        each -= chance * (np.exp(tables.log_prior_w + log_ratio) * log_ratio).sum(axis=1)
    return float(each @ solved.u_probs)


def _averaged_divergence(
    tables: Tables, solved: Solution, n: int, log_tasks: Array, log_type: Array
) -> float:
    """The mean over tasks of KL(P(U, W | tasks) || prior).

    The ratio to the prior is a sum over data sets of a product over tasks, divided by the data
    set's normaliser. One task at a time, its type is summed out and its (task, w) takes its place.
    Both those done and those to do are multisets.
    """
    task = solved.task
    types, us, ws = task.energy.shape
    to_do, done = multisets.levels(n, types), multisets.levels(n, len(log_tasks) * ws)
    additions = multisets.additions(to_do)[::-1]
    log_normaliser = np.full(len(to_do[-1].letter), -np.inf)
    for u in range(us):
        log_weight = tables.log_prior_u[u] + multisets.sums(to_do, task.log_evidence[:, u])
        np.logaddexp(log_normaliser, log_weight, out=log_normaliser)

    total = 0.0
    for u in range(us):
        factors = (log_type.T[:, :, None] - task.energy[:, u, None]).reshape(types, -1)
        log_ratio = -log_normaliser[None]
        for level, addition in zip(done, additions, strict=True):
            log_ratio = _sum_out_one_type(log_ratio, factors, level, addition)
        log_letters = (log_tasks[:, None] + tables.log_prior_w[u]).reshape(-1)
        log_prior = tables.log_prior_u[u] + multisets.sums(done, log_letters)
        total += np.exp(log_prior + done[-1].log_orderings + log_ratio[:, 0]) @ log_ratio[:, 0]
    return float(total)


def _sum_out_one_type(
    state: Array, factors: Array, level: multisets.Level, addition: Array
) -> Array:
    """From `state` [done, to do] and `factors` [type, letter], the state one task later."""
    result = np.empty((len(level.letter), addition.shape[1]))
    rows = max(1, AT_ONCE // addition.size)
    for start in range(0, len(result), rows):
        own = slice(start, start + rows)
        gathered = state[level.parent[own]].take(addition, axis=1)
        gathered += factors.T[level.letter[own], :, None]
        result[own] = log_sum(gathered, 1)
    return result
