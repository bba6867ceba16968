"""Tests of DeepSeek, Open WebUI and Claude Code files, and of ChatGPT and Claude export content."""

import html
import json
import random
from contextlib import suppress

import pytest
from support.documents import FIXTURE_DIRECTORY
from support.exports import (
    encode_json_lines,
    encode_zip,
    make_chatgpt_conversation,
    make_claude_conversation,
    make_claude_message,
    parse_transcripts,
)
from threadfold.core.drafts import parse_drafts
from threadfold.core.errors import InvalidInput
from threadfold.core.formats.chat import extract_text

LENTILS = [("user", "How long do lentils cook?"), ("assistant", "About 25 minutes.")]


def read_fixture(name):
    return parse_transcripts((FIXTURE_DIRECTORY / name).read_bytes())[0]


def summarize_messages(transcript):
    """Return each message's role, its text, and the ids of the calls that it makes or answers."""
    parse_drafts(transcript.messages)
    return [
        (
            message["role"],
            extract_text(message),
            *(call["id"] for call in message.get("tool_calls", [])),
            *filter(None, [message.get("tool_call_id")]),
        )
        for message in transcript.messages
    ]


def test_chatgpt_entities_are_converted_to_their_names():
    assert summarize_messages(read_fixture("chatgpt-entities.json"))[1] == (
        "assistant",
        "Stop in Tromsø for a night.",
    )


@pytest.mark.parametrize(
    ("marker", "text"),
    [
        ('<product_entity|["turn0product1","Trail 2"]>', "Trail 2"),
        ('<products|{"selections":[["turn0product1","A"],["turn0product2","B"]]}>', "A, B"),
        ("<url|Map|https://example.com>", "[Map](https://example.com)"),
        ("<video|A tour|turn0search1>", "A tour"),
        ('<genui|{"math_block_widget":{"content":"x^2"}}>', "$x^2$"),
        ("<i|turn0image0|turn0image1>\ue203Yes\ue204", "Yes"),
        ('<entity|["city","Trom', ""),
    ],
)
def test_chatgpt_markers_are_removed_from_the_text(marker, text):
    encoded = marker.translate(str.maketrans("<>|", "\ue200\ue201\ue202"))
    [transcript] = parse_transcripts([make_chatgpt_conversation("Trip", "Hi", f"See:{encoded}")])
    assert summarize_messages(transcript)[1] == ("assistant", f"See:{text}")


def test_a_chatgpt_reply_without_a_model_uses_the_default_model():
    question, reply = read_fixture("chatgpt-default-model.json").messages
    assert (question.get("metadata"), reply["metadata"]) == (None, {"model": "gpt-5-thinking"})


def test_an_unknown_claude_block_keeps_its_text_or_becomes_a_placeholder():
    note = "Here is the list.\n\nPacking list\nBoots, a head torch and the blue permit."
    assert summarize_messages(read_fixture("claude-voice-note.json"))[1] == ("assistant", note)
    blocks = [{"type": "memo", "text": "Boots"}, {"type": "map"}, {"type": "token_budget"}]
    [transcript] = parse_transcripts(
        [make_claude_conversation("A", make_claude_message("human", "Boots", content=blocks))]
    )
    assert summarize_messages(transcript) == [("user", "[Not imported: map]\n\nBoots")]


@pytest.mark.parametrize(
    ("name", "model"),
    [("deepseek-export.json", "deepseek-chat"), ("open-webui-export.json", "llama3")],
)
def test_an_export_keeps_its_title_times_and_model(name, model):
    transcript = read_fixture(name)
    assert (transcript.title, summarize_messages(transcript)) == ("Soup", LENTILS)
    assert transcript.messages[1]["metadata"] == {"model": model}
    assert all(message["created_at"].startswith("2026-05") for message in transcript.messages)


