"""Execution of an operation against the schema, for every transport.

Strawberry's pipeline parses and validates every request, and runs it through a chain of schema
extensions. This module caches validated documents and passes them directly to the executor. Field
extensions and permissions still run.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, override

import graphql
import strawberry
from graphql import GraphQLError, OperationType, get_operation_ast
from strawberry.exceptions import StrawberryGraphQLError
from strawberry.types.execution import ExecutionResult, PreExecutionError

from ...core.errors import ErrorCode, InvalidInput, ThreadfoldError, describe_type, describe_value
from ...resolvers.caller import offload_if_large
from . import parsing
from .arguments import install_direct_resolvers
from .executor import MeteredExecutor, is_awaitable
from .operation import Client, Operation, create_response_size_error

logger = logging.getLogger(__name__)

_SINGLE_RESULT_TYPES = OperationType.QUERY, OperationType.MUTATION
_DOCUMENT_CACHE_SIZE = 256
_MAX_CACHED_QUERY_CHARACTERS = 8000


class PostRequired(InvalidInput):
    """Raised when a GET request contains a mutation."""


def _drop_tracebacks(error: BaseException | None) -> None:
    """Clear the tracebacks of `error` and its causes, to break cycles that retain the request."""
    while error:
        error.__traceback__, error = None, error.__context__


def to_public_error(error: Exception) -> GraphQLError:
    """Convert `error` for a client: add its code, and mask the message of an unexpected error."""
    graphql_error = (
        error if isinstance(error, GraphQLError) else GraphQLError("", original_error=error)
    )
    cause = graphql_error.original_error
    if isinstance(cause, ThreadfoldError):
        message, code = str(cause), cause.code
    elif isinstance(cause, StrawberryGraphQLError):  # A field's permission check failed.
        message, code = cause.message, ErrorCode.FORBIDDEN
    elif cause is None or (graphql_error is error and graphql_error.path is None):
        message, code = graphql_error.message, ErrorCode.INVALID_INPUT
    elif isinstance(cause, GraphQLError) and cause.nodes:
        # An argument was found to be invalid only after its variable was substituted.
        message, code = cause.message, ErrorCode.INVALID_INPUT
    else:
        logger.error("A GraphQL operation raised an unexpected exception", exc_info=cause)
        message, code = (
            "An internal error occurred. See the server's log for details.",
            ErrorCode.INTERNAL,
        )
    _drop_tracebacks(error)
    return GraphQLError(
        message,
        source=graphql_error.source,
        positions=graphql_error.positions,
        path=graphql_error.path,
        extensions={"code": code.value},
    )


def _build_error_result(error: Exception) -> PreExecutionError:
    errors = error.errors if isinstance(error, parsing.OperationRejected) else [error]
    return PreExecutionError(None, list(map(to_public_error, errors)))


def _build_result(result: graphql.ExecutionResult, context: Operation) -> ExecutionResult:
    errors = [create_response_size_error()] if context.is_over_limit else result.errors
    public_errors = list(map(to_public_error, errors)) if errors else None
    while context.field_errors:
        _drop_tracebacks(context.field_errors.pop())
    if context.is_over_limit:
        return ExecutionResult(None, public_errors)
    # An error with no path, such as an invalid variable, occurred before execution started.
    has_started = not public_errors or public_errors[0].path
    return (ExecutionResult if has_started else PreExecutionError)(result.data, public_errors)


class Schema(strawberry.Schema):
    def __init__(self, *roots: Any, config: Any = None) -> None:
        """Build the schema. Options that need Strawberry's pipeline raise TypeError."""
        super().__init__(*roots, config=config)
        install_direct_resolvers(self._schema)
        self._document_cache: dict[str, parsing.PreparedDocument] = {}

    async def _prepare_operation(
        self,
        query: Any,
        variables: Any,
        client: Client,
        operation_name: Any,
        allowed_types: Iterable[Any] | None,
    ) -> tuple[OperationType, dict[str, Any]]:
        """Validate a request, and return its operation type and the arguments that execute it."""
        context = Operation(client, await client.authenticate())
        if not isinstance(query, str):
            raise InvalidInput(f"`query` must be a string, but is {describe_type(query)}.")
        if not isinstance(variables, dict | None):
            raise InvalidInput(
                f"`variables` must be an object or null, but is {describe_type(variables)}."
            )
        document = self._document_cache.get(query) or await self._prepare_and_cache(query)
        variables = await offload_if_large(document.validate_variables, variables or {})
        operation = get_operation_ast(document.node, operation_name or None)
        if operation is None:
            raise InvalidInput(
                f"`operationName` is {describe_value(operation_name)}; expected the name of an "
                "operation in the document."
            )
        operation_type = operation.operation
        if allowed_types is not None and operation_type.value not in [
            allowed_type.value for allowed_type in allowed_types
        ]:
            if operation_type == OperationType.MUTATION:
                raise PostRequired("A GET request cannot contain a mutation. Use POST.")
            raise InvalidInput(
                "A subscription requires a streaming transport. Use a WebSocket, or send "
                "`Accept: text/event-stream`."
            )
        return operation_type, {
            "schema": self._schema,
            "document": document.node,
            "context_value": context,
            "variable_values": variables,
            "operation_name": operation_name or None,
            "executor_class": MeteredExecutor,
            "subfield_cache": document.subfield_cache,
        }

    async def _prepare_and_cache(self, query: str) -> parsing.PreparedDocument:
        document = await asyncio.to_thread(parsing.prepare_document, self._schema, query)
        if len(query) <= _MAX_CACHED_QUERY_CHARACTERS:
            if len(self._document_cache) >= _DOCUMENT_CACHE_SIZE:
                del self._document_cache[next(iter(self._document_cache))]
            self._document_cache[query] = document
        return document

    @override
    async def execute(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        query: Any,
        variable_values: Any,
        context_value: Client,
        operation_name: Any = None,
        *,
        read_only: bool = False,
    ) -> ExecutionResult:
        allowed_types = [OperationType.QUERY] if read_only else _SINGLE_RESULT_TYPES
        try:
            _, arguments = await self._prepare_operation(
                query, variable_values, context_value, operation_name, allowed_types
            )
        except PostRequired:
            raise
        except (ThreadfoldError, parsing.OperationRejected) as error:
            return _build_error_result(error)
        return await _execute_operation(arguments)

    @override
    async def stream(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        query: Any,
        variable_values: Any,
        context_value: Client,
        operation_name: Any = None,
        allowed_operation_types: Iterable[Any] | None = None,
        **_: Any,
    ) -> AsyncGenerator[ExecutionResult]:
        async def generate_results() -> AsyncGenerator[ExecutionResult]:
            try:
                operation_type, arguments = await self._prepare_operation(
                    query, variable_values, context_value, operation_name, allowed_operation_types
                )
                if operation_type != OperationType.SUBSCRIPTION:
                    yield await _execute_operation(arguments)
                    return
                async with aclosing(_execute_subscription(arguments)) as events:
                    async for event in events:
                        yield event
            except Exception as error:
                yield _build_error_result(error)

        return generate_results()

    subscribe = stream  # pyright: ignore[reportAssignmentType]


async def _execute_operation(arguments: dict[str, Any]) -> ExecutionResult:
    result: Any = graphql.execute(**arguments, is_awaitable=is_awaitable)
    return _build_result(
        await result if is_awaitable(result) else result, arguments["context_value"]
    )


async def _execute_subscription(arguments: dict[str, Any]) -> AsyncGenerator[ExecutionResult]:
    context: Operation = arguments["context_value"]
    events: Any = graphql.subscribe(**arguments)
    events = await events if is_awaitable(events) else events
    if isinstance(events, graphql.ExecutionResult):
        raise parsing.OperationRejected(events.errors or [])
    async with aclosing(events):
        async for event in events:
            yield _build_result(event, context)
            context.reset_state()
