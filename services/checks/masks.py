"""Checks that masks are independent fair coins."""

import math
from typing import NamedTuple

import numpy as np

from services.arrays import Array
from services.checks.significance import FALSE_ALARM, p_unfair
from services.logs.summary import HEAD_BITS

FRESH_COINS = "Draw every coin afresh for each run, from (seed, supersample, run)."


class Coins(NamedTuple):
    """One kind of mask, over runs."""

    name: str
    heads: Array
    head_bits: int
    ones: Array
    tosses: Array


def coins_of(summaries: Array, tasks: int, samples: int, has_task_mask: bool) -> list[Coins]:
    kinds = [
        Coins(
            "sample", summaries["sample_head"], min(samples, HEAD_BITS),
            summaries["sample_ones"], summaries["sample_coins"],
        ),
        Coins(
            "task", summaries["task_head"], min(tasks, HEAD_BITS),
            summaries["task_ones"], np.full(len(summaries), tasks),
        ),
    ]  # fmt: skip
    return kinds if has_task_mask else kinds[:1]


def _p_repeats(draws: int, distinct: int, bits: int) -> float:
    """An upper bound on the chance of so few distinct values among draws from 2^bits."""
    values, repeats = 2.0 ** min(bits, 64), draws - distinct
    if repeats == 0:
        return 1.0
    # Draw k repeats with chance at most (k - 1) / values whatever came before, so Chernoff holds.
    expected = draws * (draws - 1) / 2 / values
    chernoff = (
        repeats - expected + repeats * math.log(expected / repeats) if repeats > expected else 0
    )
    # Some set of `distinct` values holds every draw. This is the sharper one for short masks.
    sets = distinct * math.log(values) - math.lgamma(distinct + 1)
    return math.exp(min(chernoff, sets + draws * math.log(distinct / values), 0))


def repeated(mask_digests: Array, kinds: list[Coins]) -> str | None:
    whole = "masks", mask_digests, sum(int(kind.tosses.min()) for kind in kinds)
    for name, values, bits in [whole, *((f"{k.name} masks", k.heads, k.head_bits) for k in kinds)]:
        distinct = len(set(values.tolist()))
        if _p_repeats(len(values), distinct, bits) < FALSE_ALARM:
            return (
                f"{len(values)} runs have only {distinct} different {name}, far fewer than fair "
                "coins give, so no bound here can be trusted. A mask seed was probably reused, "
                f"or retried runs were uploaded under new ids. {FRESH_COINS}"
            )
    return None


def biased(kinds: list[Coins]) -> str | None:
    for kind in kinds:
        runs, ones, tosses = len(kind.ones), int(kind.ones.sum()), int(kind.tosses.sum())
        bits = np.unpackbits(
            kind.heads.astype("<u8")[:, None].view(np.uint8), axis=1, bitorder="little"
        )
        by_place = bits[:, : kind.head_bits].sum(axis=0, dtype=np.int64)
        place = int(np.abs(2 * by_place - runs).argmax())
        # No count of ones among two or more coins is likelier than a half.
        same_count = kind.tosses.min() > 1 and np.ptp(kind.ones) == 0
        if p_unfair(ones, tosses) < FALSE_ALARM:
            symptom = f"{ones / tosses:.1%} of its coins are 1"
        elif kind.head_bits * p_unfair(int(by_place[place]), runs) < FALSE_ALARM:
            symptom = f"coin {place} is 1 in {by_place[place]} of {runs} runs"
        elif same_count and 0.5 ** (runs - 1) < FALSE_ALARM:
            symptom = f"every run has exactly {kind.ones[0]} ones, as a shuffled split would"
        else:
            continue
        return (
            f"The {kind.name} mask is biased: {symptom}. The bounds need independent fair coins. "
            "Draw each with rng.integers(0, 2)."
        )
    return None


def dependent(kinds: list[Coins]) -> str | None:
    if len(kinds) < 2:
        return None
    shared = min(kind.head_bits for kind in kinds)
    unequal = np.bitwise_count((kinds[0].heads ^ kinds[1].heads) & np.uint64(2**shared - 1))
    differing, tosses = int(unequal.sum()), shared * len(unequal)
    if p_unfair(differing, tosses) >= FALSE_ALARM:
        return None
    return (
        f"The task and sample masks agree in {1 - differing / tosses:.0%} of places, not half. "
        "One random key or seed was probably used for both. Split the key, or draw both from one "
        "generator."
    )
