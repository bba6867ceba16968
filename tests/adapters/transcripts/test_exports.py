"""ChatGPT and Claude exports."""

import json
from datetime import UTC, datetime

from support.exports import (
    START_TIME,
    make_chatgpt_conversation,
    make_chatgpt_message,
    make_claude_conversation,
    make_claude_message,
    parse_transcripts,
)
from threadfold.core.drafts import parse_drafts
from threadfold.core.formats.chat import extract_full_text


def read_roles_and_texts(conversation):
    [transcript] = parse_transcripts([conversation])
    parse_drafts(transcript.messages)
    return [(message["role"], extract_full_text(message)) for message in transcript.messages]


def test_a_chatgpt_conversation_keeps_its_title_origin_times_and_model():
    reply = make_chatgpt_message("assistant", "Hello", metadata={"model_slug": "gpt-4o"})
    [transcript] = parse_transcripts([make_chatgpt_conversation("Trip", "Hi", reply)])
    assert (transcript.title, transcript.origin) == ("Trip", "chatgpt:id-Trip")
    assert transcript.created_at == datetime(2026, 3, 1, 9, 30, tzinfo=UTC)
    assert transcript.messages == [
        {"role": "user", "content": "Hi", "created_at": "2026-03-01T09:30:01Z"},
        {"role": "assistant", "content": "Hello", "metadata": {"model": "gpt-4o"}},
    ]


def test_only_the_current_chatgpt_branch_is_read_or_else_the_newest():
    conversation = make_chatgpt_conversation("Fork", "Question", "First answer")
    retry = make_chatgpt_message("assistant", "Second answer", create_time=START_TIME + 60)
    conversation["mapping"] = {"retry": {"parent": "n1", "message": retry}} | conversation[
        "mapping"
    ]
    assert read_roles_and_texts(conversation) == [
        ("user", "Question"),
        ("assistant", "First answer"),
    ]
    del conversation["current_node"]
    assert read_roles_and_texts(conversation) == [
        ("user", "Question"),
        ("assistant", "Second answer"),
    ]


def test_a_cycle_of_chatgpt_nodes_is_followed_once():
    conversation = make_chatgpt_conversation("Loop", "One", "Two")
    conversation["mapping"]["n1"]["parent"] = "n2"
    assert read_roles_and_texts(conversation) == [("user", "One"), ("assistant", "Two")]


def test_hidden_and_non_dialogue_nodes_are_omitted():
    conversation = make_chatgpt_conversation(
        "Hidden",
        make_chatgpt_message("system"),
        make_chatgpt_message(
            "user", "Profile", metadata={"is_visually_hidden_from_conversation": True}
        ),
        make_chatgpt_message("user", "Hi", metadata=None),
        make_chatgpt_message("assistant", content={"content_type": "thoughts", "text": "Hmm"}),
        make_chatgpt_message("assistant", "Hello\ue200cite\ue202turn0search1\ue201."),
    )
    assert read_roles_and_texts(conversation) == [("user", "Hi"), ("assistant", "Hello.")]


def test_chatgpt_images_become_placeholders_and_audio_becomes_its_transcription():
    parts = [
        {"content_type": "image_asset_pointer", "asset_pointer": "file-service://1"},
        {"content_type": "audio_asset_pointer"},
        {"content_type": "audio_transcription", "text": "What is this?"},
    ]
    message = make_chatgpt_message(
        "user", content={"content_type": "multimodal_text", "parts": parts}
    )
    assert read_roles_and_texts(make_chatgpt_conversation("Media", message)) == [
        ("user", "[Image]\n\nWhat is this?")
    ]


def test_chatgpt_tool_messages_become_an_exchange_or_plain_text():
    conversation = make_chatgpt_conversation(
        "Tools",
        "Look it up",
        make_chatgpt_message("assistant", recipient="web.run", content={"text": "tides"}),
        make_chatgpt_message("tool", content={"result": "Page one"}),
        make_chatgpt_message("tool", content={"text": "Page two"}),
        make_chatgpt_message("assistant", "At noon."),
        make_chatgpt_message("tool", "Saved", tool="canvas"),
    )
    assert read_roles_and_texts(conversation)[1:] == [
        ("assistant", 'web_run({"input": "tides"})'),
        ("tool", "Page one\nPage two"),
        ("assistant", "At noon."),
        ("assistant", "[Result of canvas]\nSaved"),
    ]
    _, call, result, *_ = parse_transcripts([conversation])[0].messages
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]


