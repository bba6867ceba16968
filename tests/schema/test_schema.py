import graphql
from support.schema import SCHEMA, TEXT
from threadfold.core.errors import ErrorCode, ThreadfoldError
from threadfold.schema.engine import cost
from threadfold.schema.root import build_schema

TYPES = [type for type in SCHEMA.type_map.values() if not graphql.is_introspection_type(type)]


def iterate_schema_elements():
    for type in TYPES:
        yield type.name, type
        for name, element in (getattr(type, "fields", None) or getattr(type, "values", {})).items():
            yield f"{type}.{name}", element
            for argument_name, argument in getattr(element, "args", {}).items():
                yield f"{type}.{name}({argument_name})", argument


def test_the_committed_schema_matches_the_code():
    assert TEXT.strip() == str(build_schema()).strip(), "Run `threadfold schema > schema.graphql`."


def test_every_type_field_argument_and_value_has_a_description():
    assert [
        name
        for name, element in iterate_schema_elements()
        if not (element.description or "").strip()
    ] == []


def test_every_error_code_has_one_exception():
    exception_codes = sorted(error.code for error in ThreadfoldError.__subclasses__())
    assert exception_codes == sorted(ErrorCode)


def test_cost_analysis_covers_every_paginated_field():
    fields = [item for type in TYPES for item in getattr(type, "fields", {}).items()]
    paged = {name for name, field in fields if "first" in getattr(field, "args", {})}
    assert paged == cost.DEFAULT_PAGE_SIZES.keys()
    assert cost.FIELD_WEIGHTS.keys() <= {name for name, _ in fields}
