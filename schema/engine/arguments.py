"""A fast path for resolvers whose arguments need no conversion.

Strawberry converts every argument and list item on each call, although graphql-core has already
coerced scalars and enums. Only input objects need Strawberry's conversion.
"""

from collections.abc import Callable
from typing import Any

from graphql import (
    GraphQLField,
    GraphQLObjectType,
    GraphQLResolveInfo,
    GraphQLSchema,
    get_named_type,
    is_leaf_type,
)
from strawberry import Info


def install_direct_resolvers(schema: GraphQLSchema) -> None:
    for parent_type in schema.type_map.values():
        if (
            isinstance(parent_type, GraphQLObjectType)
            and parent_type is not schema.subscription_type
        ):
            for field in parent_type.fields.values():
                definition = field.extensions.get("strawberry-definition")
                # Only Strawberry's resolver runs field extensions, which include permissions.
                if definition and definition.base_resolver and not definition.extensions:
                    field.resolve = _build_direct_resolver(field, definition)


def _build_direct_resolver(field: GraphQLField, definition: Any) -> Callable[..., Any]:
    resolver = definition.base_resolver
    function = getattr(resolver.wrapped_func, "__func__", resolver.wrapped_func)
    takes_info = resolver.info_parameter is not None
    strawberry_resolve: Any = field.resolve
    python_names = {
        name: argument.extensions["strawberry-definition"].python_name
        for name, argument in field.args.items()
    }
    input_object_names = [
        name
        for name, argument in field.args.items()
        if not is_leaf_type(get_named_type(argument.type))
    ]

    # Every resolver in this schema takes its parent first, optionally followed by `info`.
    def resolve_field(parent: Any, info: GraphQLResolveInfo, **graphql_arguments: Any) -> Any:
        for name in input_object_names:
            if graphql_arguments.get(name) is not None:
                return strawberry_resolve(parent, info, **graphql_arguments)
        arguments = {python_names[name]: value for name, value in graphql_arguments.items()}
        if takes_info:
            return function(parent, Info(info, definition), **arguments)
        return function(parent, **arguments)

    return resolve_field
