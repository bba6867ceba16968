import pytest
from support.messages import (
    make_assistant,
    make_chat,
    make_placeholder_result,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompt_inputs import make_inputs, make_rows
from threadfold.core.prompt.entries import ShortMessage
from threadfold.core.prompt.window import build_units, compute_window_length


def list_unit_items(units):
    return [[entry.item for entry in unit.entries] for unit in units]


@pytest.mark.parametrize(
    ("size", "mode", "active_count", "expected"),
    [
        ("SHORT", "SLIDING", 0, 0),
        ("SHORT", "SLIDING", 11, 10),
        ("MEDIUM", "SLIDING", 24, 24),
        ("MEDIUM", "SLIDING", 1000, 25),
        ("LONG", "SLIDING", 51, 50),
        ("FULL", "SLIDING", 1000, 1000),
        ("FULL", "STEPPED", 0, 0),
        ("SHORT", "STEPPED", 19, 19),
        ("SHORT", "STEPPED", 20, 10),
        ("SHORT", "STEPPED", 37, 17),
    ],
)
def test_the_window_length_depends_on_size_and_mode(size, mode, active_count, expected):
    assert compute_window_length(size, mode, active_count) == expected


def test_a_stepped_window_starts_at_a_multiple_of_its_size():
    starts = {count - compute_window_length("MEDIUM", "STEPPED", count) for count in range(100)}
    assert starts == {0, 25, 50}


def test_an_exchange_is_one_unit_with_placeholders_for_missing_results():
    task, call, result = make_user("Go"), make_tool_call("a", "b"), make_tool_result("b")
    units = build_units(make_inputs(make_rows([task, call, make_assistant("Wait."), result])))
    expected = [[task], [call, result, make_placeholder_result("a")], [make_assistant("Wait.")]]
    assert list_unit_items(units) == expected
    assert [unit.is_required for unit in units] == [True, True, False]


def test_messages_before_the_window_are_merged_in_order_without_duplicates():
    messages = make_chat(8)
    rows = make_rows(messages)
    first, third = (ShortMessage.from_message(rows[index]) for index in (0, 2))
    inputs = make_inputs(rows[5:])._replace(tasks=[third], always_sent=[first, third])
    units = build_units(inputs)
    assert list_unit_items(units) == [[messages[index]] for index in (0, 2, 5, 6, 7)]
    assert [unit.in_window for unit in units] == [False, False, True, True, True]


def test_a_unit_that_was_required_in_an_earlier_prompt_is_not_required_later():
    inputs = make_inputs(make_rows(make_chat(4)))
    build_units(inputs._replace(window=inputs.window[:2], latest_task=inputs.window[0]))
    assert [unit.is_required for unit in build_units(inputs)] == [False, False, True, True]
