"""Checks the fields of an upload against each other and makes a `Log` of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from services.arrays import Array, Bits
from services.errors import Invalid
from services.logs import fields as read
from services.logs.limits import MAX_DECODED_BYTES, check_decoded, check_size
from services.logs.log import Log, pack_masks
from services.logs.parts import is_zero_one
from services.logs.sides import to_roles

# Each layout's shape for one run.
LAYOUTS = {
    "losses": ("tasks", 2, "samples", 2),
    "loss_pairs": ("tasks", "samples", 2),
    "train_losses": ("tasks", "samples"),
    "test_losses": ("tasks", "samples"),
}
KEYS = (*LAYOUTS, "task_mask", "sample_mask", "supersample", "run", "loss", "step", "config")
SAFE_MASK_BITS = 32
DIVERGED = "Leave out the run that diverged, or clip its losses."


def validate(fields: read.Fields, query: Mapping[str, Any]) -> Log:
    given = [key for key in LAYOUTS if key in fields]
    if given not in (["losses"], ["loss_pairs"], ["train_losses", "test_losses"]):
        detail = f"The upload has {' and '.join(given) or 'no losses'}."
        fix = "Give losses, or loss_pairs, or both train_losses and test_losses."
        raise Invalid(detail, given[0] if given else "losses", fix)
    key = given[0]
    arrays = [read.numbers(fields[name], name) for name in given]
    run_axis, tasks, samples = _sizes(arrays[0], key)
    if arrays[-1].shape != arrays[0].shape:
        shapes = f"{list(arrays[-1].shape)}, but train_losses has {list(arrays[0].shape)}"
        raise Invalid(f"test_losses has shape {shapes}.", "test_losses")
    count = run_axis[0] if run_axis else 1
    check_size(count, tasks, samples, key)
    arrays = [read.finite(x, name, DIVERGED) for x, name in zip(arrays, given, strict=True)]
    _check_stored_size(arrays, key)

    task_mask, sample_mask = _masks(fields, key, run_axis, tasks, samples)
    supersamples, runs = read.identities(fields, query, count)
    bits = tasks * ("task_mask" in fields) + sample_mask[0].size
    if runs is None and count == 1 and bits < SAFE_MASK_BITS:
        detail = f"A single run with only {bits} mask bits cannot be told from others by its masks."
        raise Invalid(detail, "run", "Give its id as run, in the file or as ?run=.")

    masks = pack_masks(task_mask, sample_mask)
    arrays = arrays if run_axis else [x[None] for x in arrays]
    return Log(
        losses=np.stack(arrays, axis=1) if len(arrays) == 2 else to_roles(arrays[0], masks),
        masks=masks,
        supersamples=supersamples,
        runs=runs,
        loss=read.single(fields, query, "loss", "loss"),
        step=read.step_number(read.single(fields, query, "step", "0")),
        config=read.config(fields),
    )


def _sizes(losses: Array, key: str) -> tuple[tuple[int, ...], int, int]:
    """The run axis, which is empty if it was left out, and the tasks and samples."""
    layout = LAYOUTS[key]
    run_axis, own = losses.shape[: -len(layout)], losses.shape[-len(layout) :]
    shape = f"{key} has shape {list(losses.shape)}"
    if not losses.size:
        raise Invalid(f"{shape}: there are no runs, or no cells in them.", key)
    fits = len(own) == len(layout) and len(run_axis) <= 1
    if not fits or any(want == 2 != size for want, size in zip(layout, own, strict=True)):
        wanted = ", ".join(map(str, layout))
        fix = "One run may leave out the first axis."
        raise Invalid(f"{shape}, but must be [runs, {wanted}].", key, fix)
    return run_axis, own[0], own[layout.index("samples")]


def _check_stored_size(arrays: list[Array], key: str) -> None:
    """Narrow losses other than 0 and 1 widen to float32 when they are stored."""
    size = sum(4 * x.size for x in arrays)
    if size > MAX_DECODED_BYTES and not all(map(is_zero_one, arrays)):
        check_decoded(size, key)


def _masks(
    fields: read.Fields, key: str, run_axis: tuple[int, ...], tasks: int, samples: int
) -> tuple[Bits, Bits]:
    """The masks as [K, n] and [K, n or 1, 2 or 1, m]."""
    count = run_axis[0] if run_axis else 1

    def shaped(field: str, shapes: list[tuple[int, ...]]) -> Bits:
        values = read.mask(fields[field], field) if field in fields else None
        if values is not None and values.shape in [run_axis + shape for shape in shapes]:
            return values.reshape(count, *values.shape[len(run_axis) :])
        wanted = " or ".join(str([*run_axis, *shape]) for shape in shapes)
        if values is None:
            raise Invalid(f"{field} is required.", field, f"Add the sides trained on, as {wanted}.")
        detail = f"{field} has shape {list(values.shape)}, but {key} needs {wanted}."
        raise Invalid(detail, field, f"Give {field} a run axis if and only if {key} has one.")

    full = key == "losses"
    if full or "task_mask" in fields:
        task_mask = shaped("task_mask", [(tasks,)])
    else:
        task_mask = np.zeros((count, tasks), np.uint8)
    shapes = [(samples,), (tasks, samples), (tasks, 2, samples)]
    sample_mask = shaped("sample_mask", shapes if full else shapes[:2])
    per_task = tasks if sample_mask.ndim > 2 else 1
    return task_mask, sample_mask.reshape(count, per_task, -1, samples)
