"""Exact risks of a finite model, by enumeration in log space.

A task's training samples matter only through their counts, called its type, and a data set only
through how many of its tasks have each type.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax, xlogy

from models.gibbs import FiniteModel, Setting
from services.arrays import Array
from services.errors import Invalid, TooLarge
from services.gibbs import multisets
from services.gibbs.identities import Exact

MAX_TABLE = 5_000_000  # numbers held about one task
MAX_WORK = 100_000_000
MAX_SIZE = 1_000_000  # beyond it, ln of a factorial has too few decimals left
MAX_EXPONENT = 1e9  # beyond it, adding a prior to an exponent loses the prior's digits
AT_ONCE = 2**17


def log_sum(logs: Array, axis: int) -> Array:
    """Of slices with a finite entry. On small slices SciPy's takes several times as long."""
    top = logs.max(axis=axis, keepdims=True)
    shifted = logs - top
    total: Array = np.log(np.exp(shifted, out=shifted).sum(axis=axis)) + top.squeeze(axis)
    return total


class Tables(NamedTuple):
    """A model, less the tasks, data values and values of U that never occur."""

    task_probs: Array
    data_probs: Array  # [task, z]
    log_prior_u: Array
    log_prior_w: Array  # [u, w]
    loss: Array  # [u, w, z]
    lowest: float  # this and the next are of the losses that can occur
    highest: float

    @classmethod
    def of(cls, model: FiniteModel) -> "Tables":
        laws = model.task_probs, model.data_probs, model.prior_u, model.prior_w_given_u
        tasks, data, u, w = (np.divide(x, np.sum(x, axis=-1, keepdims=True)) for x in laws)
        data, w = data[tasks > 0], w[u > 0]
        occurs = data.any(axis=0)
        loss = np.array(model.loss)[u > 0][:, :, occurs]
        lowest, highest = float(loss[w > 0].min()), float(loss[w > 0].max())
        with np.errstate(divide="ignore"):
            priors = np.log(u[u > 0]), np.log(w)
        loss = loss.clip(lowest, highest)
        return cls(tasks[tasks > 0], data[:, occurs], *priors, loss, lowest, highest)

    def check_gamma(self, gamma: float, field: str) -> None:
        if (exponent := gamma * (self.highest - self.lowest)) > MAX_EXPONENT:
            detail = f"gamma times the spread of the losses is {exponent:.3g}; the limit is 1e9."
            raise Invalid(detail, field, "Use a smaller gamma: past the limit rounding decides.")


class OneTask(NamedTuple):
    """The base learner on each type of training samples that can occur."""

    log_type: Array  # [task, type]
    log_any_type: Array  # [type], with the task averaged out
    energy: Array  # [type, u, w]: gamma / tasks times the train risk above the lowest loss
    log_evidence: Array  # [type, u]
    log_w: Array  # [type, u, w], the posterior
    train: Array  # [type, u]; this and the next two are above the lowest loss
    own_task: Array  # on fresh samples of the same task
    any_task: Array
    divergence: Array  # [type, u], from the prior


class Solution(NamedTuple):
    exact: Exact
    task: OneTask
    u_probs: Array
    u_divergence: float  # the mean KL(P(U | data) || p(U))
    u_mutual: float  # I(U; data)


def check_work(tables: Tables, setting: Setting) -> float:
    """Refuses a model past the limits, or returns roughly how many numbers `solve` handles."""
    us, ws, zs = tables.loss.shape
    for field in ("tasks", "samples"):
        if getattr(setting, field) > MAX_SIZE:
            raise TooLarge(f"{field} is above the limit of {MAX_SIZE:,}.", field)
    types = multisets.how_many(setting.samples, zs)
    table = types * (us * ws + len(tables.task_probs) + zs)
    if table > MAX_TABLE:
        detail = (
            f"One task's samples have {types:.3g} patterns of counts, which need {table:.3g} "
            f"numbers; the limit is {MAX_TABLE:.0e}."
        )
        raise TooLarge(detail, "samples", "Use fewer samples or data values, or simulate.")
    data_sets = multisets.how_many(setting.tasks, types)
    work = data_sets * (us + 2 * min(setting.tasks, types))
    if work > MAX_WORK:
        detail = (
            f"The model has {data_sets:.3g} different data sets, which take {work:.3g} steps; "
            f"the limit is {MAX_WORK:.0e}."
        )
        raise TooLarge(detail, "tasks", "Use fewer tasks or samples, or simulate.")
    return float(work + table * (2 + zs / 100))


