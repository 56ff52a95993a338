"""What an experiment declares before its first run, checked before any training is spent."""

import json
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from metabound.connection import experiment_path
from metabound.protocol import RunId

SEED_KEY = "mask_seed"
# The server's limits. A job with no network would otherwise meet them only after training.
MAX_TEXT = 200
MAX_CELLS = 4_000_000
MAX_PLANNED_RUNS = 1_000_000


@dataclass(frozen=True)
class Design:
    """Only JSON types, as the spool keeps it."""

    name: str
    tasks: int
    samples: int
    supersamples: int
    runs: int
    config: dict[str, Any]
    tags: dict[str, Any]
    losses: list[str]
    steps: list[int]

    def __post_init__(self) -> None:
        experiment_path(self.name)
        if self.tasks * self.samples > MAX_CELLS:
            raise ValueError(f"tasks times samples must be at most {MAX_CELLS:,}.")
        if self.supersamples * self.runs > MAX_PLANNED_RUNS:
            raise ValueError(f"supersamples times runs must be at most {MAX_PLANNED_RUNS:,}.")
        if not self.series:
            raise ValueError("losses and steps must not be empty.")

    @property
    def seed(self) -> int:
        return int(self.config[SEED_KEY])

    @property
    def series(self) -> list[tuple[str, int]]:
        return [(loss, step) for loss in self.losses for step in self.steps]

    @property
    def labels(self) -> dict[str, Any]:
        """The body of the PATCH that sets the tags and the plan."""
        return {"tags": self.tags, "plan": {"supersamples": self.supersamples, "runs": self.runs}}


def planned(supersamples: int, runs: int) -> list[RunId]:
    return [RunId(supersample, run) for supersample in range(supersamples) for run in range(runs)]


def whole(value: Any, what: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def text(value: Any, what: str) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= MAX_TEXT and value.isprintable()):
        raise ValueError(f"{what} must be 1 to {MAX_TEXT} printable characters, not {value!r}.")
    return value


def loss_names(losses: str | Iterable[str]) -> list[str]:
    given = [losses] if isinstance(losses, str) else losses
    return sorted({text(loss, "A loss's name") for loss in given})


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def as_json(values: Mapping[str, Any] | None, what: str) -> dict[str, Any]:
    """A copy as the server will return it, with array scalars as numbers and tuples as lists."""
    copy = {}
    for key, value in (values or {}).items():
        try:
            copy[str(key)] = json.loads(json.dumps(value, allow_nan=False, default=_plain))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what}[{key!r}]: {error}. Write it as a string.") from None
    return copy


def seeded_config(config: Mapping[str, Any] | None, seed: int) -> dict[str, Any]:
    """With the seed in it, the server never merges the runs of two seeds."""
    checked = as_json(config, "config")
    if checked.setdefault(SEED_KEY, seed) != seed:
        raise ValueError(f"config[{SEED_KEY!r}] is the client's own. Pass it as seed=.")
    return checked


def checked_tags(tags: Mapping[str, Any] | None) -> dict[str, Any]:
    checked = as_json(tags, "tags")
    for key, value in checked.items():
        text(key, "A tag's name")
        if value is not None and not isinstance(value, int | float):
            text(value, f"tags[{key!r}], if not a number,")
    return checked
