import json

import pytest
from support.formats import (
    THINKING,
    make_image_part,
    make_multipart_message,
    make_text_part,
    make_tool_result_block,
    make_tool_use_block,
)
from support.messages import make_assistant, make_system, make_tool_result, make_user
from threadfold.core.formats import anthropic, chat, parts

CALL_MESSAGE = make_assistant("Wait.") | {
    "tool_calls": [chat.make_function_call("a", "look_up", {"n": 1})]
}


def build_request_body(*items):
    return json.loads(anthropic.build_request((item, False, False) for item in items))


@pytest.mark.parametrize(
    "message",
    [
        make_user("Hi"),
        make_user([make_text_part("See"), make_image_part(8, 8)]),
        CALL_MESSAGE,
        make_tool_result("a"),
    ],
)
def test_a_chat_message_round_trips(message):
    [item] = anthropic.from_chat(message)
    assert anthropic.to_chat(item) == message


def test_each_tool_result_is_split_off_and_rejoined_in_a_request():
    message = make_multipart_message(
        "user",
        make_tool_result_block("a"),
        make_tool_result_block("b"),
        make_text_part("One"),
        make_text_part("Two"),
    )
    items = anthropic.validate_and_split(message)
    assert [len(item["content"]) for item in items] == [1, 1, 2]
    request = anthropic.build_request((item, index > 0, False) for index, item in enumerate(items))
    assert json.loads(request) == {"messages": [message]}


def test_only_signed_thinking_is_converted_and_it_comes_first():
    unsigned = {"type": "thinking", "thinking": "Hm."}
    [item] = anthropic.from_chat(CALL_MESSAGE | {"thinking_blocks": [unsigned, THINKING]})
    assert item["content"] == [
        THINKING,
        make_text_part("Wait."),
        make_tool_use_block("a", {"n": 1}),
    ]


def test_added_text_follows_the_thinking():
    item = anthropic.replace_text(
        make_multipart_message("assistant", THINKING, make_tool_use_block("a")), "Wait."
    )
    assert item["content"] == [THINKING, make_text_part("Wait."), make_tool_use_block("a")]


def test_a_request_extracts_system_text_and_replaces_blank_text():
    assert build_request_body(make_system("A"), make_user(" "), make_system("B")) == {
        "system": [make_text_part("A"), make_text_part("B")],
        "messages": [make_user(parts.NO_TEXT)],
    }
