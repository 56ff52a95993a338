"""An upload's fields, from .npz or JSON, and checked reading of each kind of field."""

import difflib
import json
from collections.abc import Collection, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from models.analyses import MAX_LOSS
from models.common import MAX_STEP, checked_label
from services.arrays import Array, Bits
from services.errors import Invalid, TooLarge, at, listed, shown
from services.logs.json_object import read_object
from services.logs.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, MAX_RUNS
from services.logs.npz import read_npz

Fields = dict[str, Any]


def read_fields(body: bytes, known: Collection[str]) -> Fields:
    """The fields of an .npz or a JSON object. A null counts as absent."""
    is_npz = body.startswith(b"PK")
    pairs = read_npz(body) if is_npz else read_object(body, "body", arrays=True).items()
    fields: Fields = {}
    for written, value in pairs:
        key = written.strip().lower()
        if key not in known:
            raise unknown_name(written, known, "key")
        if key in fields:
            raise Invalid(f"{key} is given twice.", key, "Keep one.")
        fields[key] = value
    return {key: value for key, value in fields.items() if value is not None}


def unknown_name(name: str, known: Collection[str], kind: str) -> Invalid:
    close = difflib.get_close_matches(name[:60].lower(), list(known), 1)
    fix = f"Did you mean {close[0]}?" if close else f"The {kind}s are {listed(known, 20)}."
    return Invalid(f"{shown(name)} is not a known {kind}.", name[:60], fix)


def first_position(found: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(found.argmax(), found.shape)))


def _refuse_where(bad: Array, values: Array, field: str, rule: str, fix: str | None) -> None:
    if bad.any():
        position = first_position(bad)
        raise Invalid(f"{at(field, position)} is {values[position]}; {rule}.", field, fix, position)


def _first_irregular(value: Any, field: str) -> Invalid:
    """Finds why nested lists are not an array of numbers."""
    lengths: list[int] = []
    inner = value
    while isinstance(inner, list) and len(lengths) < 8:
        lengths.append(len(inner))
        inner = inner[0] if inner else None

    def search(item: Any, position: tuple[int, ...]) -> Invalid | None:
        where, depth = at(field, position), len(position)
        if depth == len(lengths):
            try:
                float(item)
            except (TypeError, ValueError, OverflowError):
                return Invalid(f"{where} is {shown(item)}, not a number.", field, None, position)
            return None
        if not isinstance(item, list) or len(item) != lengths[depth]:
            detail = f"{where} must be a list of {lengths[depth]}, like the first at its depth."
            return Invalid(detail, field, "Give every row the same length.", position)
        found = (search(child, (*position, index)) for index, child in enumerate(item))
        return next(filter(None, found), None)

    return search(value, ()) or Invalid(f"{field} is not an array of numbers.", field)


def numbers(value: Any, field: str) -> Array:
    if not isinstance(value, np.ndarray):
        try:
            array = np.array(value, np.float64)
        except (TypeError, ValueError, OverflowError):
            raise _first_irregular(value, field) from None
        if (missing := np.isnan(array)).any():  # NumPy reads a null as NaN
            position = first_position(missing)
            if reduce(getitem, position, value) is None:
                fix = "Many libraries write NaN and infinity as null."
                raise Invalid(f"{at(field, position)} is null, not a number.", field, fix, position)
        return array
    if value.dtype.kind not in "biuf":
        raise Invalid(f"{field} holds text, not numbers.", field, "Save it with a numeric dtype.")
    return value


def finite(values: Array, field: str, fix: str | None = None) -> Array:
    """`values`, in a dtype that float64 holds exactly."""
    if (values.dtype.kind != "f" and values.itemsize < 8) or not values.size:
        return values
    largest = np.maximum(abs(float(values.min())), abs(float(values.max())))
    if not largest <= MAX_LOSS:
        _refuse_where(~np.isfinite(values), values, field, "it must be finite", fix)
        too_large = np.abs(values) > MAX_LOSS
        _refuse_where(too_large, values, field, f"the largest size allowed is {MAX_LOSS}", fix)
    if values.itemsize > 8 or (values.dtype.kind != "f" and largest >= 2**53):
        narrow = values.astype(np.float64)
        inexact = narrow != values if values.dtype.kind == "f" else np.abs(narrow) >= 2**53
        _refuse_where(inexact, values, field, "float64 cannot hold it", "Convert it to float64.")
        return narrow
    return values


