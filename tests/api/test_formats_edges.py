"""Tests of the message formats in combination with syncs, rewinds, replies and exports."""

import pytest
from support import providers
from support.api import expect_error
from support.branching import list_branches, rewind_conversation, sync_messages
from support.exports import export_conversation, import_file
from support.formats import (
    EVERY_FORMAT,
    append_items,
    create_with_items,
    get_request_body,
    make_function_call_item,
    make_multipart_message,
    make_output_item,
    make_output_message,
    make_reasoning_item,
    make_text_part,
    make_tool_result_block,
    make_tool_use_block,
)
from support.messages import list_ids, make_chat, make_system, make_tool_result, make_user
from support.prompts import apply_compaction
from support.replies import REPLY, wait_for_reply

QUESTION = make_user("How is the weather?")


def make_search_call(id):
    action = {"type": "search", "query": "Porto"}
    return {"type": "web_search_call", "id": f"ws_{id}", "status": "completed", "action": action}


def make_uploaded_image_message(format, id):
    if format == "RESPONSES":
        return make_multipart_message(
            "user", {"type": "input_image", "file_id": id, "detail": "auto"}
        )
    return make_multipart_message(
        "user", {"type": "image", "source": {"type": "file", "file_id": id}}
    )


@pytest.mark.parametrize("format", ["RESPONSES", "ANTHROPIC"])
def test_a_sync_distinguishes_uploaded_images(api, format):
    id = create_with_items(api, [make_uploaded_image_message(format, "file_cat")], format)
    assert (
        len(
            sync_messages(api, id, [make_uploaded_image_message(format, "file_dog")], format=format)
        )
        == 1
    )
    assert "file_cat" not in str(get_request_body(api, id, format))


def test_a_sync_distinguishes_hosted_calls(api):
    first, second = (
        [QUESTION, make_reasoning_item(n), make_search_call(n), make_output_message(n, f"Day {n}")]
        for n in (1, 2)
    )
    id = create_with_items(api, first, "RESPONSES")
    sync_messages(api, id, second, format="RESPONSES")
    assert get_request_body(api, id, "RESPONSES")["input"] == second
    equivalent_items = [QUESTION, make_search_call(2) | {"status": None}, second[-1]]
    assert sync_messages(api, id, equivalent_items, format="RESPONSES") == []


def test_an_error_reports_the_message_index_of_the_request(api):
    id = api.create(make_chat(4))
    with expect_error("INVALID_INPUT", "Message 6 answers"):
        sync_messages(api, id, [make_system("Be brief."), *make_chat(4), make_tool_result("a")])
    tool_calls = make_multipart_message(
        "assistant", make_tool_use_block("a"), make_tool_use_block("b")
    )
    with expect_error("INVALID_INPUT", "Message 2 answers"):
        append_items(
            api,
            id,
            [tool_calls, make_multipart_message("user", *map(make_tool_result_block, "abc"))],
            "ANTHROPIC",
        )


def test_reasoning_is_not_sent_without_its_following_item(api):
    id = create_with_items(
        api,
        [
            QUESTION,
            make_reasoning_item(1),
            make_reasoning_item(2),
            make_output_message(1, "Sunny."),
        ],
        "RESPONSES",
    )
    assert len(get_request_body(api, id, "RESPONSES")["input"]) == 4
    rewind_conversation(api, id, list_ids(api.list_messages(id))[2])
    assert get_request_body(api, id, "RESPONSES")["input"] == [QUESTION]


def test_an_empty_tool_result_sends_no_blank_text_to_claude(api):
    results = make_multipart_message(
        "user",
        make_tool_result_block("a", [make_text_part("")]),
        make_tool_result_block("b", [make_text_part(" "), make_text_part("Ok")]),
    )
    id = create_with_items(
        api,
        [
            QUESTION,
            make_multipart_message("assistant", make_tool_use_block("a"), make_tool_use_block("b")),
            results,
        ],
        "ANTHROPIC",
    )
    providers.check_every_format(api.get_context(id, EVERY_FORMAT), None)


@pytest.mark.parametrize("between", ["summary", "system"])
def test_an_export_preserves_a_step_that_another_message_interrupts(api, between):
    id = api.create(make_chat(7), windowSize="FULL")
    append_items(api, id, [make_reasoning_item(1)], "RESPONSES")
    apply_compaction(api, id) if between == "summary" else api.append(
        id, [make_system("Be brief.")]
    )
    call, _ = append_items(
        api, id, [make_function_call_item("a"), make_output_item("a")], "RESPONSES"
    )
    api.run_mutation("pinMessage", call["id"])
    [copy], _ = import_file(api, export_conversation(api, id))
    fields = f"pinCount context {{ {EVERY_FORMAT} }}"
    assert api.get_conversation(copy["id"], fields) == api.get_conversation(id, fields)


def test_a_reply_is_regenerated_without_its_old_reasoning(model_api, model):
    items = [
        QUESTION,
        make_reasoning_item(1),
        make_search_call(1),
        make_output_message(1, "Take a parasol."),
    ]
    id = create_with_items(model_api, items, "RESPONSES")
    old = list_ids(model_api.list_messages(id))
    model_api.run_mutation("pinMessage", old[-1])
    new = wait_for_reply(model_api, model_api.run_mutation("regenerateReply", old[-1], REPLY))
    assert "parasol" not in str(model.requests)
    assert list_ids(model_api.list_messages(id)) == [old[0], new["id"]]
    [branch] = list_branches(model_api, id)
    model_api.run_mutation("switchBranch", branch["id"])
    assert get_request_body(model_api, id, "RESPONSES")["input"] == items