def one_task(tables: Tables, setting: Setting) -> OneTask:
    us, ws, zs = tables.loss.shape
    counts, log_orderings = next(multisets.counts(setting.samples, zs, MAX_TABLE))
    with np.errstate(divide="ignore"):
        log_type = (counts @ np.log(tables.data_probs.T)).T + log_orderings
    occurs = np.isfinite(log_type).any(axis=0)
    counts, log_type = counts[occurs], log_type[:, occurs]
    log_type -= log_sum(log_type, 1)[:, None]  # removes the rounding of large factorials
    log_both = log_type + np.log(tables.task_probs)[:, None]

    loss = (tables.loss - tables.lowest).reshape(-1, zs).T
    risk = (counts @ loss / setting.samples).reshape(-1, us, ws)
    energy = setting.gamma / setting.tasks * risk
    log_evidence = log_sum(tables.log_prior_w - energy, 2)
    log_tilt = -energy - log_evidence[:, :, None]
    log_w = tables.log_prior_w + log_tilt
    w = softmax(log_w, axis=2)

    def mean(values: Array) -> Array:
        means: Array = (w * values.reshape(-1, us, ws)).sum(axis=2)
        return means

    return OneTask(
        log_type, log_sum(log_both, 0), energy, log_evidence, log_w,
        train=mean(risk),
        own_task=mean(softmax(log_both, axis=0).T @ tables.data_probs @ loss),
        any_task=mean(tables.task_probs @ tables.data_probs @ loss),
        divergence=mean(log_tilt),
    )  # fmt: skip


def solve(tables: Tables, setting: Setting) -> Solution:
    task = one_task(tables, setting)
    types, us = task.log_evidence.shape
    trained = np.zeros((types, us))  # the law of a training task's type, and U
    mass = negative_entropy = 0.0
    at_once = 1 + AT_ONCE // (us + min(setting.tasks, types)) + types
    for counts, log_orderings in multisets.counts(setting.tasks, types, min(at_once, 2**22 // us)):
        chance = np.exp(counts @ task.log_any_type + log_orderings)
        log_u = counts @ task.log_evidence + tables.log_prior_u
        log_u -= log_sum(log_u, 1)[:, None]
        both = chance[:, None] * np.exp(log_u)
        trained += counts.T @ both
        mass += chance.sum()
        negative_entropy += np.vdot(both, log_u)
    trained /= trained.sum()
    u_probs, negative_entropy = trained.sum(axis=0), negative_entropy / mass
    unseen = np.exp(task.log_any_type)[:, None] * u_probs

    def mean(law: Array, values: Array) -> float:
        return float(np.vdot(law, values))

    exact = Exact(
        train=tables.lowest + mean(trained, task.train),
        seen_task_gap=mean(trained, task.own_task - task.train),
        environment_gap=mean(unseen - trained, task.train),
        task_gap=mean(unseen, task.own_task - task.train),
        cross_gap=mean(trained, task.any_task - task.train),
        k_excess=mean(unseen - trained, task.divergence),
        k_train=mean(trained, task.divergence),
    )
    return Solution(
        exact,
        task,
        u_probs,
        u_divergence=negative_entropy - mean(u_probs, tables.log_prior_u),
        u_mutual=negative_entropy - float(xlogy(u_probs, u_probs).sum()),
    )
