"""The blocking and asynchronous clients, which have the same methods."""

import os
from collections.abc import AsyncIterator, Coroutine, Iterator
from functools import partial
from typing import Any, Self, Unpack, override

from .conversation import Conversation
from .errors import Unauthenticated
from .plans import AsyncRunner, BlockingRunner, Plan, Request, operation, request_field
from .protocol import Endpoint
from .records import Compaction, Json, Message, Progress, Settings
from .serialization import build_selection, parse_record
from .transport import Transport

_DEFAULT_URL = "http://127.0.0.1:8000"
_PROGRESS_SUBSCRIPTION = f"""subscription ($id: ID!) {{
  compactionProgress(id: $id) {build_selection(Progress)} }}"""
_parse_progress = partial(parse_record, Progress)


def _mutate_record[Record](
    mutation_name: str, record_type: type[Record], record_id: str, *, idempotent: bool = True
) -> Plan[Record]:
    """Run a mutation whose only argument is `id`, and return the changed record."""
    document = f"mutation ($id: ID!) {{ {mutation_name}(id: $id) {build_selection(record_type)} }}"
    data = yield from request_field(document, idempotent=idempotent, id=record_id)
    return parse_record(record_type, data)


class Client:
    """The constructor and operations that `Threadfold` and `AsyncThreadfold` share."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        """Configure a client without connecting to the server.

        Args:
            url: The server's URL. The default is THREADFOLD_URL, or else http://127.0.0.1:8000.
            key: An API key or a user JWT. The default is THREADFOLD_KEY.
            timeout: The number of seconds to wait for each network read or write.
            retries: The maximum number of retries for a request that is safe to repeat.
        """
        url = url or os.environ.get("THREADFOLD_URL") or _DEFAULT_URL
        key = (key or os.environ.get("THREADFOLD_KEY", "")).strip()
        if not key:
            raise Unauthenticated(
                "`key` is empty. Pass `key` or set THREADFOLD_KEY. "
                "`threadfold key create default` prints a new key."
            )
        if not (key.isascii() and key.isprintable()):
            # The value is a secret, so the message omits it.
            raise Unauthenticated(
                "`key` (or THREADFOLD_KEY) must contain only printable ASCII characters."
            )
        self.transport = Transport(Endpoint(url.strip(), key, timeout, retries))

    @property
    def client(self) -> Self:
        """Return the client that runs this object's operations, which is the object itself."""
        return self

    def conversation(
        self, external_id: str, *, owner: str | None = None, **settings: Unpack[Settings]
    ) -> Conversation[Self]:
        """Return a handle to the conversation of `owner` that has your own id, `external_id`.

        This sends no request. The first write creates the conversation if it does not exist.
        `settings` are applied once, when the handle first finds or creates the conversation.
        """
        return Conversation(self, external_id, owner, settings)

    @operation
    def graphql(self, document: str, /, **variables: Any) -> Plan[Json]:
        """Run any query or mutation, and return its data. Only an unsent request is retried."""
        return (yield Request(document, variables, idempotent=False))

    @operation
    def pin(self, message_id: str) -> Plan[Message]:
        """Pin a message, so that every prompt includes it."""
        return _mutate_record("pinMessage", Message, message_id)

    @operation
    def unpin(self, message_id: str) -> Plan[Message]:
        """Remove the pin from a message."""
        return _mutate_record("unpinMessage", Message, message_id)

    @operation
    def confirm(self, compaction_id: str) -> Plan[Compaction]:
        """Apply a compaction, so that its summary replaces its source messages in the prompt."""
        return _mutate_record("confirmCompaction", Compaction, compaction_id)

    @operation
    def cancel(self, compaction_id: str) -> Plan[Compaction]:
        """Stop a running compaction, or discard one that has not been confirmed."""
        return _mutate_record("cancelCompaction", Compaction, compaction_id, idempotent=False)

    @operation
    def undo(self, compaction_id: str) -> Plan[Compaction]:
        """Revert an applied compaction, which restores its source messages to the prompt."""
        return _mutate_record("undoCompaction", Compaction, compaction_id, idempotent=False)


class Threadfold(Client, BlockingRunner):
    """A blocking client for a Threadfold server. Multiple threads can share one instance."""

    @override
    def _run_plan[Result](self, plan: Plan[Result]) -> Result:
        return self.transport.run_plan(plan)

    def progress(self, compaction_id: str) -> Iterator[Progress]:
        """Yield a compaction's current progress and then each update, until it stops running."""
        request = Request(_PROGRESS_SUBSCRIPTION, {"id": compaction_id})
        return self.transport.stream_events(request, _parse_progress)

    def close(self) -> None:
        """Close the client's connections."""
        self.transport.close_pool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncThreadfold(Client, AsyncRunner):
    """An asyncio client, which has the methods of `Threadfold` as coroutines."""

    @override
    def _run_plan[Result](self, plan: Plan[Result]) -> Coroutine[Any, Any, Result]:
        return self.transport.run_plan_async(plan)

    def progress(self, compaction_id: str) -> AsyncIterator[Progress]:
        """Yield a compaction's current progress and then each update, until it stops running."""
        request = Request(_PROGRESS_SUBSCRIPTION, {"id": compaction_id})
        return self.transport.stream_events_async(request, _parse_progress)

    async def close(self) -> None:
        """Close the client's connections."""
        await self.transport.close_pools_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
