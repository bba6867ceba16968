"""Chat messages in the OpenAI and Anthropic forms, their dates, and the example conversation."""

import json
from collections import Counter
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import messages as plain
from support.exports import encode_json_lines, parse_transcripts
from support.formats import (
    make_function_call_item,
    make_output_item,
    make_output_message,
    make_reasoning_item,
)
from threadfold.core.drafts import parse_drafts
from threadfold.core.errors import InvalidInput
from threadfold.core.transcript import RawArchive, Transcript

HI = {"role": "user", "content": "Hi"}
HELLO = {"role": "assistant", "content": "Hello"}


def read_valid_messages(data):
    [transcript] = parse_transcripts(data)
    assert_valid(transcript.messages)
    return transcript.messages


def assert_valid(messages):
    unanswered = Counter()
    for draft in parse_drafts(messages):
        unanswered.update(draft.call_ids)
        if draft.answered_call_id:
            assert unanswered[draft.answered_call_id] > 0
            unanswered[draft.answered_call_id] -= 1


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (HI, [[HI]]),
        ([HI, HELLO], [[HI, HELLO]]),
        (encode_json_lines(HI, HELLO), [[HI, HELLO]]),
        ({"messages": [HI, HELLO]}, [[HI, HELLO]]),
        ([{"messages": [HI]}, {"messages": [HELLO]}], [[HI], [HELLO]]),
        (encode_json_lines({"messages": [HI]}, {"messages": [HELLO]}), [[HI], [HELLO]]),
        ([[HI], [HELLO]], [[HI], [HELLO]]),
        (encode_json_lines([HI], [HELLO]), [[HI], [HELLO]]),
    ],
)
def test_every_layout_is_detected_by_its_content(data, expected):
    assert parse_transcripts(data, "notes.txt") == [
        Transcript("notes", messages) for messages in expected
    ]


def test_a_threadfold_archive_is_returned_unchanged():
    archive = {"format": "threadfold", "Title": "A", "messages": [{"Role": "Human"}]}
    assert parse_transcripts(archive) == [RawArchive(archive)]
    assert (
        parse_transcripts([archive] * 2)
        == parse_transcripts(encode_json_lines(archive, archive))
        == [RawArchive(archive)] * 2
    )


def test_openai_messages_pass_through_unchanged():
    call = {"id": "c", "type": "function", "function": {"name": "a.b", "arguments": "{ }"}}
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a", "detail": "low"}}
    messages = [
        {"role": "developer", "content": " Be brief.\r\n", "metadata": {"Role": 10**40}},
        {"role": "user", "name": "ops", "content": [{"type": "text", "text": "See"}, image]},
        {"role": "assistant", "content": None, "tool_calls": [call], "providerField": {"A": 1}},
        {"role": "tool", "tool_call_id": "c", "content": "a\0b\ud83d"},
        {"role": "assistant", "content": None, "refusal": "No.", "function_call": None},
    ]
    assert read_valid_messages(messages) == messages


def test_anthropic_blocks_are_converted():
    thinking = [
        {"type": "thinking", "thinking": "Hmm", "signature": "s"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    use = {"type": "tool_use", "id": "t", "name": "look", "input": {"at": "é"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "t",
        "content": [{"type": "text", "text": "ok"}],
    }
    request = {
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [image]},
            {"role": "assistant", "content": [*thinking, use]},
            {"role": "user", "content": [result, {"type": "text", "text": "Go on"}]},
        ],
    }
    function = {"name": "look", "arguments": '{"at": "é"}'}
    assert read_valid_messages(request) == [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}],
        },
        {
            "role": "assistant",
            "content": None,
            "thinking_blocks": thinking,
            "tool_calls": [{"id": "t", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "t", "content": "ok"},
        {"role": "user", "content": "Go on"},
    ]


def test_legacy_function_calls_become_exchanges_and_an_orphan_result_becomes_text():
    result = {"role": "function", "name": "add", "content": "3"}
    legacy = {"role": "assistant", "function_call": {"name": "add", "arguments": "[1,2]"}}
    call, answer, orphan = read_valid_messages([legacy, result, result])
    assert call["tool_calls"][0]["function"] == legacy["function_call"]
    assert answer["tool_call_id"] == call["tool_calls"][0]["id"]
    assert orphan == {"role": "user", "content": "[Result of add]\n3"}


def test_calls_that_share_an_id_are_answered_in_order():
    call_message = HELLO | {
        "tool_calls": [{"id": "c", "function": {"name": name}} for name in "fg"]
    }
    result = {"role": "tool", "tool_call_id": "c", "content": "ok"}
    call, *results = read_valid_messages([call_message, result, result])
    assert [c["id"] for c in call["tool_calls"]] == [r["tool_call_id"] for r in results]


def test_keys_and_roles_are_case_insensitive_and_accept_aliases():
    raw_messages = [{"Role": " Human", "CONTENT": "Hi"}, {"role": "AI", "Content": "Hello"}]
    [titled] = parse_transcripts({"Title": "A", "Messages": raw_messages})
    assert titled == Transcript("A", [HI, HELLO], "messages:A")


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "narrator", "content": "x"}, "'narrator' is unknown"),
        ({"content": "x"}, "`role` is missing"),
        ({"role": "user", "body": "x"}, "`content` is missing"),
        ("Hello", "Expected an object"),
    ],
)
def test_an_invalid_message_fails_its_conversation(message, cause):
    [failure] = parse_transcripts(encode_json_lines(HI, message, HELLO))
    assert "Message 2 (line 2)" in failure.message and cause in failure.message


