import json

import pytest
from support.formats import (
    make_function_call_item,
    make_image_part,
    make_output_item,
    make_output_message,
    make_reasoning_item,
    make_text_part,
)
from support.messages import make_assistant, make_tool_call, make_tool_result, make_user
from threadfold.core.formats import responses

CUSTOM_CALL = {"id": "a", "type": "custom", "custom": {"name": "run", "input": "ls"}}


def build_request_input(*items):
    return json.loads(responses.build_request(items))["input"]


@pytest.mark.parametrize(
    "message",
    [
        make_user([make_text_part("See"), make_image_part(8, 8)]),
        make_assistant("Hi"),
        make_tool_call("a"),
        make_assistant(None) | {"tool_calls": [CUSTOM_CALL]},
        make_tool_result("a"),
    ],
)
def test_a_chat_message_round_trips(message):
    [item] = responses.from_chat(message)
    assert responses.to_chat(item) == message


def test_text_and_each_tool_call_become_separate_items():
    items = responses.from_chat(make_tool_call("a", "b") | {"content": "Wait."})
    assert [item.get("call_id") or item["content"] for item in items] == ["Wait.", "a", "b"]


def test_a_request_omits_reasoning_that_no_assistant_item_follows():
    step = [
        make_reasoning_item(2),
        make_function_call_item("a"),
        make_output_item("a"),
        make_output_message(1, "Hi"),
    ]
    items = [make_reasoning_item(1), make_user("Hi"), *step, make_reasoning_item(3)]
    assert build_request_input(*items) == [make_user("Hi"), *step]


def test_a_result_takes_the_type_that_its_call_requires():
    call = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
    _, result = build_request_input(call, make_output_item("a", "a.txt"))
    assert result["type"] == "shell_call_output"
    assert responses.to_chat(result) == make_tool_result("a", "a.txt")
