"""Parsing and validation of query documents, and validation of their variables."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from graphql import (
    DocumentNode,
    FieldNode,
    GraphQLEnumType,
    GraphQLError,
    GraphQLInputObjectType,
    GraphQLList,
    GraphQLSchema,
    NameNode,
    OperationDefinitionNode,
    StringValueNode,
    ValueNode,
    VariableDefinitionNode,
    VariableNode,
    Visitor,
    get_nullable_type,
    is_scalar_type,
    parse,
    type_from_ast,
    validate,
    visit,
)

from ...core import limits
from ...core.errors import InvalidInput, LimitExceeded
from ...core.values import JSON_DEPTH, is_small, sanitize_json
from . import cost

# graphql-core rescans the whole query to compute each error's line and column, so errors in a
# longer query have no location.
_MAX_LOCATED_CHARACTERS = 10_000
_MAX_LOCATED_LINES = 500
# graphql-core reports each unknown key of an input object, so the number of keys is limited.
_MAX_INPUT_OBJECT_KEYS = 100


class OperationRejected(Exception):
    """Raised with graphql-core's errors when an operation cannot start."""

    def __init__(self, errors: list[GraphQLError]) -> None:
        self.errors = errors


@dataclass(slots=True)
class PreparedDocument:
    node: DocumentNode
    # Whether a variable sets a page size, so that the cost must be computed for each request.
    has_variable_page_size: bool
    # The executor's collected subfields. None if a directive makes them depend on variables.
    subfield_cache: dict[Any, Any] | None
    # The name and type of each list, enum or input object variable.
    non_scalar_variables: list[tuple[str, Any]]
    # A variable's name appears here once for each use after its first.
    repeated_variables: list[str]

    def validate_variables(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Check `variables` against the limits, and return them sanitised."""
        for name, expected_type in self.non_scalar_variables:
            _check_variable_size(name, variables.get(name), expected_type)
        if self.repeated_variables and not is_small(
            [*map(variables.get, self.repeated_variables)], limits.REQUEST_BYTES
        ):
            raise LimitExceeded(
                f"Repeated uses of variables add more than {limits.REQUEST_BYTES >> 20} MiB to "
                "the request. Split it into smaller requests."
            )
        if self.has_variable_page_size:
            cost.check_complexity(self.node, variables)
        return sanitize_json(variables)


def _check_variable_size(name: str, value: Any, expected_type: Any) -> None:
    """Reject a `value` so large that coercing it in graphql-core would block the event loop."""
    expected_type = get_nullable_type(expected_type)
    if isinstance(expected_type, GraphQLList) and isinstance(value, list):
        if len(value) > limits.LIST_ITEMS:
            raise LimitExceeded(
                f"`{name}` has {len(value):,} items, but the limit is {limits.LIST_ITEMS:,}. "
                "Split it into smaller requests."
            )
    elif isinstance(expected_type, GraphQLEnumType) and isinstance(value, str):
        limits.check_length(name, value, limits.NAME_CHARACTERS)
    elif isinstance(expected_type, GraphQLInputObjectType) and isinstance(value, dict):
        if (
            len(value) > _MAX_INPUT_OBJECT_KEYS
            or max(map(len, value), default=0) > limits.NAME_CHARACTERS
        ):
            raise InvalidInput(
                f"`{name}` has unknown fields. The allowed fields are "
                f"{', '.join(expected_type.fields)}."
            )
        for key in value.keys() & expected_type.fields.keys():
            _check_variable_size(key, value[key], expected_type.fields[key].type)


class _DocumentScanner(Visitor):
    """Sanitises a document's strings, and counts the nodes that slow validation or execution."""

    def __init__(self) -> None:
        super().__init__()
        self.name_counts: Counter[str] = Counter()
        self.alias_count = self.operation_count = 0
        self.variable_definitions: list[VariableDefinitionNode] = []
        self.use_counts: Counter[str] = Counter()
        self.has_variable_page_size = False
        self.has_directives = False

    def enter_string_value(self, node: StringValueNode, *_: Any) -> StringValueNode | None:
        sanitized = sanitize_json(node.value)
        return None if sanitized == node.value else replace(node, value=sanitized)

    def enter_list_value(self, *arguments: Any) -> None:
        ancestors = arguments[-1]
        if sum(isinstance(node, ValueNode) for node in ancestors) >= JSON_DEPTH - 1:
            raise LimitExceeded(
                f"A JSON literal is nested more than {JSON_DEPTH} levels deep. Flatten it."
            )

    enter_object_value = enter_list_value

    def enter_name(self, node: NameNode, *_: Any) -> None:
        # Names are limited because a response repeats an alias for each item of a list.
        limits.check_length(f"{node.value[:20]}…", node.value, limits.NAME_CHARACTERS)

    enter_enum_value = enter_name

    def enter_field(self, node: FieldNode, *_: Any) -> None:
        self.name_counts[(node.alias or node.name).value] += 1
        self.alias_count += node.alias is not None
        self.has_variable_page_size |= any(
            argument.name.value in cost.PAGE_ARGUMENTS and isinstance(argument.value, VariableNode)
            for argument in node.arguments or ()
        )

    def enter_fragment_spread(self, *_: Any) -> None:
        self.name_counts["..."] += 1

    def enter_directive(self, *_: Any) -> None:
        self.has_directives = True

    def enter_operation_definition(self, node: OperationDefinitionNode, *_: Any) -> None:
        self.operation_count += 1
        self.variable_definitions += node.variable_definitions or ()

    def enter_variable(self, node: VariableNode, _: Any, parent: Any, *__: Any) -> None:
        self.use_counts[node.name.value] += not isinstance(parent, VariableDefinitionNode)

    def check_limits(self) -> None:
        counts = (
            (self.name_counts.total(), limits.QUERY_FIELDS, "fields"),
            (
                max(self.name_counts.values(), default=0),
                limits.QUERY_FIELD_REPEATS,
                "uses of one field",
            ),
            (self.alias_count, limits.QUERY_ALIASES, "aliases"),
            (self.operation_count, limits.QUERY_OPERATIONS, "operations"),
        )
        for count, limit, unit in counts:
            if count > limit:
                raise LimitExceeded(
                    f"The query has {count:,} {unit}, but the limit is {limit:,} {unit}. Split it "
                    "into smaller queries."
                )


def prepare_document(schema: GraphQLSchema, query: str) -> PreparedDocument:
    limits.check_length("query", query, limits.QUERY_CHARACTERS)
    scanner = _DocumentScanner()
    no_location = (
        len(query) > _MAX_LOCATED_CHARACTERS or len(query.splitlines()) > _MAX_LOCATED_LINES
    )
    try:
        node = parse(sanitize_json(query), no_location=no_location, max_tokens=limits.QUERY_TOKENS)
        node = visit(node, scanner)
        scanner.check_limits()
        if errors := validate(schema, node):
            raise _convert_errors(errors)
        if not scanner.has_variable_page_size:
            cost.check_complexity(node, {})
    except RecursionError:
        raise cost.create_depth_error() from None
    except GraphQLError as error:
        raise _convert_errors([error]) from None
    types: list[tuple[str, Any]] = [
        (definition.variable.name.value, type_from_ast(schema, definition.type))
        for definition in scanner.variable_definitions
    ]
    return PreparedDocument(
        node,
        scanner.has_variable_page_size,
        subfield_cache=None if scanner.has_directives else {},
        non_scalar_variables=[
            (name, type) for name, type in types if not is_scalar_type(get_nullable_type(type))
        ],
        repeated_variables=[
            name for name, use_count in scanner.use_counts.items() for _ in range(use_count - 1)
        ],
    )


def _convert_errors(errors: list[GraphQLError]) -> Exception:
    """Convert graphql-core's `errors` to an exception, detecting limit errors by their message."""
    message = errors[0].message
    if message.startswith("Syntax Error: Document contains more than"):
        return LimitExceeded(
            f"The query has more than {limits.QUERY_TOKENS:,} tokens. Pass large values in "
            "variables."
        )
    if "nested too deeply" in message or message == "Maximum introspection depth exceeded":
        return cost.create_depth_error()
    if message == "Validation aborted.":
        return LimitExceeded(
            "The query has too many overlapping fields to validate. Select each field fewer times."
        )
    return OperationRejected(errors)
