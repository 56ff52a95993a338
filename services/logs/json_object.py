"""Reads a JSON object, with its arrays of numbers going straight into NumPy."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, pairwise
from typing import Any

import numpy as np
import simdjson

from services.arrays import Array
from services.errors import Invalid, shown
from services.logs.limits import MAX_FIELDS, check_decoded

MAX_AXES = 8
SMALL_ARRAY = 4096  # characters, which `json` reads as fast
_NUMBERS_AND_SPACE = b"0123456789+-.eE \t\r\n"

Scan = Callable[[str, int], tuple[Any, int]]


def read_object(text: bytes | str, field: str, arrays: bool) -> dict[str, Any]:
    """With `arrays`, a large member that is a grid of numbers comes back as an array of floats."""
    if isinstance(text, bytes):
        # Python's lists and floats take far more room than their text.
        size = 72 * (text.count(b"[") + text.count(b"{")) + 32 * text.count(b",")
        check_decoded(size, field, "Send an .npz, or fewer runs at a time.")
    try:
        decoder = _ArrayDecoder if arrays else json.JSONDecoder
        members = json.loads(text, cls=decoder, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"The {field} is not valid JSON: {str(error)[:150]}.", field) from error
    if not isinstance(members, dict):
        raise Invalid(f"The {field} must be one JSON object.", field)
    return members


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise Invalid(f"The JSON gives {shown(key)} twice.", key[:60], "Keep one.")
        members[key] = value
    return members


class _ArrayDecoder(json.JSONDecoder):
    """Python's lists are ten times as slow to build, and hold up every other request meanwhile."""

    parse_object: Callable[..., tuple[Any, int]]
    scan_once: Scan

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        if not s.startswith("{", idx):
            return super().raw_decode(s, idx)
        members = count(1)

        def member(text: str, start: int) -> tuple[Any, int]:
            if next(members) > MAX_FIELDS:
                raise Invalid(f"The JSON has more than {MAX_FIELDS} keys: it is not a log.", "body")
            return _grid_at(text, start) or self.scan_once(text, start)

        return self.parse_object((s, idx + 1), self.strict, member, None, self.object_pairs_hook)


def _grid_at(text: str, start: int) -> tuple[Array, int] | None:
    """The member at `start` and its end, if it is lists of lists of numbers, all of one length."""
    if not text.startswith("[", start):
        return None
    next_key = text.find('"', start)
    end = text.rfind("]", start, len(text) if next_key < 0 else next_key) + 1
    if end - start < SMALL_ARRAY:
        return None
    with suppress(ValueError, RuntimeError):  # `json` then finds the fault, and its place
        source = text[start:end].encode()
        shape = _shape(source.translate(None, _NUMBERS_AND_SPACE))
        if len(shape) > 1:  # a flat list may be of ids, which must stay whole numbers
            lists: Any = simdjson.Parser().parse(source)
            return np.frombuffer(lists.as_buffer(of_type="d")).reshape(shape), end
    return None


def _shape(marks: bytes) -> list[int]:
    """Of the grid that has just these brackets and commas, or nothing if there is none."""
    axes = min(len(marks) - len(marks.lstrip(b"[")), MAX_AXES)
    sizes = [marks.count(b",", 0, marks.index(b"]" * k)) + 1 for k in range(axes + 1)]
    shape, expected = [outer // inner for inner, outer in pairwise(sizes)], b""
    for length in shape:
        expected = b"[%b%b]" % ((expected + b",") * (length - 1), expected)
    return shape[::-1] if expected == marks else []
