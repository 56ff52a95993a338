"""Logs for tests and benchmarks."""

import io
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "data"


def load(name, runs=slice(None)):
    with np.load(DATA / f"{name.removesuffix('.npz')}.npz") as file:
        return {key: file[key][runs] for key in file}


def take(log, runs):
    return {key: value[runs] for key, value in log.items()}


def npz(log, **changes):
    """A change to None drops the key."""
    buffer = io.BytesIO()
    np.savez(buffer, **{k: v for k, v in (log | changes).items() if v is not None})
    return buffer.getvalue()


def as_lists(log):
    return {key: np.asarray(value).tolist() for key, value in log.items()}


def learner_log(seed=0, supersamples=2, runs=20, tasks=6, samples=8, dtype=np.uint8):
    """A correct log of a learner that fits what it trained on, with hard and easy samples."""
    rng = np.random.default_rng(seed)
    count = supersamples * runs
    task_mask = rng.integers(0, 2, (count, tasks), np.uint8)
    sample_mask = rng.integers(0, 2, (count, samples), np.uint8)
    hardness = rng.beta(0.5, 1.2, (supersamples, tasks, 2, samples, 2)).astype(np.float32)
    losses = np.empty((count, tasks, 2, samples, 2), dtype)
    for k in range(count):
        on_task = np.where(task_mask[k][:, None] == [0, 1], 0.8, 1)[:, :, None, None]
        on_sample = np.where(sample_mask[k][:, None] == [0, 1], 0.3, 1)
        mean, noise = hardness[k // runs] * on_task * on_sample, rng.random(losses.shape[1:])
        losses[k] = noise < mean if losses.dtype == np.uint8 else mean * (0.5 + noise / 2)
    return {
        "losses": losses,
        "task_mask": task_mask,
        "sample_mask": sample_mask,
        "supersample": np.arange(count) // runs,
        "run": np.arange(count) % runs,
    }


def role(log, unseen_task, held_out):
    """One of the four losses, [runs, tasks, samples], of a log whose sample mask is [runs, m]."""
    k, i, j = np.ogrid[tuple(slice(n) for n in log["losses"][:, :, 0, :, 0].shape)]
    t, s = log["task_mask"].astype(int)[k, i], log["sample_mask"].astype(int)[k, j]
    return log["losses"][k, i, t ^ unseen_task, j, s ^ held_out]


def train_test_log(log):
    rest = {key: value for key, value in log.items() if key != "losses"}
    return rest | {"train_losses": role(log, 0, 0), "test_losses": role(log, 1, 1)}


def pair_log(log):
    rest = train_test_log(log)
    train, test = rest.pop("train_losses"), rest.pop("test_losses")
    first = log["sample_mask"][:, None, :] == 0
    pairs = np.stack([np.where(first, train, test), np.where(first, test, train)], axis=-1)
    return rest | {"loss_pairs": pairs}


def as_frame(log, full=True):
    """A pandas table with a row for each cell and run."""
    import pandas

    train = role(log, 0, 0)
    k, i, j = np.indices(train.shape).reshape(3, -1)
    columns = {"supersample": log["supersample"][k], "run": log["run"][k], "task": i, "sample": j}
    columns |= {"task_mask": log["task_mask"][k, i], "sample_mask": log["sample_mask"][k, j]}
    losses = {"train_loss": train, "test_loss": role(log, 1, 1)}
    if full:
        losses |= {
            "seen_task_test_loss": role(log, 0, 1),
            "unseen_task_train_loss": role(log, 1, 0),
        }
    return pandas.DataFrame(columns | {name: values.ravel() for name, values in losses.items()})
