from datetime import UTC, datetime, timedelta, timezone

import pytest
from threadfold.core import values
from threadfold.core.errors import InvalidInput, LimitExceeded


def nest_in_lists(value, depth):
    return nest_in_lists([value], depth - 1) if depth else value


def test_unstorable_characters_are_replaced_in_keys_and_values():
    value = {"a\0": ["\ud800", "🧵", 1, None]}
    assert values.sanitize_json(value) == {"a\ufffd": ["\ufffd", "🧵", 1, None]}


def test_nesting_beyond_the_limit_is_rejected():
    at_limit = nest_in_lists("x", values.JSON_DEPTH)
    assert values.sanitize_json(at_limit) == at_limit
    with pytest.raises(LimitExceeded, match="64 levels"):
        values.sanitize_json([at_limit])


def test_json_is_compact_and_preserves_unicode_and_large_integers():
    value = {"b": "é", "a": 2**70}
    assert values.to_json(value) == f'{{"b":"é","a":{2**70}}}'
    assert values.to_json(value, sort_keys=True) == f'{{"a":{2**70},"b":"é"}}'


@pytest.mark.parametrize("value", [float("nan"), [float("inf")], {1, 2}])
def test_a_value_that_json_cannot_represent_is_rejected(value):
    with pytest.raises(InvalidInput):
        values.to_json(value)


def test_both_text_length_and_item_count_make_a_value_large():
    assert values.is_small({"messages": [{"content": "x" * 1000}]})
    assert not values.is_small({"messages": [{"content": "x" * 20_000}]})
    assert not values.is_small([0] * 1000)


def test_the_byte_size_is_that_of_utf8():
    assert [values.get_byte_size(text) for text in ("abc", "é", "🧵")] == [3, 2, 4]


@pytest.mark.parametrize("year", [1, 1969, 2026, 9999])
def test_timestamps_round_trip_to_the_microsecond(year):
    time = datetime(year, 6, 1, 12, 0, 0, 999_999, UTC)
    microseconds = values.to_microseconds(time)
    assert values.to_datetime(microseconds) == time
    assert values.to_microseconds(time.replace(tzinfo=None)) == microseconds
    assert values.to_microseconds(time.astimezone(timezone(timedelta(hours=9)))) == microseconds