@pytest.mark.parametrize(
    "timestamp",
    [
        1773480600,
        1773480600000,
        "1773480600000",
        "2026-03-14 09:30",
        "2026-03-14t10:30:00+01:00",
        "2026/03/14 09:30:00",
        "14/03/2026 09:30",
        "3/14/2026 9:30 AM",
        "14.03.2026 09:30",
        "March 14, 2026 9:30 am UTC",
        "Sat, 14 Mar 2026 09:30:00 GMT",
        "Sat Mar 14 2026 10:30:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_unambiguous_date_formats_parse_to_the_same_timestamp(timestamp):
    expected = [HI | {"created_at": "2026-03-14T09:30:00Z"}]
    assert read_valid_messages(HI | {"created_at": timestamp}) == expected
    assert read_valid_messages(HI | {"Timestamp": timestamp}) == expected


@pytest.mark.parametrize(
    ("timestamp", "cause"),
    [
        ("01/02/2024", "ambiguous"),
        ("14/03/26", "ambiguous"),
        ("2026-03-14 09:30 CST", "ambiguous"),
        ("March 14", "lacks"),
        ("09:30", "lacks"),
        ("soon", "not a time"),
        (10**400, "not a time"),
        (True, "not a time"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_ambiguous_or_invalid_dates_are_not_inferred(timestamp, cause):
    [failure] = parse_transcripts(HI | {"created_at": timestamp})
    assert cause in failure.message and str(timestamp)[:20] in failure.message


IDS = st.sampled_from([None, "a", "b"])
BLOCKS = st.one_of(
    st.just({"type": "text", "text": "x"}),
    st.builds(lambda id: {"type": "tool_use", "id": id, "name": "f"}, IDS),
    st.builds(lambda id: {"type": "tool_result", "tool_use_id": id}, IDS),
)
TURNS = st.one_of(
    st.builds(lambda blocks: {"role": "assistant", "content": blocks}, st.lists(BLOCKS)),
    st.builds(lambda id: {"role": "tool", "tool_call_id": id, "content": None}, IDS),
    st.builds(lambda id: HELLO | {"tool_calls": [{"id": id, "function": {"name": "f"}}]}, IDS),
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(TURNS, min_size=1))
def test_any_sequence_of_calls_and_results_becomes_valid(turns):
    assert read_valid_messages(turns)


KEYS = """mapping message parent author role content parts text chat_messages sender messages type
    tool_calls function name id source attachments created_at uuid system function_call"""
WORDS = ["user", "assistant", "tool", "text", "tool_use", "tool_result", "image", "custom", ""]
SHAPES = st.recursive(
    st.sampled_from([None, True, 1, *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.dictionaries(st.sampled_from(KEYS.split()), SHAPES, max_size=3))
def test_a_malformed_conversation_does_not_affect_later_conversations(arbitrary_fields):
    node = {"author": {"role": "assistant"}, "content": {"parts": ["x"]}} | arbitrary_fields
    conversations = [
        {
            "messages": [
                HELLO | arbitrary_fields,
                HELLO | {"content": [{"type": "tool_result"} | arbitrary_fields]},
            ]
        },
        {"chat_messages": [{"sender": "human", "text": "x"} | arbitrary_fields]},
        {"mapping": {"n": {"message": node}}},
        {"messages": [HI]},
    ]
    outcomes = parse_transcripts(conversations)
    assert len(outcomes) == 4 and outcomes[-1].messages == [HI]


def test_a_file_without_conversations_is_rejected():
    with pytest.raises(InvalidInput, match="contains no conversations"):
        parse_transcripts([{"sku": 1}, {"sku": 2}])


def test_the_example_conversation_imports_unchanged():
    data = files("threadfold.web").joinpath("example.json").read_bytes()
    messages = read_valid_messages(data)
    assert messages == json.loads(data)["messages"]
    assert 3500 <= sum(draft.content.tokens for draft in parse_drafts(messages)) <= 4500
    assert messages[-1]["role"] == "user"


def test_the_text_parts_of_the_responses_api_are_read_as_text():
    part = {"type": "output_text", "text": "Hello", "annotations": []}
    [message] = read_valid_messages([{"role": "assistant", "content": [part]}])
    assert message["content"] == [{"type": "text", "text": "Hello"}]


def test_responses_items_are_converted():
    calls = [make_function_call_item("a"), make_function_call_item("b")]
    items = [
        HI,
        make_reasoning_item(1),
        *calls,
        make_output_item("a"),
        make_output_item("b"),
        make_output_message(1, "Hello"),
    ]
    assert read_valid_messages(items) == [
        HI,
        plain.make_tool_call("a", "b"),
        *map(plain.make_tool_result, "ab"),
        HELLO,
    ]
