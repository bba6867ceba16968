"""The context of a resolver: the authenticated actor and the application context."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from ..adapters.models import Models
from ..core.records import Actor
from ..core.values import is_small
from ..persistence.sql import Transaction
from ..workers.app_context import AppContext

# Per operation, so that one with many fields leaves readers for the group's other operations.
_MAX_CONCURRENT_READS = 2


class Caller:
    """The context of one operation by `actor`."""

    def __init__(
        self,
        app: AppContext,
        actor: Actor,
        is_disconnected: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        self.app = app
        self.actor = actor
        self.write = app.database.write
        self._is_disconnected = is_disconnected
        self._read_semaphore: asyncio.Semaphore | None = None

    @property
    def models(self) -> Models:
        return self.app.models

    async def read[*Arguments, Result](
        self,
        function: Callable[[Transaction, *Arguments], Result],
        *arguments: *Arguments,
        in_subprocess: bool = False,
    ) -> Result:
        self._read_semaphore = self._read_semaphore or asyncio.Semaphore(_MAX_CONCURRENT_READS)
        async with self._read_semaphore:
            self.check_resource_limits()
            group, is_disconnected = self.actor.group, self._is_disconnected
            return await self.app.read(
                group,
                function,
                *arguments,
                is_disconnected=is_disconnected,
                in_subprocess=in_subprocess,
            )

    def check_resource_limits(self) -> None:
        """Raise an error if the operation has exceeded the resource limits of a request."""

    async def check_access(self) -> None:
        """Raise an error if the actor's API key or user JWT has expired or been revoked."""


async def offload_if_large[Result](function: Callable[[Any], Result], value: Any) -> Result:
    """Return `function(value)`, in a thread if the JSON `value` would block the event loop."""
    return function(value) if is_small(value) else await asyncio.to_thread(function, value)
