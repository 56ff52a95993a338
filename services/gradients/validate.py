"""Checks the fields of a gradient upload and makes a `GradientLog` of them."""

import math
from collections.abc import Mapping
from typing import Any, cast, get_args

import numpy as np

from models.gradients import MAX_STEPS, Summary, Update
from services.arrays import Array
from services.errors import Invalid, TooLarge, at, listed, shown
from services.gradients.log import NOISE, RATE, VALUES, Form, GradientLog, Stretch
from services.gradients.terms import sample_trace, signal_to_noise
from services.logs import fields as read
from services.logs.limits import MAX_CELLS, SPLIT_IT, check_decoded, check_size

# Each summary's shape for one run.
LAYOUTS = {
    "trace": ("steps",),
    "variances": ("steps", "d"),
    "covariance": ("steps", "d", "d"),
    "gradient_samples": ("steps", "B", "d"),
}
KEYS = (
    *LAYOUTS, "learning_rate", "noise", "step", "lengths", "supersample", "run", "tasks",
    "samples", "dimension", "update", "query_samples", "inner_steps", "config",
)  # fmt: skip
MAX_RUNS = 10_000
MAX_DIMENSION = {"trace": 2**53, "variances": 2**24, "covariance": 2048}
MAX_SCALED = 1e250  # so that sums over coordinates and runs stay finite
ROUNDING = 1e-5  # what float32 arithmetic may leave in a covariance, as a share of its size
DIVERGED = "Leave out the run that diverged."


def validate(fields: read.Fields, query: Mapping[str, Any]) -> GradientLog:
    key, values, leading = _summary(fields)
    lengths = _lengths(fields, key, leading)
    form = _form(fields, query, key, values.shape[-1])
    total = math.prod(leading)
    check_decoded(8 * total * form.columns, key)

    values = read.finite(values, key, DIVERGED)
    flat = values.reshape(total, *values.shape[len(leading) :])
    if key == "gradient_samples":
        flat = sample_trace(flat)
    elif key == "covariance":
        _check_covariances(flat, leading)
    else:
        _refuse_negative(values, key)
    rows = np.empty((total, form.columns), "<f8")
    rows[:, RATE] = _per_step(fields, "learning_rate", leading)
    rows[:, NOISE] = _per_step(fields, "noise", leading)
    rows[:, VALUES] = flat.reshape(total, -1)
    _check_scale(rows, leading)

    supersamples, runs = read.identities(fields, query, len(lengths))
    if runs is None:
        raise Invalid("run is required.", "run", "Add it to the body or as ?run=.")
    tasks, samples = (_count(fields, query, name, MAX_CELLS) for name in ("tasks", "samples"))
    check_size(1, tasks or 1, samples or 1, "tasks")
    ends = np.cumsum(lengths)
    starts = _starts(fields, leading, lengths, ends - lengths)
    pieces = zip(supersamples, runs, starts, np.split(rows, ends[:-1]), strict=True)
    return GradientLog(form, [Stretch(*x) for x in pieces], tasks, samples, read.config(fields))


def _summary(fields: read.Fields) -> tuple[str, Array, tuple[int, ...]]:
    """Its key, its values, and their run and step axes."""
    given = [key for key in LAYOUTS if key in fields]
    if len(given) != 1:
        detail = f"The upload has {' and '.join(given) or 'no gradient summary'}."
        raise Invalid(detail, given[-1] if given else "trace", f"Give one of {listed(LAYOUTS)}.")
    key, layout = given[0], LAYOUTS[given[0]]
    values = read.numbers(fields[key], key)
    shape, axes = f"{key} has shape {list(values.shape)}", values.ndim - len(layout) + 1
    if not values.size:
        raise Invalid(f"{shape}: it is empty.", key)
    if axes not in (1, 2) or (key == "covariance" and values.shape[-1] != values.shape[-2]):
        fix = "One run may leave out the first axis."
        raise Invalid(f"{shape}, but must be [runs, {', '.join(layout)}].", key, fix)
    if key == "gradient_samples" and values.shape[-2] < 2:
        raise Invalid(f"{shape}, but a variance needs at least 2 gradients a step.", key)
    return key, values, values.shape[:axes]


def _lengths(fields: read.Fields, key: str, leading: tuple[int, ...]) -> Array:
    """The steps of each run."""
    if "lengths" not in fields:
        lengths = np.broadcast_to(leading[-1], leading[:-1] or 1)
    else:
        lengths = _whole(fields["lengths"], "lengths").reshape(-1)
        if len(leading) > 1 or not lengths.all() or lengths.sum() != leading[0]:
            detail = f"lengths must be above 0 and add up to the steps in {key}, {list(leading)}."
            raise Invalid(detail, "lengths", f"With lengths, {key} has no run axis.")
    if len(lengths) > MAX_RUNS:
        detail = f"{key} has {len(lengths):,} runs; the limit is {MAX_RUNS:,}."
        raise TooLarge(detail, key, SPLIT_IT)
    return lengths


