from support.formats import THINKING, make_multipart_message, make_text_part
from support.messages import make_chat
from threadfold.core.formats import cache_breakpoints


def list_breakpoint_indexes(messages):
    return [
        i for i, message in enumerate(messages) if any(cache_breakpoints.find_breakpoints(message))
    ]


def test_only_the_first_and_the_latest_three_breakpoints_remain():
    messages = make_chat(7)
    cache_breakpoints.add_breakpoints(messages, messages)
    assert list_breakpoint_indexes(messages) == [0, 4, 5, 6]


def test_no_breakpoint_is_added_before_one_of_the_caller():
    messages = make_chat(3)
    messages[1]["content"] = [
        make_text_part("A") | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    ]
    cache_breakpoints.add_breakpoints(messages, messages)
    assert list_breakpoint_indexes(messages) == [1, 2]


def test_a_thinking_block_gets_no_breakpoint():
    messages = [make_multipart_message("assistant", dict(THINKING))]
    cache_breakpoints.add_breakpoints(messages, messages)
    assert list_breakpoint_indexes(messages) == []
