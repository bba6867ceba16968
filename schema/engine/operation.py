"""The context of one GraphQL operation: its caller, data loaders and remaining limits."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, Protocol, override

import strawberry
from graphql import FieldNode
from strawberry.dataloader import DataLoader

from ...core import limits
from ...core.errors import LimitExceeded
from ...core.records import Actor
from ...persistence.sql import Transaction
from ...resolvers.caller import Caller
from ...workers.app_context import AppContext

type BatchFunction = Callable[[Transaction, list[Any]], Mapping[Any, Any]]


class Client(Protocol):
    """The client of an HTTP request or a WebSocket."""

    app: AppContext
    # None if a disconnect already cancels the operation, as on a WebSocket.
    is_disconnected: Callable[[], Awaitable[bool]] | None

    async def authenticate(self) -> Actor:
        """Return the actor, or raise Unauthenticated if the credential is revoked or expired."""
        ...


class Operation(Caller):
    def __init__(self, client: Client, actor: Actor) -> None:
        super().__init__(client.app, actor, client.is_disconnected)
        self._client = client
        # Every field error, including those that the response omits.
        self.field_errors: list[Exception] = []
        self.reset_state()

    def reset_state(self) -> None:
        """Reset the loaders and limits, as before each event of a subscription."""
        self._loaders: dict[BatchFunction, DataLoader[Any, Any]] = {}
        self.remaining_cost = limits.QUERY_COST
        self.remaining_bytes = limits.RESPONSE_BYTES

    @property
    def is_over_limit(self) -> bool:
        return self.remaining_cost < 0 or self.remaining_bytes < 0

    @override
    def check_resource_limits(self) -> None:
        if self.is_over_limit:
            raise create_response_size_error()

    @override
    async def check_access(self) -> None:
        await self._client.authenticate()

    def load_batched(self, batch_function: BatchFunction, key: Hashable) -> Awaitable[Any]:
        """Load the value of `key`, batched with the other keys of this event loop iteration."""
        if batch_function not in self._loaders:

            async def load_batch(keys: list[Any]) -> list[Any]:
                values = await self.read(batch_function, list(dict.fromkeys(keys)))
                return [values.get(key) for key in keys]

            # Not cached, because a later mutation of the same request may change the value.
            self._loaders[batch_function] = DataLoader(load_batch, cache=False)
        return self._loaders[batch_function].load(key)


def create_response_size_error() -> LimitExceeded:
    return LimitExceeded(
        f"The response would exceed {limits.QUERY_COST:,} fields or {limits.RESPONSE_BYTES >> 20} "
        "MiB. Request fewer fields or smaller pages."
    )


Info = strawberry.Info[Operation, None]


def is_field_selected(info: Info, *path: str) -> bool:
    """Return whether the query selects `path` with no arguments and outside any fragment."""
    # Strawberry's `selected_fields` would first convert the whole selection.
    nodes = info._raw_info.field_nodes[:1]
    for name in path:
        children = [
            child for node in nodes if node.selection_set for child in node.selection_set.selections
        ]
        nodes = [
            child for child in children if isinstance(child, FieldNode) and child.name.value == name
        ]
    return any(not node.arguments for node in nodes)