def mask(value: Any, field: str) -> Bits:
    values = numbers(value, field)
    ones: Array = values == 1
    if np.count_nonzero(values) != np.count_nonzero(ones):
        fix = "A mask names the side trained on: 0 or 1."
        _refuse_where(~ones & (values != 0), values, field, "masks must be 0 or 1", fix)
    return ones.view(np.uint8)


def identifier(value: Any, field: str, position: tuple[int, ...] = ()) -> str:
    """An id as text, so that 1, 1.0 and "1" are one."""
    try:
        if isinstance(value, float) and value.is_integer() and abs(value) <= MAX_STEP:
            value = int(value)
        if isinstance(value, bytes):
            value = value.decode()
        if isinstance(value, bool) or not isinstance(value, int | str):
            raise ValueError("must be text or a whole number")
        return checked_label(str(value))
    except ValueError as error:
        detail = f"{at(field, position)} is {shown(value)}: {error}."
        raise Invalid(detail, field, None, position or None) from error


def _items(value: Any, field: str) -> list[Any]:
    if not isinstance(value, np.ndarray):
        return value if isinstance(value, list) else [value]
    if value.ndim > 1 or value.size > MAX_RUNS:
        raise Invalid(f"{field} has shape {list(value.shape)}, not one value a run.", field)
    if value.dtype.kind == "U" and value.reshape(-1).view(np.uint32).max(initial=0) > 0x10FFFF:
        raise Invalid(f"{field} is not valid text.", field)
    return list(value.reshape(-1).tolist())


def _agreed(fields: Fields, query: Mapping[str, Any], field: str) -> list[str] | None:
    """A field that may be in the body, in the query, or the same in both."""
    asked = None if query.get(field) is None else str(query[field])
    if field not in fields:
        return None if asked is None else [asked]
    items = _items(fields[field], field)
    texts = [identifier(x, field, (k,) * (len(items) > 1)) for k, x in enumerate(items)]
    for text in texts if asked is not None else ():
        if text != asked:
            detail = f"{field} is {shown(text)} in the body but {shown(asked)} in the query."
            raise Invalid(detail, field, "Give it in one place.")
    return texts


def identities(
    fields: Fields, query: Mapping[str, Any], count: int
) -> tuple[list[str], list[str] | None]:
    """The supersample of each of `count` runs, and their ids if given."""
    supersamples, runs = _agreed(fields, query, "supersample"), _agreed(fields, query, "run")
    if supersamples is None:
        fix = "Add it to the file or as ?supersample=. Runs share it only if their data are equal."
        raise Invalid("supersample is required.", "supersample", fix)
    if len(supersamples) == 1:
        supersamples *= count
    for field, given in (("supersample", supersamples), ("run", runs)):
        if given is not None and len(given) != count:
            detail = f"{field} has {len(given)} values for {count} runs."
            raise Invalid(detail, field, "Give one for each run.")
    return supersamples, runs


def single(fields: Fields, query: Mapping[str, Any], field: str, default: str) -> str:
    texts = _agreed(fields, query, field)
    if texts is not None and len(set(texts)) != 1:
        raise Invalid(f"{field} must be one value.", field, f"Send one upload for each {field}.")
    return texts[0] if texts else default


def step_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) <= MAX_STEP):
        raise Invalid(f"step is {shown(text)}, not a whole number from 0 to 2^53.", "step")
    return int(text)


def _depth(value: Any, room: int) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max((_depth(item, room - 1) for item in inner), default=0) if room else 1


def config(fields: Fields) -> dict[str, Any] | None:
    value = fields.get("config")
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "SU":
        value = _items(value, "config")[0]
    if isinstance(value, str | bytes):
        value = read_object(value, "config", arrays=False)
    if value is None:
        return None
    if not isinstance(value, dict):
        raise Invalid("config must be a JSON object.", "config", "In an .npz, use json.dumps.")
    if _depth(value, MAX_CONFIG_DEPTH) > MAX_CONFIG_DEPTH:
        raise Invalid(f"config is nested more than {MAX_CONFIG_DEPTH} deep.", "config")
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except ValueError as error:
        detail = "config holds NaN, infinity or broken text, which JSON cannot carry."
        raise Invalid(detail, "config", 'Write it as a string, such as "inf".') from error
    if size > MAX_CONFIG_BYTES:
        raise TooLarge(f"config has {size:,} bytes; the limit is 64 KiB.", "config")
    return value
