"""Bounds how much heavy work runs, and how much waits."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from services.errors import Unavailable

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def overloaded() -> Unavailable:
    return Unavailable("The server is overloaded.", fix="Send the request again after Retry-After.")


class WorkQueue:
    def __init__(self, at_once: int, waiting: int) -> None:
        self._threads = ThreadPoolExecutor(at_once, "work")
        self.room = at_once + waiting

    async def run(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        if self.room <= 0:
            raise overloaded()
        self.room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        finally:
            self.room += 1
