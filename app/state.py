"""What one server process shares between its requests."""

import hmac
from typing import Annotated

from anyio import to_thread
from fastapi import Depends, Request

from app.owner import owner_of
from app.queues import WorkQueue
from app.settings import Settings
from services.backend import Backend
from services.storage.database import Database
from services.storage.tokens import Holder, find_holder, token_digest


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.backend = Backend(self.database, settings.dask_address)
        self.owner = owner_of(settings)
        # Two queues, so that a long analysis never keeps a training job waiting.
        self.uploads = WorkQueue(at_once=2, waiting=256)
        self.computing = WorkQueue(at_once=2, waiting=32)

    async def holder_of(self, token: str) -> Holder | None:
        digest = token_digest(token)
        if hmac.compare_digest(digest, self.owner.digest):
            return self.owner
        return await to_thread.run_sync(find_holder, self.database, digest)


async def server_of(request: Request) -> State:
    state: State = request.app.state.metabound
    return state


Server = Annotated[State, Depends(server_of)]
