"""A table's columns, however their names are spelt."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from services.arrays import Array
from services.errors import Invalid, listed, shown
from services.information.tables import ROLES
from services.logs.limits import check_decoded

LOSS_COLUMNS = tuple(f"{role}_loss" for role in ROLES)
REQUIRED = ("task", "sample", "sample_mask", *LOSS_COLUMNS[:2])
COLUMNS = ("run", *REQUIRED, "supersample", "task_mask", *LOSS_COLUMNS[2:], "loss", "step")
HEADER = f"The header must name run, {listed(REQUIRED)}."
BYTES_PER_ROW = 96  # while a table is put in order


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:60].lower())


_BY_SPELLING = {_squeezed(name): name for name in COLUMNS}


class Table(NamedTuple):
    columns: dict[str, pa.ChunkedArray]
    unit: str  # "line" or "row"
    numbers: Array  # of each row, as the user counts them

    def where(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def invalid(self, column: str, row: int, fault: str, fix: str | None = None) -> Invalid:
        value = self.columns[column][int(row)].as_py()
        detail = (
            f"{column} in {self.where(row)} is {'empty' if value in (None, '') else shown(value)}"
        )
        return Invalid(f"{detail}: {fault}.", column, fix, [self.numbers[row]])


def check_rows(rows: int) -> None:
    check_decoded(rows * BYTES_PER_ROW, "body")


def required_columns(names: Sequence[str]) -> int:
    return len({_BY_SPELLING.get(_squeezed(name)) for name in names}.intersection(REQUIRED))


def places(names: Sequence[str]) -> dict[str, int]:
    """Where each known column is. Others, such as a data frame's index, are ignored."""
    found: dict[str, int] = {}
    others = []
    for place, name in enumerate(names):
        column = _BY_SPELLING.get(_squeezed(name))
        if column is None:
            others.append(name)
        elif found.setdefault(column, place) != place:
            raise Invalid(f"The table has two columns named {column}.", column, "Keep one.")
    absent = [_squeezed(column) for column in COLUMNS if column not in found]
    for name in others:
        # Ignoring a misspelt optional column would change the result silently.
        if close := difflib.get_close_matches(_squeezed(name), absent, 1, cutoff=0.85):
            fix = f"Call it {_BY_SPELLING[close[0]]} or, to have it ignored, something less alike."
            raise Invalid(f"{shown(name)} is not a known column.", name[:60], fix)
    full = found.keys() & LOSS_COLUMNS[2:]
    for column in (*REQUIRED, *(("task_mask", *LOSS_COLUMNS[2:]) if full else ())):
        if column not in found:
            fix = HEADER if column in REQUIRED else f"A table with {min(full)} needs it."
            raise Invalid(f"The table has no column {column}.", column, fix)
    return found
