"""Bounds how much heavy work runs, and how much waits."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from anyio import CapacityLimiter, to_thread

from services.errors import Unavailable

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def overloaded() -> Unavailable:
    return Unavailable("The server is overloaded.", fix="Send the request again after Retry-After.")


class WorkQueue:
    def __init__(self, at_once: int, waiting: int) -> None:
        self._limiter = CapacityLimiter(at_once)
        self.room = at_once + waiting

    async def run(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        if self.room <= 0:
            raise overloaded()
        self.room -= 1
        try:
            return await to_thread.run_sync(work, *arguments, limiter=self._limiter)
        finally:
            self.room += 1
