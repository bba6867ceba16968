"""The sans-I/O building blocks that the blocking and asynchronous clients share.

A *plan* is a generator that yields GraphQL requests and performs no I/O itself. Each operation is
written once as a plan, and the transport runs it either blocking or asynchronously.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, NamedTuple, Protocol, Self, overload

from .records import Json


class Request(NamedTuple):
    document: str
    variables: Json
    # An idempotent request is safe to retry after the server may have received it.
    idempotent: bool = True
    # How long the server is asked to delay its response. It is added to the read timeout.
    wait_seconds: float = 0


# A plan yields a request, and receives its data or has its error raised at the `yield`.
# It can also yield a number of seconds to sleep.
type Plan[Result] = Generator[Request | float, Any, Result]


def request_field(document: str, /, *, idempotent: bool = True, **variables: Any) -> Plan[Any]:
    """Send an operation that has one root field, and return the value of that field."""
    data = yield Request(document, variables, idempotent)
    [value] = data.values()
    return value


class BlockingRunner(ABC):
    """A client whose operations block until they have a result."""

    @abstractmethod
    def _run_plan[Result](self, plan: Plan[Result]) -> Result: ...


class AsyncRunner(ABC):
    """A client whose operations return coroutines."""

    @abstractmethod
    def _run_plan[Result](self, plan: Plan[Result]) -> Coroutine[Any, Any, Result]: ...


class _HasClient[Runner](Protocol):
    @property
    def client(self) -> Runner: ...


class operation[**Parameters, Result]:
    """A decorator that turns a plan into a method, which the instance's `client` runs.

    The method blocks if that client is a `BlockingRunner`, and returns a coroutine otherwise.
    """

    def __init__(self, create_plan: Callable[Concatenate[Any, Parameters], Plan[Result]]) -> None:
        self._create_plan = create_plan

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self, instance: _HasClient[BlockingRunner], owner: type
    ) -> Callable[Parameters, Result]: ...
    @overload
    def __get__(
        self, instance: _HasClient[AsyncRunner], owner: type
    ) -> Callable[Parameters, Coroutine[Any, Any, Result]]: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self
        create_plan = self._create_plan.__get__(instance)

        @wraps(create_plan)
        def run_operation(*args: Any, **kwargs: Any) -> Any:
            return instance.client._run_plan(create_plan(*args, **kwargs))

        return run_operation
