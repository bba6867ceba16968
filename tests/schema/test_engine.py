"""Each Strawberry feature either works with our executor or is rejected at startup."""

import asyncio
from collections.abc import AsyncGenerator
from types import SimpleNamespace

import pytest
import strawberry
from strawberry.extensions import FieldExtension, MaskErrors
from threadfold.core.records import Actor
from threadfold.schema.engine.execution import Schema


class DenyAll(strawberry.BasePermission):
    message = "Access denied."

    def has_permission(self, source, info, **arguments):
        return False


class UpperCase(FieldExtension):
    def resolve(self, next_, source, info, **arguments):
        return next_(source, info, **arguments).upper()


@strawberry.type
class Record:
    secret: str = strawberry.field(permission_classes=[DenyAll])
    uppercased: str = strawberry.field(extensions=[UpperCase()])


@strawberry.type
class Query:
    @strawberry.field
    def record(self) -> Record:
        return Record(secret="s", uppercased="a")

    @strawberry.field(permission_classes=[DenyAll])
    def secret(self) -> str:
        return "s"

    @strawberry.field(extensions=[UpperCase()])
    def echo(self, input_text: str) -> str:
        return input_text

    @strawberry.field
    def scores(self, item_count: int) -> list[float]:
        return [number / 2 for number in range(item_count)]

    @strawberry.field
    def nullable_items(self) -> list[str | None]:
        return ["a", None]


@strawberry.type
class Subscription:
    @strawberry.subscription(permission_classes=[DenyAll])
    async def secret(self) -> AsyncGenerator[str]:
        yield "s"


class FakeClient:
    is_disconnected = None
    app = SimpleNamespace(database=SimpleNamespace(write=None))

    async def authenticate(self):
        return Actor("group")


def execute_query(query):
    async def collect_results():
        stream = await Schema(Query, None, Subscription).stream(query, None, FakeClient())
        return [result async for result in stream]

    (result,) = asyncio.run(collect_results())
    return result


@pytest.mark.parametrize(
    "query", ["{ secret }", "{ record { secret } }", "subscription { secret }"]
)
def test_field_permissions_are_enforced(query):
    result = execute_query(query)
    assert result.data is None
    assert [(error.message, error.extensions) for error in result.errors] == [
        ("Access denied.", {"code": "FORBIDDEN"})
    ]


def test_field_extensions_run():
    assert execute_query('{ echo(inputText: "b") record { uppercased } }').data == {
        "echo": "B",
        "record": {"uppercased": "A"},
    }


@pytest.mark.parametrize("option", ["extensions", "directives", "exception_handlers"])
def test_unsupported_schema_options_are_rejected(option):
    with pytest.raises(TypeError, match=option):
        Schema(Query, **{option: [MaskErrors]})


@pytest.mark.parametrize("count", [0, 3, 50])
def test_lists_of_non_string_and_nullable_scalars_are_serialized(count):
    assert execute_query(f"{{ scores(itemCount: {count}) nullableItems }}").data == {
        "scores": [number / 2 for number in range(count)],
        "nullableItems": ["a", None],
    }
