"""A graphql-core executor that enforces the response limits and yields to the event loop."""

import asyncio
from collections.abc import AsyncIterator
from functools import cache
from types import CoroutineType
from typing import Any, override

from graphql import GraphQLObjectType, get_nullable_type, is_leaf_type, is_scalar_type
from graphql.execution import Executor

from .cost import FIELD_WEIGHTS
from .operation import Operation

_MAX_SYNCHRONOUS_LIST_ITEMS = 10
_COST_BETWEEN_YIELDS = 1000


def is_awaitable(value: Any) -> Any:
    return type(value) is CoroutineType or isinstance(value, asyncio.Future)


async def _iterate_cooperatively(items: list[Any], context: Operation) -> AsyncIterator[Any]:
    """Iterate over `items`, and periodically let the event loop serve other requests."""
    remaining_at_yield = context.remaining_cost
    for item in items:
        if remaining_at_yield - context.remaining_cost > _COST_BETWEEN_YIELDS:
            await asyncio.sleep(0)
            remaining_at_yield = context.remaining_cost
        yield item


@cache
def _find_attribute_fields(parent: GraphQLObjectType) -> dict[str, tuple[str, Any]]:
    """Return the attribute name and serialiser of each leaf field that has no resolver."""
    attribute_fields = {}
    for name, field in parent.fields.items():
        definition = field.extensions.get("strawberry-definition")
        field_type: Any = get_nullable_type(field.type)
        if definition and definition.is_basic_field and is_leaf_type(field_type):
            attribute_fields[name] = definition.python_name, field_type.coerce_output_value
    return attribute_fields


class MeteredExecutor(Executor):
    """Charges each field's cost and each string's length to the operation's limits.

    It also has three fast paths: cached subfields, plain attributes and lists of strings.
    """

    context_value: Operation

    def __init__(
        self, *arguments: Any, subfield_cache: dict[Any, Any] | None, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._subfield_cache = {} if subfield_cache is None else subfield_cache
        # No resolver uses these helpers, and their bound methods form a reference cycle that would
        # keep each request's objects alive until the next garbage collection.
        self.async_helpers: Any = None

    @override
    def collect_subfields(self, return_type: Any, field_details_list: Any) -> Any:
        key = return_type, *[id(details.node) for details in field_details_list]
        if key not in self._subfield_cache:
            self._subfield_cache[key] = super().collect_subfields(return_type, field_details_list)
        return self._subfield_cache[key]

    @override
    def execute_field(self, parent_type: Any, source: Any, details: Any, *rest: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        context, name = self.context_value, details[0].node.name.value
        context.remaining_cost -= 1 + FIELD_WEIGHTS.get(name, 0)
        if context.remaining_cost < 0 or context.remaining_bytes < 0:
            context.check_resource_limits()
        # Most fields of a large response are plain attributes, which need no resolver call.
        if attribute := _find_attribute_fields(parent_type).get(name):
            value = getattr(source, attribute[0])
            if type(value) is str:
                context.remaining_bytes -= len(value)
            if value is not None:
                return attribute[1](value)
        return super().execute_field(parent_type, source, details, *rest)

    @override
    def handle_field_error(self, raw_error: Exception, *rest: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.context_value.field_errors.append(raw_error)
        try:
            super().handle_field_error(raw_error, *rest)
        except Exception as propagated_error:
            self.context_value.field_errors.append(propagated_error)
            raise

    @override
    def complete_leaf_value(self, return_type: Any, result: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if type(result) is str:
            self.context_value.remaining_bytes -= len(result)
        return Executor.complete_leaf_value(return_type, result)

    @override
    def complete_list_value(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, return_type: Any, details: Any, info: Any, path: Any, result: Any, *rest: Any
    ) -> Any:
        item_type = get_nullable_type(return_type.of_type)
        # A prompt's messages are a long list of strings, which can be serialised in bulk.
        if is_scalar_type(item_type) and set(map(type, result)) == {str}:
            self.context_value.remaining_bytes -= sum(map(len, result))
            return list(map(item_type.coerce_output_value, result))
        if len(result) > _MAX_SYNCHRONOUS_LIST_ITEMS:
            result = _iterate_cooperatively(result, self.context_value)
        return super().complete_list_value(return_type, details, info, path, result, *rest)
