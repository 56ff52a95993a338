"""Long reads take no lock. They list their runs once, and start again if one is retracted."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import ParamSpec, TypeVar

from services.errors import Unavailable
from services.storage.runs import RunsChanged

ATTEMPTS = 5
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_consistent_runs(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @wraps(function)
    def retried(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for _ in range(ATTEMPTS):
            with suppress(RunsChanged):
                return function(*args, **kwargs)
        raise Unavailable("Runs keep being retracted.", fix="Try again when that has ended.")

    return retried
