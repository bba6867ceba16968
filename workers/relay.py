"""Relaying the chunks of a model's answer to the waiting client."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from ..core.completion import Completion
from ..core.errors import ThreadfoldError
from .progress import Abandoned


class Relay:
    def __init__(self, reply_id: str, conversation_id: str | None) -> None:
        self.reply_id, self.conversation_id = reply_id, conversation_id
        # Set only after the reply is stored, so that the client's next request finds the reply.
        self.outcome: Completion | ThreadfoldError | None = None
        self._chunks: list[dict[str, Any]] = []
        self._has_update = asyncio.Event()
        self._disconnection: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def add_chunk(self, chunk: dict[str, Any]) -> None:
        self._chunks.append(chunk)
        self._has_update.set()

    def set_outcome(self, outcome: Completion | ThreadfoldError) -> None:
        self.outcome = self.outcome or outcome
        self._has_update.set()

    async def take_chunks(self) -> list[dict[str, Any]]:
        """Wait for new chunks and return them. An empty list means that `outcome` is set."""
        await self._has_update.wait()
        if not self.outcome:
            self._has_update.clear()
        chunks, self._chunks = self._chunks, []
        return chunks

    def mark_disconnected(self) -> None:
        self._disconnection.cancel()

    async def run_while_connected(self, call: Awaitable[Completion]) -> Completion:
        """Await `call`, or cancel it and raise `Abandoned` if the client disconnects first."""
        task = asyncio.ensure_future(call)
        try:
            await asyncio.wait([task, self._disconnection], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise Abandoned
            return task.result()
        finally:
            task.cancel()