def test_claude_blocks_are_read_when_text_is_empty_and_never_twice():
    blocks = [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Hello"}]
    conversation = make_claude_conversation(
        "Blocks",
        make_claude_message("human", "Hi", content=[{"type": "token_budget"}]),
        make_claude_message("assistant", "", content=blocks),
        make_claude_message("assistant", "Hmm Hello", content=blocks),
    )
    assert read_roles_and_texts(conversation) == [
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("assistant", "Hello"),
    ]
    assert parse_transcripts([conversation])[0].origin == "claude:id-Blocks"


def test_claude_attachments_include_their_text():
    message = make_claude_message(
        "human",
        "Check this",
        attachments=[{"file_name": "notes.txt", "extracted_content": "Ship on Friday"}],
        files=[{"file_name": "notes.txt"}, {"file_name": "plan.png"}],
    )
    assert read_roles_and_texts(make_claude_conversation("Files", message)) == [
        ("user", "Check this\n\n[Attachment: notes.txt]\nShip on Friday\n\n[Attachment: plan.png]")
    ]


def test_a_flat_claude_export_is_sorted_chronologically():
    conversation = make_claude_conversation(
        "Shuffled",
        make_claude_message("human", "Third", created_at="2026-03-01T10:00:00Z"),
        make_claude_message("human", "First", created_at="2026-03-01T09:00:00Z"),
        make_claude_message("assistant", "Second", created_at="2026-03-01T09:00:00Z"),
    )
    assert [text for _, text in read_roles_and_texts(conversation)] == ["First", "Second", "Third"]


def test_a_branching_claude_export_follows_its_leaf_or_else_the_last_message():
    conversation = make_claude_conversation(
        "Fork",
        make_claude_message("human", "Question", uuid="q", parent_message_uuid="root"),
        make_claude_message("assistant", "Old", uuid="old", parent_message_uuid="q"),
        make_claude_message("assistant", "New", uuid="new", parent_message_uuid="q"),
    )
    assert read_roles_and_texts(conversation) == [("user", "Question"), ("assistant", "New")]
    conversation["current_leaf_message_uuid"] = "old"
    assert read_roles_and_texts(conversation) == [("user", "Question"), ("assistant", "Old")]


def test_claude_tools_with_null_ids_are_paired_by_name():
    content = [
        {"type": "text", "text": "Checking."},
        {"type": "tool_use", "id": None, "name": "search", "input": {"q": "tides"}},
        {"type": "tool_use", "id": None, "name": "clock", "input": {}},
        {"type": "tool_result", "tool_use_id": None, "name": "clock", "content": "09:00"},
        {"type": "tool_result", "name": "search", "content": [{"type": "knowledge", "n": 1}]},
        {"type": "text", "text": "At noon."},
    ]
    [transcript] = parse_transcripts(
        [make_claude_conversation("T", make_claude_message("assistant", content=content))]
    )
    call, clock, search, answer = transcript.messages
    assert [c["id"] for c in call["tool_calls"]] == [search["tool_call_id"], clock["tool_call_id"]]
    assert json.loads(search["content"]) == {"type": "knowledge", "n": 1}
    assert (call["content"], answer["content"]) == ("Checking.", "At noon.")


def test_an_empty_or_malformed_conversation_is_reported_and_the_others_are_read():
    empty, broken, good = parse_transcripts(
        [
            make_claude_conversation("Empty"),
            {"title": "Odd", "mapping": 3},
            make_chatgpt_conversation("", "Hi"),
        ],
        "exports/March.json",
    )
    assert empty.message.startswith('Conversation 1, "Empty" (line 1): The conversation has no')
    assert '2, "Odd"' in broken.message and "`mapping`" in broken.message
    assert good.title == "March"


def test_a_missing_parent_does_not_silently_drop_earlier_messages():
    claude = make_claude_conversation(
        "Gap",
        make_claude_message("human", "One", uuid="a", parent_message_uuid="root"),
        make_claude_message("assistant", "Two", uuid="b", parent_message_uuid="a"),
        make_claude_message("assistant", "Four", uuid="d", parent_message_uuid="c"),
    )
    assert [text for _, text in read_roles_and_texts(claude)] == ["One", "Two", "Four"]

    chatgpt = make_chatgpt_conversation("Gap", "One", "Two", "Three")
    del chatgpt["mapping"]["n2"]
    [failure] = parse_transcripts([chatgpt])
    assert "'n2' is missing" in failure.message
