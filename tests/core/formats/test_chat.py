import pytest
from support.formats import make_image_part, make_text_part
from support.messages import make_assistant, make_tool_call, make_tool_result, make_user
from threadfold.core.formats import chat


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"a": 1}', {"a": 1}),
        (" ", {}),
        ("[1]", {"input": "[1]"}),
        ('{"a":', {"input": '{"a":'}),
        ('{"a": NaN}', {"input": '{"a": NaN}'}),
    ],
)
def test_tool_arguments_always_parse_to_an_object(arguments, expected):
    assert chat.parse_arguments(chat.make_function_call("a", "read", arguments)) == expected


def test_only_a_users_name_moves_into_the_content():
    name = {"name": "Ada"}
    assert chat.move_name_into_content(make_user("Hi") | name) == make_user("Ada: Hi")
    assert chat.move_name_into_content(make_user([make_image_part(1, 1)]) | name)["content"][
        0
    ] == make_text_part("Ada:")
    assert chat.move_name_into_content(make_assistant("Hi") | name) == make_assistant("Hi")


def test_call_ids_are_replaced_in_calls_and_results():
    assert chat.replace_call_ids(make_tool_call("a", "b"), {"a": "c"}) == make_tool_call("c", "b")
    assert chat.replace_call_ids(make_tool_result("a"), {"a": "c"}) == make_tool_result("c")


def test_the_full_text_includes_tool_calls_but_not_inline_reasoning():
    message = make_tool_call("a") | {"content": "<think>Hm.</think>Wait."}
    assert chat.extract_full_text(message) == 'Wait.\nlook_up({"city": "Porto"})'
