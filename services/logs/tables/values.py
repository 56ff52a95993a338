"""A table's columns as labels, coins and losses. Labels are parsed once per distinct value."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from models.analyses import MAX_LOSS
from models.common import MAX_STEP
from services.arrays import Array, Bits
from services.errors import Invalid
from services.logs import fields
from services.logs.limits import MAX_CELLS
from services.logs.tables.header import Table
from services.logs.validate import DIVERGED

# Whole numbers as pandas and R write floats: 3.0, 3,0 and 1e+05.
_WHOLE_FLOAT = re.compile(r"[+-]?(\d+[.,](0{1,2}|0{4,})|\d([.,]\d+)?[eE]\+\d\d)")
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_COINS = {"0": 0, "1": 1, "false": 0, "true": 1}


class Labels(NamedTuple):
    codes: Array  # for each row, an index into `values`
    values: list[Any]


def distinct(keys: Array) -> tuple[Array, Array]:
    """Each key's index among the distinct ones, and those, in order of first appearance."""
    encoded = pa.array(keys).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy()


def _encoded(table: Table, column: str) -> pa.DictionaryArray:
    values = table.columns[column]
    if values.null_count:
        raise table.invalid(column, values.is_null().to_numpy().argmax(), "it needs a value")
    if not pa.types.is_dictionary(values.type):
        values = (values.cast("f8") if values.type == pa.float16() else values).dictionary_encode()
    return values.combine_chunks()


def labels(table: Table, column: str, parse: Callable[[Any], Any], most: int = MAX_CELLS) -> Labels:
    """`parse` raises ValueError or Invalid with what is wrong. Equal results share a code."""
    encoded = _encoded(table, column)
    indices = encoded.indices.to_numpy()
    used = np.flatnonzero(np.bincount(indices))
    if len(used) > most:
        raise Invalid(
            f"{column} has {len(used):,} different values; the limit is {most:,}.", column
        )
    codes, found = np.zeros(len(encoded.dictionary), np.int32), dict[Any, int]()
    for index, value in zip(used, encoded.dictionary.take(used).to_pylist(), strict=True):
        try:
            codes[index] = found.setdefault(parse(value), len(found))
        except ValueError as error:
            raise table.invalid(column, (indices == index).argmax(), str(error)) from None
    return Labels(codes[indices], list(found))


def as_id(value: Any) -> str:
    if isinstance(value, str):
        value = value.strip()
        if _WHOLE_FLOAT.fullmatch(value):
            value = float(value.replace(",", "."))
        elif value in ("NA", "nan", "NaN"):
            value = None
    try:
        return fields.identifier(value, "id")
    except Invalid:
        raise ValueError("it must be a whole number or a short line of text") from None


def as_step(value: Any) -> int:
    text = as_id(value)
    if not (text.isascii() and text.isdigit() and int(text) <= MAX_STEP):
        raise ValueError("it must be a whole number from 0 to 2^53, with no separators")
    return int(text)


def _as_coin(value: Any) -> int:
    text = re.sub(r"[.,]0*(e\+0+)?$", "", str(value).strip().lower())
    if text not in _COINS:
        raise ValueError("masks must be 0 or 1")
    return _COINS[text]


def coins(table: Table, column: str) -> Bits:
    codes, values = labels(table, column, _as_coin)
    bits: Bits = np.array(values, np.uint8)[codes]
    return bits


def losses(table: Table, column: str) -> Array:
    values = table.columns[column]
    if pa.types.is_dictionary(values.type) or values.null_count:
        encoded = _encoded(table, column)
        indices = encoded.indices.to_numpy()
        numbers = _numbers(table, column, encoded.dictionary, lambda k: (indices == k).argmax())[
            indices
        ]
    else:
        numbers = _numbers(table, column, values, int)
    if not (allowed := np.abs(numbers) <= MAX_LOSS).all():
        raise table.invalid(
            column, allowed.argmin(), f"a loss must be finite, and at most {MAX_LOSS}", DIVERGED
        )
    return np.asarray(numbers)


def _numbers(table: Table, column: str, values: Any, row_of: Callable[[Any], Any]) -> Array:
    try:
        return np.asarray(values.cast(pa.float64()))
    except pa.ArrowInvalid:
        text = compute.utf8_lower(compute.utf8_trim_whitespace(values.cast(pa.string())))

    def refuse(bad: Any, fault: str, fix: str | None = None) -> None:
        if np.any(bad):
            raise table.invalid(column, row_of(np.argmax(bad)), fault, fix)

    commas = np.asarray(compute.match_substring(text, ","))
    if commas.any():
        fix = "Write numbers with a decimal point and no thousands separator."
        points = np.asarray(compute.match_substring(text, "."))
        refuse(commas & points.any(), "the column has both decimal points and commas", fix)
        grouped = np.asarray(compute.match_substring_regex(text, _THOUSANDS))
        refuse(commas & grouped[commas].all(), "the comma may mark decimals or thousands", fix)
    for written, meant in ((",", "."), ("\N{MINUS SIGN}", "-")):
        text = compute.replace_substring(text, written, meant)
    for written, meant in (("true", "1"), ("false", "0")):
        text = compute.if_else(compute.equal(text, written), meant, text)
    refuse(~np.asarray(compute.match_substring_regex(text, _NUMBER)), "it must be a number")
    try:
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid as error:
        raise Invalid(
            f"{column} holds a number that float64 cannot: {str(error)[:99]}.", column
        ) from None
