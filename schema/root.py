"""Construction of the schema from its root types."""

from strawberry.schema.config import StrawberryConfig

from .common import SCALARS
from .engine.execution import Schema
from .mutations import Mutation
from .queries import Query, Subscription


def build_schema() -> Schema:
    return Schema(Query, Mutation, Subscription, config=StrawberryConfig(scalar_map=SCALARS))
