"""Puts a table's rows, in any order, into one `Log` for each loss name and step."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from services.arrays import Array
from services.errors import Invalid, shown
from services.logs.limits import MAX_RUNS, check_size
from services.logs.log import Log
from services.logs.tables.header import LOSS_COLUMNS, Table
from services.logs.tables.values import Labels, as_id, as_step, coins, distinct, labels, losses

MAX_SERIES = 10_000
EVERY_CELL = "A table needs one row for each task and sample of each run."
# Each with its parser, and its default when it is in neither the table nor the query.
IDENTITY: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "loss": (as_id, "loss"),
    "step": (as_step, 0),
    "supersample": (as_id, None),
    "run": (as_id, None),
}
Entry = dict[str, Any]  # one run under one loss name and step


def to_logs(table: Table, query: Mapping[str, Any]) -> list[Log]:
    if not len(table.numbers):
        raise Invalid("The table has no rows.", "body")
    roles = [losses(table, column) for column in LOSS_COLUMNS if column in table.columns]
    entry_codes, entries = _entries(table, query)
    tasks, samples = _axis(table, "task"), _axis(table, "sample")
    shape = len(entries), len(tasks.values), len(samples.values)
    check_size(*shape, "body")
    place = (entry_codes.astype(np.int64) * shape[1] + tasks.codes) * shape[2] + samples.codes

    def cell(at: int) -> str:
        entry, task, sample = np.unravel_index(at, shape)
        parts = {key: entries[entry][key] for key in IDENTITY if key in table.columns}
        parts |= {"task": tasks.values[task], "sample": samples.values[sample]}
        return ", ".join(f"{key} {shown(value, 40).strip(chr(39))}" for key, value in parts.items())

    row_at = _row_of_each_cell(table, place, shape, cell)
    masks = coins(table, "sample_mask")[row_at]
    if "task_mask" in table.columns:
        task_mask = coins(table, "task_mask")[row_at]
        if (differs := task_mask != task_mask[:, :, :1]).any():
            row = row_at.flat[differs.argmax()]
            raise table.invalid(
                "task_mask", row, "another row of that run and task has the other side"
            )
        masks |= task_mask << 1

    series: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        series[entry["loss"], entry["step"]].append(index)
    if len(series) > MAX_SERIES:
        raise Invalid(
            f"The table has more than {MAX_SERIES:,} pairs of loss name and step.", "step"
        )
    return [
        Log(
            losses=np.stack([values[row_at[own]] for values in roles], axis=1),
            masks=masks[own],
            supersamples=[entries[index]["supersample"] for index in own],
            runs=[entries[index]["run"] for index in own],
            loss=loss,
            step=step,
        )
        for (loss, step), own in series.items()
    ]


def _entries(table: Table, query: Mapping[str, Any]) -> tuple[Array, list[Entry]]:
    """Each row's index among the distinct entries, and those."""
    codes, entries = np.zeros(len(table.numbers), np.int32), [Entry()]
    for key, (parse, default) in IDENTITY.items():
        asked = query.get(key)
        if key not in table.columns:
            if asked is None and default is None:
                raise Invalid(f"{key} is required.", key, f"Add the column, or ?{key}= to the URL.")
            entries = [entry | {key: default if asked is None else asked} for entry in entries]
            continue
        own, values = labels(table, key, parse, MAX_RUNS)
        for index, value in enumerate(values):
            if asked not in (None, value):
                fault = f"the query says {shown(asked)}"
                raise table.invalid(key, (own == index).argmax(), fault, "Give it in one place.")
        codes, joint = distinct(codes.astype(np.int64) * len(values) + own)
        check_size(len(joint), 1, 1, "body")
        entries = [
            entries[k // len(values)] | {key: values[k % len(values)]} for k in joint.tolist()
        ]
    return codes, entries


def _axis(table: Table, column: str) -> Labels:
    """Tasks or samples in their natural order. They may count from 0 or 1, or have names."""
    codes, values = labels(table, column, as_id)

    def natural(index: int) -> tuple[list[Any], str]:
        pieces = re.split(r"(\d+)", values[index])
        return [int(x) if k % 2 else x for k, x in enumerate(pieces)], values[index]

    order = sorted(range(len(values)), key=natural)
    values = [values[index] for index in order]
    if all(value.isdecimal() for value in values):
        first, last = int(values[0]), int(values[-1])
        # A count with a few holes has lost rows. Sparse numbers are names.
        if first <= 1 and len(values) <= last - first < 2 * len(values):
            absent = min(set(range(first, last)) - set(map(int, values)))
            raise Invalid(f"No row has {column} {absent}.", column, EVERY_CELL)
    return Labels(np.argsort(order).astype(np.int32)[codes], values)


def _row_of_each_cell(
    table: Table, place: Array, shape: tuple[int, int, int], cell: Callable[[int], str]
) -> Array:
    if len(place) == np.prod(shape):
        row_at = np.full(shape, -1, np.int32)
        row_at.reshape(-1)[place] = np.arange(len(place), dtype=np.int32)
        if row_at.min() >= 0:
            return row_at
    rows = place.argsort(kind="stable")
    ordered = place[rows]
    if (repeats := ordered[1:] == ordered[:-1]).any():
        first, second = rows[repeats.argmax() :][:2]
        both = f"{table.where(first)} and {table.where(second)}"
        detail = f"The cell at {cell(place[first])} is in {both}."
        fix = f"{EVERY_CELL} Tell runs apart with supersample, loss and step columns."
        raise Invalid(detail, "body", fix, table.numbers[[first, second]].tolist())
    absent = int((ordered == np.arange(len(ordered))).sum())
    raise Invalid(f"The cell at {cell(absent)} is missing.", "body", EVERY_CELL)
