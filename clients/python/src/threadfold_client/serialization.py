"""Conversion between the client's records and GraphQL selections, inputs and results."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints

from .records import Json, Prompt


def to_camel_case(name: str) -> str:
    first_word, *other_words = name.split("_")
    return first_word + "".join(map(str.capitalize, other_words))


def to_graphql_input(options: Mapping[str, Any]) -> Json:
    """Convert option names to camel case. The keys inside `metadata` are left unchanged."""
    return {
        to_camel_case(name): (
            to_graphql_input(value) if name == "auto_compaction" and value else value
        )
        for name, value in options.items()
    }


@cache
def _get_fields(record_type: type) -> dict[str, Any]:
    """Map each field's GraphQL name to its nested record type, or to None for a scalar."""
    return {
        to_camel_case(name): next(filter(is_dataclass, (hint, *get_args(hint))), None)
        for name, hint in get_type_hints(record_type).items()
    }


def build_selection(record_type: type) -> str:
    """Return the GraphQL selection set for all fields of `record_type`."""
    selections = (
        f"{name} {build_selection(nested_type)}" if nested_type else name
        for name, nested_type in _get_fields(record_type).items()
    )
    return f"{{ {' '.join(selections)} }}"


def parse_record[Record](record_type: type[Record], data: Json) -> Record:
    """Create a record from the result of its `build_selection`."""
    values = (
        parse_record(nested_type, data[name]) if nested_type and data[name] else data[name]
        for name, nested_type in _get_fields(record_type).items()
    )
    return record_type(*values)


# An operation that uses this selection must declare the variable `$format`.
PROMPT_SELECTION = build_selection(Prompt).replace("request", "request(format: $format)")
