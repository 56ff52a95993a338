"""Errors that a user can act on. Each names its field, position and fix where it has them."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import SupportsInt


class Problem(Exception):
    status = 400

    def __init__(
        self,
        detail: str,
        field: str | None = None,
        fix: str | None = None,
        position: Sequence[SupportsInt] | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail, self.field, self.fix = detail, field, fix
        self.position = None if position is None else [int(index) for index in position]


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class Stalled(Problem):
    status = 408


class Conflict(Problem):
    status = 409


class Gone(Problem):
    status = 410


class TooLarge(Problem):
    status = 413


class Invalid(Problem):
    status = 422


class Unavailable(Problem):
    status = 503


class SetupError(Exception):
    """The server cannot start as configured. The message is for its operator."""


def shown(value: object, most: int = 60) -> str:
    """A user's value, short enough to quote in a message."""
    text = repr(value)
    return text if len(text) <= most else text[: most - 3] + "..."


def listed(items: Iterable[object], most: int = 8) -> str:
    first = [str(item) for item in islice(items, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most))


def at(field: str, position: Sequence[SupportsInt]) -> str:
    return f"{field}[{', '.join(str(int(i)) for i in position)}]" if len(position) else field
