"""A run's gradient summaries: gathered step by step, kept in its spool file, cut into uploads."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

import numpy as np

from metabound.arrays import Array, as_numpy

Update = Literal["joint", "inner", "outer"]
RANKS = {"trace": 0, "variances": 1, "covariance": 2}  # of one step's summary
PER_STEP = (*RANKS, "learning_rate", "noise")


def _flat(gradient: Any, what: str) -> Array:
    if isinstance(gradient, Mapping):
        gradient = [gradient[key] for key in sorted(gradient)]
    if isinstance(gradient, list | tuple):
        return np.concatenate([_flat(part, what) for part in gradient])
    return as_numpy(gradient, what).astype(np.float64).reshape(-1)


def summarised(given: dict[str, Any], dimension: int | None) -> tuple[str, Array, int]:
    """The kind of summary, its value, and the number of weights."""
    keys = [key for key, value in given.items() if value is not None]
    if keys == ["gradient", "reference"]:
        gradient, reference = (_flat(given[key], key) for key in keys)
        if reference.size not in (1, gradient.size):
            raise ValueError(f"gradient has {gradient.size} values but reference {reference.size}.")
        key, value, size = "trace", np.square(gradient - reference).sum(), gradient.size
    elif keys == ["gradient_samples"]:
        samples = np.stack([_flat(sample, keys[0]) for sample in given[keys[0]]])
        if len(samples) < 2:
            raise ValueError("gradient_samples needs at least 2 gradients.")
        key, value, size = "trace", samples.var(axis=0, ddof=1).sum(), samples.shape[1]
    elif len(keys) == 1 and keys[0] in RANKS:
        key, value = keys[0], as_numpy(given[keys[0]], keys[0]).copy()
        size = len(value) if value.ndim else 0
        if value.shape != (size,) * RANKS[key]:
            wanted = ", ".join("d" * RANKS[key])
            raise ValueError(f"{key} of one step has shape {list(value.shape)}, not [{wanted}].")
    else:
        raise ValueError(
            "Give gradient and reference, or one of gradient_samples, trace, variances and "
            "covariance."
        )
    if key != "trace" and dimension not in (None, size):
        raise ValueError(f"dimension is {dimension}, but {key} has {size}.")
    # Weights that a step leaves alone have no variance, so a trace may be of only some.
    if (dimension or size) < max(size, 1):
        raise ValueError("dimension must count every weight that a step changes.")
    return key, value, dimension or size


class GradientLog:
    def __init__(self) -> None:
        self._forms: dict[Update, dict[str, Any]] = {}
        self._steps: dict[Update, dict[str, list[Array]]] = {}

    def add(self, update: Update, form: dict[str, Any], step: dict[str, Array]) -> None:
        """`form` is what all steps of an update share."""
        if update not in get_args(Update):
            raise ValueError(f"update must be one of {get_args(Update)}, not {update!r}.")
        if (update == "outer") != ("query_samples" in form):
            raise ValueError("query_samples goes with update='outer', which requires it.")
        if step["learning_rate"].ndim or step["noise"].ndim:
            raise ValueError("learning_rate and noise must each be one number.")
        first = self._forms.setdefault(update, form)
        steps = self._steps.setdefault(update, {key: [] for key in step})
        if first != form or steps.keys() != step.keys():
            raise ValueError(
                f"This step has {[*step]} and {form}, but earlier ones {[*steps]} and {first}."
            )
        for key, value in step.items():
            steps[key].append(value)

    def arrays(self) -> dict[str, Array]:
        return {
            f"{update}.{key}": np.asarray(value)
            for update, form in self._forms.items()
            for key, value in (form | self._steps[update]).items()
        }


def uploads(arrays: dict[str, Array], most_bytes: int) -> Iterator[dict[str, Any]]:
    """The fields of each upload that a spooled run's gradients need."""
    for update in get_args(Update):
        prefix = f"{update}."
        own = {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
        if not own:
            continue
        steps = len(own["noise"])
        size = max(1, steps * most_bytes // sum(value.nbytes for value in own.values()))
        for start in range(0, steps, size):
            piece = {key: own[key][start : start + size] for key in PER_STEP if key in own}
            yield own | piece | {"update": update, "step": start}
