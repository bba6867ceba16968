"""Tests of framework items with thinking blocks, developer messages or parts of other formats."""

import pytest
from support.api import expect_error
from support.formats import append_items, get_request_body, make_multipart_message, make_text_part
from support.messages import make_assistant, make_user
from support.prompts import apply_compaction

LANGCHAIN_BLOCKS = [
    {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "signed"}},
    {"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "signed"}},
]
AI_SDK_PARTS = [
    {"type": "tool-call", "toolCallId": "a", "toolName": "read", "input": {}},
    {"type": "tool-result", "toolCallId": "a", "output": {"type": "text", "value": "x"}},
    {"type": "reasoning", "text": "Hm."},
    {"type": "image", "image": "AAAA"},
    {"type": "file", "data": "AAAA", "mediaType": "application/pdf"},
]


@pytest.mark.parametrize("block", LANGCHAIN_BLOCKS)
def test_a_signed_reasoning_block_is_removed_once_its_prefix_changes(api, block):
    messages = [make_user("Hi"), make_assistant([block, make_text_part("Yes.")])]
    id = api.create(messages, model="claude-opus-5")
    assert api.get_prompt(id) == messages
    assert get_request_body(api, id, "ANTHROPIC")["messages"][1]["content"][0] == {
        "type": "thinking",
        "thinking": "Hm.",
        "signature": "signed",
    }
    api.edit(api.list_messages(id)[0]["id"], "Hello")
    assert api.get_prompt(id)[1] == make_assistant([make_text_part("Yes.")])


def test_only_claudes_reasoning_details_are_bound_to_the_prefix(api):
    claude, gemini = (
        make_assistant("Yes.") | {"reasoning_details": [{"format": format, "signature": "signed"}]}
        for format in ("anthropic-claude-v1", "google-gemini-v1")
    )
    id = api.create([make_user("Hi"), claude, make_user("And?"), gemini])
    api.edit(api.list_messages(id)[0]["id"], "Hello")
    assert api.get_prompt(id)[1::2] == [make_assistant("Yes."), gemini]


@pytest.mark.parametrize("part", AI_SDK_PARTS)
def test_an_ai_sdk_part_is_refused(api, part):
    id = api.create([make_user("Hi")])
    with expect_error("INVALID_INPUT", "AI SDK"):
        api.append(id, [make_assistant([part])])
    assert api.get_prompt(id) == [make_user("Hi")]


@pytest.mark.parametrize("limit", ["window", "budget", "compaction"])
def test_text_accompanying_tool_results_does_not_replace_the_request(api, limit):
    settings = {"window": {"windowSize": "SHORT"}, "budget": {"tokenBudget": 300}}.get(limit, {})
    id, task = api.create(**settings), make_user("Refund order 4417 to the original card.")
    messages = [task]
    for step in range(8):
        use = {"type": "tool_use", "id": f"t{step}", "name": "read", "input": {}}
        output = {"type": "tool_result", "tool_use_id": f"t{step}", "content": "row " * 80}
        messages += [
            make_multipart_message("assistant", use),
            make_multipart_message("user", output, make_text_part("Keep the list current.")),
        ]
    append_items(api, id, messages, "ANTHROPIC")
    if limit == "compaction":
        apply_compaction(api, id, keepRecent=3)
    assert task in api.get_prompt(id)


def test_a_developer_message_is_omitted_with_its_turn_unless_first_last_or_pinned(api):
    id = api.create(windowSize="SHORT", model="gpt-5")
    for turn in range(10):
        note = {"role": "developer", "content": f"Note {turn}"}
        stored = api.append(id, [note, make_user(f"Ask {turn}"), make_assistant(f"Reply {turn}")])
        if turn == 2:
            api.run_mutation("pinMessage", stored[0]["id"])
    turns = [f"{kind} {turn}" for turn in range(6, 10) for kind in ("Note", "Ask", "Reply")]
    assert [message["content"] for message in api.get_prompt(id)] == ["Note 0", "Note 2", *turns]
    api.append(id, [make_user("Ask"), make_assistant("Reply")] * 5)
    assert [message["content"] for message in api.get_prompt(id)[:4]] == [
        *("Note 0", "Note 2", "Note 9", "Ask")
    ]