def _form(fields: read.Fields, query: Mapping[str, Any], key: str, last_axis: int) -> Form:
    summary = cast(Summary, "trace" if key == "gradient_samples" else key)
    update = read.single(fields, query, "update", "joint")
    if update not in get_args(Update):
        raise Invalid(f"update is {shown(update)}, not {listed(get_args(Update))}.", "update")

    stated = _count(fields, query, "dimension", MAX_DIMENSION["trace"])
    dimension = stated if key == "trace" else last_axis
    if dimension is None:
        fix = "Give the number of weights that a step changes."
        raise Invalid("dimension is required with trace.", "dimension", fix)
    if stated not in (None, dimension):
        raise Invalid(f"dimension is {stated}, but {key} has {dimension}.", "dimension")
    if dimension > (most := MAX_DIMENSION[summary]):
        detail = f"{key} has dimension {dimension:,}; the limit is {most:,}."
        raise TooLarge(detail, key, "Send the trace instead.")

    query_samples = _count(fields, query, "query_samples", MAX_CELLS)
    inner_steps = _count(fields, query, "inner_steps", MAX_STEPS)
    if update == "outer":
        inner_steps = inner_steps or 1
        if query_samples is None:
            raise Invalid("query_samples is required with update=outer.", "query_samples")
    elif query_samples or inner_steps:
        field = "query_samples" if query_samples else "inner_steps"
        raise Invalid(f"{field} belongs to update=outer, but update is {update}.", field)
    return Form(cast(Update, update), summary, dimension, query_samples, inner_steps)


def _count(fields: read.Fields, query: Mapping[str, Any], field: str, most: int) -> int | None:
    if not (text := read.single(fields, query, field, "")):
        return None
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= most):
        raise Invalid(f"{field} is {shown(text)}, not a whole number from 1 to {most:,}.", field)
    return int(text)


def _refuse_first(bad: Array, field: str, fault: str, fix: str | None = None) -> None:
    if bad.any():
        position = read.first_position(bad)
        raise Invalid(f"{at(field, position)} {fault}.", field, fix, position or None)


def _refuse_negative(values: Array, field: str) -> None:
    _refuse_first(values < 0, field, "is negative")


def _whole(value: Any, field: str) -> Array:
    values = read.finite(read.numbers(value, field), field).astype(np.float64)
    bad = (values % 1 != 0) | (values < 0) | (values > MAX_STEPS)
    _refuse_first(bad, field, f"is not a whole number from 0 to {MAX_STEPS:,}")
    return values.astype(np.int64)


def _spread(values: Array, field: str, leading: tuple[int, ...]) -> Array:
    """One value for each step of each run."""
    if values.shape not in ((), leading[-1:], leading):
        wanted = " or ".join(dict.fromkeys(str(list(x)) for x in (leading[-1:], leading)))
        detail = f"{field} has shape {list(values.shape)}, but must be one value or {wanted}."
        raise Invalid(detail, field)
    return np.broadcast_to(values, leading).reshape(-1)


def _per_step(fields: read.Fields, field: str, leading: tuple[int, ...]) -> Array:
    if field not in fields:
        raise Invalid(f"{field} is required.", field, "Give one value, or one for each step.")
    values = read.finite(read.numbers(fields[field], field), field)
    _refuse_negative(values, field)
    return _spread(values, field, leading)


def _starts(
    fields: read.Fields, leading: tuple[int, ...], lengths: Array, firsts: Array
) -> list[int]:
    """The first step of each run, whose rows begin at `firsts`."""
    given = _whole(fields.get("step", 0), "step")
    steps = _spread(given, "step", leading)
    if given.ndim:
        skips = np.diff(steps, prepend=0) != 1
        skips[firsts] = False
        fix = "Log every step: a sum over only some would be too small to be a bound."
        skips = skips[: given.size].reshape(given.shape)
        _refuse_first(skips, "step", "does not follow the step before it", fix)
    if (steps[firsts] + lengths).max() > MAX_STEPS:
        raise TooLarge(f"A run has at most {MAX_STEPS:,} steps.", "step")
    return list(steps[firsts].tolist())


def _check_covariances(matrices: Array, leading: tuple[int, ...]) -> None:
    chunk = max(1, 2**18 // matrices[0].size)
    lopsided, indefinite = np.zeros((2, len(matrices)), bool)
    for start in range(0, len(matrices), chunk):
        own = slice(start, start + chunk)
        part = matrices[own].astype(np.float64)
        # As correlations, so that one large variance cannot hide a fault among the small ones.
        variances = part.diagonal(axis1=1, axis2=2)
        scale = np.sqrt(np.maximum(variances, 1e-200))
        part = np.clip(part / scale[:, :, None] / scale[:, None, :], -2, 2)
        lopsided[own] = np.abs(part - part.mT).max(axis=(1, 2)) > ROUNDING
        eigenvalues = np.linalg.eigvalsh(part)
        indefinite[own] = eigenvalues[:, 0] < -ROUNDING * eigenvalues[:, -1]
        indefinite[own] |= (variances < 0).any(axis=1)
    _refuse_first(lopsided.reshape(leading), "covariance", "is not symmetric")
    fix = "Compute it in float64, or send variances."
    _refuse_first(indefinite.reshape(leading), "covariance", "is not positive semi-definite", fix)


def _check_scale(rows: Array, leading: tuple[int, ...]) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        fits = signal_to_noise(rows) * rows[:, VALUES].max(axis=1) <= MAX_SCALED
    fault = "is so small beside the learning rate and the gradient that the term overflows"
    _refuse_first(~fits.reshape(leading), "noise", fault, "If the step has no noise, send 0.")
