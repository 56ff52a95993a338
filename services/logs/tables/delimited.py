"""Reads CSV and TSV. Every column is read as text, because guessed types lose data."""

import csv
import re
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from services.errors import Invalid, shown
from services.logs.tables.header import (
    HEADER,
    LOSS_COLUMNS,
    Table,
    check_rows,
    places,
    required_columns,
)

SEPARATORS = ",\t;| "
HEADER_LINES = 100  # a title, notes or empty rows may come first
HEAD_BYTES = 2**18
MAX_SKIPPED_LINES = 1_000_000
_LINE = re.compile(rb"([^\r\n]*)(\r\n|\r|\n|\Z)")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator), [])
    except csv.Error:
        return []


def _is_filler(line: str) -> bool:
    return line.lstrip('"').startswith("#") or not line.strip(f'{SEPARATORS}"\x1a\xa0')


def _find_header(body: bytes) -> tuple[str, list[str], int, int]:
    """The separator, the names, the header's line number, and where the rows start."""
    matches = list(islice(_LINE.finditer(body[:HEAD_BYTES]), HEADER_LINES))
    lines = [match[1].decode("utf-8-sig", "replace") for match in matches]
    # NumPy writes its header as a comment. A note that lists the columns ranks below a real one.
    scores = {
        (index, separator): (required_columns(_cells(line, separator)), not _is_filler(line))
        for index, line in enumerate(lines)
        for separator in SEPARATORS
    }
    index, separator = max(scores, key=scores.__getitem__)
    if scores[index, separator][0] < 2 or "\0" in lines[index]:
        if start := next((k for k, line in enumerate(lines) if line.lstrip().startswith("{")), 0):
            detail = f"JSON starts on line {start + 1}, and nothing may come before it."
            raise Invalid(detail, "body", "Remove any comment, title or Markdown fence.")
        detail = "The body is not an .npz, JSON, Parquet, or a UTF-8 table with a header."
        raise Invalid(detail, "body", HEADER)
    names = _cells(lines[index].removeprefix("# "), separator)
    first = next((_cells(x, separator) for x in lines[index + 1 :] if not _is_filler(x)), names)
    if len(first) == len(names) + 1:
        # R writes row names with no heading over them; others end each row with a separator.
        named_rows = first[-1].strip() and f'"{first[0]}"{separator}' in "".join(lines[index + 1 :])
        names = ["", *names] if named_rows else [*names, ""] if not first[-1].strip() else names
    elif not any(name.strip() for name in names[len(first) :]):
        names = names[: len(first)]
    return separator, names, index + 1, matches[index].end()


def read_delimited(body: bytes) -> Table:
    check_rows(max(body.count(end) if end in body else 0 for end in (b"\n", b"\r")))
    separator, names, header_line, start = _find_header(body)
    wanted = places(names)
    if start == len(body):
        raise Invalid("The table has no rows.", "body")
    labels = pa.dictionary(pa.int32(), pa.string())
    types = {str(k): pa.string() if name in LOSS_COLUMNS else labels for name, k in wanted.items()}
    read, skipped = _read_rows(
        pa.py_buffer(body)[start:], separator, len(names), types, header_line
    )
    numbers = np.delete(np.arange(len(read) + len(skipped)), skipped) + header_line + 1
    read = read.rename_columns(list(wanted))
    try:  # a row with a train loss is no filler, and usually every row has one
        place = read.column_names.index("train_loss")
        read = read.set_column(place, "train_loss", read[place].cast(pa.float64()))
    except pa.ArrowInvalid:
        filler = _filler_rows(read, [names[k] for k in wanted.values()], min(wanted.values()) == 0)
        read, numbers = read.filter(~filler), numbers[~filler]
    return Table(dict(zip(wanted, read.columns, strict=True)), "line", numbers)


def _read_rows(
    rows: pa.Buffer, separator: str, width: int, types: dict[str, Any], header_line: int
) -> tuple[pa.Table, list[int]]:
    """The columns of `types`, and the places of the filler lines that had too few values."""
    skipped: list[int] = []
    faults: list[Invalid] = []

    def on_uneven(row: Any) -> str:
        if _is_filler(row.text) and len(skipped) < MAX_SKIPPED_LINES:
            skipped.append(row.number - 1)
            return "skip"
        line = header_line + row.number
        detail = f"Line {line} has {row.actual_columns} values, not {width}: {shown(row.text)}."
        faults.append(Invalid(detail, "body", "Give every row a value for each column.", [line]))
        return "error"

    def read(threads: bool) -> pa.Table:
        return arrow_csv.read_csv(
            rows,
            arrow_csv.ReadOptions(use_threads=threads, column_names=list(map(str, range(width)))),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else on_uneven,
            ),
            arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )

    with suppress(pa.ArrowException):
        return read(threads=True), skipped
    try:  # Arrow knows line numbers only on one thread
        return read(threads=False), skipped
    except pa.ArrowException as error:
        detail = f"The table cannot be read: {str(error)[:150]}."
        fix = "Save it as UTF-8, with a row for each cell under the header."
        raise faults[0] if faults else Invalid(detail, "body", fix) from None


def _filler_rows(read: pa.Table, headings: list[str], has_first_column: bool) -> Any:
    """Rows with no value, notes, and the header again, as joining files leaves it."""
    filler = np.zeros(len(read), bool)
    loss = compute.utf8_trim_whitespace(read["train_loss"])
    heading = headings[read.column_names.index("train_loss")].strip()
    suspects = np.flatnonzero(compute.is_in(loss, pa.array(["", heading])).to_numpy())
    if len(suspects):
        empty = repeated = np.ones(len(suspects), bool)
        for place, (column, name) in enumerate(
            zip(read.take(suspects).columns, headings, strict=True)
        ):
            text = compute.utf8_trim(column.cast(pa.string()), " \t\ufeff\xa0")
            blank = compute.equal(text, "").to_numpy()
            if place == 0 and has_first_column:
                blank = blank | compute.starts_with(text, "#").to_numpy()
            empty, repeated = empty & blank, repeated & compute.equal(text, name.strip()).to_numpy()
        filler[suspects] = empty | repeated
    return filler
