"""ChatGPT's citation markers, and Claude Code's queued prompts."""

import pytest
from support.documents import FIXTURE_DIRECTORY
from support.exports import (
    encode_json_lines,
    make_chatgpt_conversation,
    make_chatgpt_message,
    parse_transcripts,
)
from threadfold.core.formats.chat import extract_text


def read_texts(data):
    [transcript] = parse_transcripts(data)
    return list(map(extract_text, transcript.messages))


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("It is 22 mpg【6†source】【7†source】.", "It is 22 mpg."),
        ("See it 【4:0†annual report.pdf】 【11†L1-L5】, then 【2†x】go.", "See it, then go."),
        ("Done.【F:src/app.py†L3】\nNext", "Done.\nNext"),
        ("Yes&#8203;``【oaicite:0】``&#8203;.", "Yes."),
        ("Yes. :contentReference[oaicite:1]{index=1}", "Yes."),
        ("It stopped【3†sou", "It stopped"),
        ("【重要】 Smith† 【1】", "【重要】 Smith† 【1】"),
        (
            "`【6†a】`【1†a】\n```\n【7†b】\n```",
            "`【6†a】`\n```\n【7†b】\n```",
        ),
    ],
)
def test_citations_are_removed_from_replies_only(reply, expected):
    assert read_texts([make_chatgpt_conversation("A", reply, reply)]) == [reply, expected]


def test_links_in_a_browsing_result_keep_their_titles():
    call = make_chatgpt_message("assistant", "search('vans')", recipient="browser")
    result = make_chatgpt_message("tool", "# 【0†Vans†example.com】\n【1† Next 】", tool="browser")
    texts = read_texts([make_chatgpt_conversation("A", call, result)])
    assert texts[1] == "# [Vans, example.com]\n[Next]"


def make_entry(uuid, parent, role, content):
    message = {"role": role, "content": content}
    return {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": "s", "message": message}


def make_queued_prompt(prompt, mode="prompt", **links):
    attachment = {"type": "queued_command", "commandMode": mode, "prompt": prompt}
    return {"type": "attachment", "sessionId": "s", "attachment": attachment, **links}


def make_operation(operation, content=None):
    return {"type": "queue-operation", "operation": operation, "content": content}


START = make_entry("u", None, "user", "Start")
CALL = make_entry("c", "u", "assistant", [{"type": "tool_use", "id": "t", "name": "run"}])
RESULT = make_entry("r", "c", "user", [{"type": "tool_result", "tool_use_id": "t", "content": "R"}])
END = make_entry("e", "r", "assistant", "End")
WAIT = make_queued_prompt("Wait")


def test_the_queued_prompt_of_a_sample_session_is_imported():
    texts = read_texts((FIXTURE_DIRECTORY / "queued-message.jsonl").read_bytes())
    assert texts[3:] == [
        "Wait, keep build-2025, the auditors need it.",
        "Understood. I removed only the older one.",
    ]


@pytest.mark.parametrize(
    "entries",
    [
        [RESULT, WAIT],
        [WAIT, RESULT],
        [RESULT, {"type": "progress", "sessionId": "s"}, WAIT],
        [RESULT, make_queued_prompt([{"type": "text", "text": "Wait"}])],
        [RESULT, make_queued_prompt("Wait", uuid="q", parentUuid="r")],
        [
            RESULT,
            make_queued_prompt(" "),
            make_queued_prompt("Done", mode="task-notification"),
            WAIT,
        ],
        [make_operation("enqueue", "Wait"), RESULT, make_operation("remove"), WAIT],
        [make_operation("enqueue", "Wait"), RESULT, make_operation("remove")],
    ],
)
def test_a_queued_prompt_follows_the_tool_results_once(entries):
    assert read_texts(encode_json_lines(START, CALL, *entries, END)) == [
        "Start",
        "",
        "R",
        "Wait",
        "End",
    ]


@pytest.mark.parametrize(
    "entries",
    [
        [make_entry("x", "r", "assistant", "Rewound"), WAIT],
        [
            make_queued_prompt("Wait", uuid="q", parentUuid="r"),
            make_entry("x", "q", "assistant", "No"),
        ],
        [make_operation("enqueue", "Wait"), make_operation("popAll", "Wait")],
        [make_operation("enqueue", "<task-notification/>"), make_operation("remove")],
    ],
)
def test_a_rewound_or_withdrawn_prompt_is_not_imported(entries):
    assert read_texts(encode_json_lines(START, CALL, RESULT, *entries, END)) == [
        "Start",
        "",
        "R",
        "End",
    ]