def test_deepseek_imports_the_newest_branch_without_reasoning():
    [chat] = json.loads((FIXTURE_DIRECTORY / "deepseek-export.json").read_bytes())
    chat["mapping"]["1"]["message"]["files"] = [{"file_name": "soup.pdf"}]
    fragments = [
        {"type": "THINK", "content": "Hmm."},
        {"type": "SEARCH", "results": []},
        {"type": "RESPONSE", "content": "Twenty[citation:1]."},
    ]
    retry = {"parent": "1", "message": {"inserted_at": "2026-05-02", "fragments": fragments}}
    chat["mapping"] = {"3": retry, **chat["mapping"]}
    assert summarize_messages(parse_transcripts([chat])[0]) == [
        ("user", "How long do lentils cook?\n\n[Attachment: soup.pdf]"),
        ("assistant", "Twenty."),
    ]


@pytest.mark.parametrize(
    ("message", "cause"), [({"inserted_at": 1}, "no `fragments`"), ({"body": "a"}, "no `author`")]
)
def test_a_tree_in_an_unknown_layout_is_rejected_with_the_missing_field(message, cause):
    [failure] = parse_transcripts([{"mapping": {"1": {"message": message}}}])
    assert cause in failure.message


def escape_json(value):
    return html.escape(json.dumps(value))


CALL = f'<details type="tool_calls" done="true" id="c" name="clock" arguments="{escape_json("{}")}"'
STEPS = [
    {"type": "reasoning", "content": [{"text": "Hmm."}]},
    {"type": "function_call", "call_id": "c", "name": "clock", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": [{"text": "9 > 8"}]},
    {"type": "message", "content": [{"type": "output_text", "text": "Nine."}]},
]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": f'{CALL} result="{escape_json("9 > 8")}">\n</details>\nNine.'},
        {
            "content": '<details type="reasoning" done="true">\n> Hmm.\n</details>\n'
            f"{CALL}>\n<summary>Done</summary>\n{escape_json('9 > 8')}\n</details>\nNine."
        },
        {"content": "", "output": STEPS},
    ],
    ids=["result in the tag", "result in the body", "steps"],
)
@pytest.mark.parametrize("wrap", [lambda chat: {"chat": chat}, dict], ids=["standard", "legacy"])
def test_open_webui_imports_its_current_branch_with_tool_calls(reply, wrap):
    tree = {
        "a": {"parentId": None, "role": "user", "content": "Time?", "files": [{"type": "image"}]},
        "b": {"parentId": "a", "role": "assistant", **reply},
        "c": {"parentId": "a", "role": "assistant", "content": "Abandoned."},
    }
    history = {"currentId": "b", "messages": tree}
    chat = {"title": "Clock", "params": {"system": "Be brief."}, "history": history, "messages": []}
    [transcript] = parse_transcripts([wrap(chat)])
    assert transcript.title == "Clock"
    assert summarize_messages(transcript) == [
        ("system", "Be brief."),
        ("user", "Time?\n\n[Image]"),
        ("assistant", "", "c"),
        ("tool", "9 > 8", "c"),
        ("assistant", "Nine."),
    ]


def make_entry(uuid, parent, kind, content, reply=None, **fields):
    message = {"role": kind, "content": content, "id": reply}
    return {
        "type": kind,
        "uuid": uuid,
        "parentUuid": parent,
        "sessionId": "s",
        "message": message,
    } | fields


def make_call(id):
    return [{"type": "tool_use", "id": id, "name": "Read", "input": {}}]


def make_result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": id.upper()}]


def test_a_claude_code_session_keeps_its_tool_calls():
    assert summarize_messages(read_fixture("claude-code-session.jsonl")) == [
        ("user", "Count the files here."),
        ("assistant", "", "toolu_1"),
        ("tool", "7", "toolu_1"),
        ("assistant", "There are 7."),
    ]


