"""Multisets over a finite alphabet. I.i.d. draws matter only through how often each value came."""

import math
from collections.abc import Iterator
from itertools import chain, combinations_with_replacement, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from services.arrays import Array


def how_many(size: int, letters: float) -> float:
    """Up to 1e30, which is past every limit."""
    count = 1.0
    for k in range(1, int(min(size, letters - 1)) + 1):
        count *= (size + letters - k) / k
        if count > 1e30:
            return 1e30
    return float(round(count))


def counts(size: int, letters: int, at_once: int) -> Iterator[tuple[Any, Array]]:
    """All multisets in pieces: sparse counts [multisets, letters], and ln of their orderings.

    The zeros are not stored, so `counts @ logs` is right where a log is minus infinity.
    """
    from scipy.sparse import csr_array

    # A multiset is listed by its letters or by the bars between its counts, whichever are fewer.
    by_letters = size < letters
    values, width = (letters, size) if by_letters else (size + 1, letters - 1)
    listing = combinations_with_replacement(range(values if width else 0), width)
    total = int(how_many(size, letters))
    for start in range(0, total, at_once):
        rows = min(at_once, total - start)
        flat = np.fromiter(chain.from_iterable(islice(listing, rows)), np.int64, rows * width)
        if by_letters:
            ends = np.arange(rows + 1) * size
            matrix = csr_array((np.ones(len(flat)), flat, ends), (rows, letters))
            matrix.sum_duplicates()
        else:
            bars = flat.reshape(rows, width)
            matrix = csr_array(np.diff(bars, prepend=0, append=size).astype(float))
        repeats = np.add.reduceat(gammaln(matrix.data + 1), matrix.indptr[:-1])
        yield matrix, math.lgamma(size + 1) - repeats


class Level(NamedTuple):
    """The multisets of one size, ordered by their largest letter."""

    parent: Array  # the multiset without that letter, in the level below
    letter: Array
    starts: Array  # where each largest letter begins
    log_orderings: Array


def levels(size: int, letters: int) -> list[Level]:
    """Of sizes 1 to `size`."""
    found: list[Level] = []
    letter, repeats, log_orderings = np.zeros(1, int), np.zeros(1, int), np.zeros(1)
    for own_size in range(1, size + 1):
        parents = np.searchsorted(letter, np.arange(letters), side="right")
        starts, own = parents.cumsum() - parents, np.arange(letters).repeat(parents)
        parent = np.arange(len(own)) - starts[own]
        repeats = np.where(letter[parent] == own, repeats[parent] + 1, 1)
        letter, log_orderings = own, log_orderings[parent] + np.log(own_size / repeats)
        found.append(Level(parent, letter, starts, log_orderings))
    return found


def sums(ladder: list[Level], values: Array) -> Array:
    """Of `values` [letters] over each multiset of the top level."""
    total = np.zeros(1)
    for level in ladder:
        total = total[level.parent] + values[level.letter]
    return total


def additions(ladder: list[Level]) -> list[Array]:
    """For each size from 0, [letters, multisets]: where adding a letter leads in the next level."""
    tables = [ladder[0].starts[:, None]]
    added = np.arange(len(tables[0]))[:, None]
    for level, above in pairwise(ladder):
        as_largest = above.starts[:, None] + np.arange(len(level.letter))
        as_smaller = above.starts[level.letter] + tables[-1][:, level.parent]
        tables.append(np.where(added >= level.letter, as_largest, as_smaller))
    return tables
