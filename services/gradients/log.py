"""The one type that every gradient upload ends in."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from models.gradients import Summary, Update
from services.arrays import Array

RATE, NOISE, VALUES = 0, 1, slice(2, None)
BLOCK_NUMBERS = 2**17  # stored and read at a time


class Form(NamedTuple):
    """What all steps of one run and update share."""

    update: Update
    summary: Summary
    dimension: int
    query_samples: int | None
    inner_steps: int | None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one step's summary."""
        return (self.dimension,) * {"trace": 0, "variances": 1, "covariance": 2}[self.summary]

    @property
    def columns(self) -> int:
        return 2 + int(self.dimension ** len(self.shape))

    @property
    def block_steps(self) -> int:
        return max(1, BLOCK_NUMBERS // self.columns)


class Stretch(NamedTuple):
    """Consecutive steps of one run."""

    supersample: str
    run: str
    start: int
    rows: Array  # little-endian float64 [steps, columns]: RATE, NOISE and VALUES


@dataclass(frozen=True)
class GradientLog:
    form: Form
    stretches: list[Stretch]
    tasks: int | None
    samples: int | None
    config: dict[str, Any] | None
