"""The randomness of a run, and which job makes it.

Everything comes from SHAKE-256, not from NumPy's generators, whose streams may change between
versions. Stored experiments depend on every detail: a job that resumes one must get its masks.
"""

import hashlib
import os
from typing import NamedTuple

import numpy as np

from metabound.arrays import Array


class RunId(NamedTuple):
    supersample: int
    run: int

    def __str__(self) -> str:
        return f"{self.supersample}/{self.run}"


def _stream(size: int, purpose: str, key: tuple[int, ...]) -> bytes:
    return hashlib.shake_256("/".join(["metabound", purpose, *map(str, key)]).encode()).digest(size)


def coins(count: int, purpose: str, *key: int) -> Array:
    """Fair coins, read-only, and independent for each purpose and key."""
    packed = np.frombuffer(_stream(-(-count // 8), purpose, key), np.uint8)
    bits = np.unpackbits(packed, count=count)
    bits.flags.writeable = False
    return bits


def derived_seed(purpose: str, *key: int) -> int:
    """32 bits, which every library's seeding function takes."""
    return int.from_bytes(_stream(4, purpose, key), "big")


def slurm_shard() -> tuple[int, int]:
    """This job's (index, count) in its Slurm array, or (0, 1) outside of one."""
    if "SLURM_ARRAY_TASK_ID" not in os.environ:
        return 0, 1
    own, first, last, count = (
        int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "COUNT")
    )
    if last - first + 1 != count:
        raise ValueError(
            "The Slurm array's indices have gaps. Submit a plain range, such as --array=0-7: "
            "finished runs are skipped."
        )
    return own - first, count