def test_a_session_yields_its_active_branch_without_metadata_subagents_or_rewound_turns():
    typed = {"type": "queued_command", "prompt": "Also the tests."}
    log = encode_json_lines(
        {"type": "summary", "summary": "Reading", "leafUuid": "k"},
        {"type": "file-history-snapshot", "snapshot": {}},
        make_entry("a", None, "user", "Caveat", isMeta=True),
        make_entry("x", "a", "user", "Rewound."),
        make_entry("b", "a", "user", "Read both."),
        make_entry("c", "b", "assistant", [{"type": "text", "text": "Reading."}], "m1"),
        make_entry("d", "c", "assistant", make_call("one"), "m1"),
        make_entry("f", "d", "user", make_result("one")),
        make_entry("e", "d", "assistant", make_call("two"), "m1"),
        make_entry("y", None, "user", "Subagent.", isSidechain=True),
        *[{"type": "progress", "sessionId": "s"}] * 1001,
        make_entry("g", "e", "user", make_result("two")),
        {"type": "attachment", "uuid": "h", "parentUuid": "g", "attachment": typed},
        {"type": "system", "uuid": "i", "parentUuid": None, "logicalParentUuid": "h"},
        make_entry("j", "i", "user", "Summary.", isCompactSummary=True),
        make_entry("k", "lost", "assistant", "Done.", "m2"),
    )
    [transcript] = parse_transcripts(log)
    assert (transcript.title, transcript.origin) == ("Reading", "claude-code:s")
    assert summarize_messages(transcript) == [
        ("user", "Read both."),
        ("assistant", "Reading.", "one", "two"),
        ("tool", "ONE", "one"),
        ("tool", "TWO", "two"),
        ("user", "Also the tests."),
        ("assistant", "Done."),
    ]


def test_concatenated_sessions_are_split_and_one_with_an_invalid_line_is_skipped():
    first, second = parse_transcripts(
        encode_json_lines(
            make_entry("a", None, "user", "One"),
            make_entry("b", None, "user", "Two", sessionId="t"),
            b'{"ty',
        )
    )
    assert summarize_messages(first) == [("user", "One")]
    assert "line 3 is unreadable" in second.message


@pytest.mark.parametrize("rest", [[], [{"role": "assistant", "content": "Hello"}]])
@pytest.mark.parametrize(
    ("first", "fault"), [({}, "`role` is missing"), ({"role": "User."}, "'User.' is unknown")]
)
def test_a_first_message_with_no_known_role_is_identified_in_the_error(first, fault, rest):
    messages = [{"content": "Hi", **first}, *rest]
    for file in (messages, encode_json_lines(*messages), [messages], {"messages": messages}):
        [failure] = parse_transcripts(file)
        assert "Message 1" in failure.message
        assert fault in failure.message


def walk_json(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from walk_json(value[key])


@pytest.mark.parametrize(
    "file", sorted(FIXTURE_DIRECTORY.glob("*.json*")), ids=lambda file: file.stem
)
def test_a_value_of_the_wrong_type_anywhere_raises_an_expected_error(file):
    generator, text = random.Random(7), file.read_text("utf-8")
    text = f"[{','.join(text.splitlines())}]" if file.suffix == ".jsonl" else text
    for _ in range(400):
        export = json.loads(text)
        container, key = generator.choice(list(walk_json(export)))
        container[key] = generator.choice([None, 7, "", "x", [], [7], {}, {"a": [1]}, True])
        with suppress(InvalidInput):
            assert parse_transcripts(export)


def test_a_file_in_a_code_page_is_read_once_its_encoding_is_given():
    text = '[{"role": "user", "content": "Käse €"}]'
    with pytest.raises(InvalidInput, match="`encoding`"):
        parse_transcripts(text.encode("cp1252"))
    for file in (
        text.encode("cp1252"),
        encode_zip({"a.json": text.encode("cp1252")}),
        text.encode("utf-16"),
    ):
        assert summarize_messages(parse_transcripts(file, encoding="latin1")[0]) == [
            ("user", "Käse €")
        ]
