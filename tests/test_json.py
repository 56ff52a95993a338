"""The quick reading of JSON arrays, against Python's own `json`."""

import json

import numpy as np
import pytest

from services.errors import Invalid
from services.logs import json_object
from services.logs.fields import numbers


@pytest.fixture(autouse=True)
def every_array_is_large(monkeypatch):
    monkeypatch.setattr(json_object, "SMALL_ARRAY", 0)


def read(text, arrays=True):
    return json_object.read_object(text.encode(), "body", arrays)


def outcome(text, arrays):
    try:
        return {key: numbers(value, key).tolist() for key, value in read(text, arrays).items()}
    except Invalid as refusal:
        return refusal.detail


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 3), (2, 1, 3, 1), (2, 3, 2, 4, 2)])
@pytest.mark.parametrize("style", [{}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_a_grid_is_read_to_the_last_bit(shape, style):
    rng = np.random.default_rng(0)
    grid = rng.normal(size=shape) * 10.0 ** rng.integers(-320, 300, shape)
    others = {"run": [2**70, 1], "config": {"layers": [[1, 2]], "note": "[[1]]"}, "loss": "]"}
    for members in ({"x": grid.tolist()} | others, others | {"x": grid.tolist()}):
        found = read(json.dumps(members, **style))
        np.testing.assert_array_equal(found["x"], grid, strict=True)
        assert isinstance(found.pop("x"), np.ndarray) and found == others


@pytest.mark.parametrize(
    "grid",
    [
        "[[1,2],[3],[4,5,6]]", "[[1],[]]", "[[],[]]", "[[1,2],3]", "[[[1]],[1]]", "[[1,]2]",
        "[[1,2]3]", "[[01]]", "[[1.]]", "[[+1]]", "[[1e999]]", "[[true,0]]", '[["1",2]]',
        "[[9007199254740993,18446744073709551615]]", "[[18446744073709551617]]", "[[1]],[[2]]",
        "[[1,null]]", "[[-Infinity]]", "[[1\u00a0]]", "[" * 9 + "1" + "]" * 9,
    ],
)  # fmt: skip
def test_an_odd_array_gets_the_same_answer_as_from_lists(grid):
    text = f'{{"x": {grid}, "y": 1}}'
    assert outcome(text, True) == outcome(text, False)


def test_a_mistyped_document_gets_the_same_answer_as_from_lists():
    rng, whole = np.random.default_rng(0), '{"x":[[[1,2.5],[3,4]],[[5,6],[7,8e1]]], "y":[[0],[1]]}'
    accepted = 0
    for _ in range(5000):
        text = list(whole)
        for place in rng.integers(0, len(text), rng.integers(1, 4)):
            text[place] = rng.choice(["", *'[[]],, 1-.e"{}', text[place] * 2])
        quick, plain = (outcome("".join(text), arrays) for arrays in (True, False))
        assert quick == plain or all("not valid JSON" in x for x in (quick, plain)), text
        accepted += isinstance(quick, dict)
    assert accepted > 100


def test_a_null_and_a_flood_of_keys_are_named():
    assert outcome('{"x": [[1, 2], [null, 4]]}', True) == "x[1, 0] is null, not a number."
    assert "more than 64 keys" in outcome(json.dumps(dict.fromkeys(range(65), 0)), True)
