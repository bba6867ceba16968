import json
import re
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from support.api import expect_error
from support.database import execute_sql
from support.messages import (
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import apply_compaction, create_with_messages

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "high"}}
CACHED = {"type": "text", "text": "What is this?", "cache_control": {"type": "ephemeral"}}
VARIED = [
    make_system("Be brief."),
    {"content": "Use metric units.", "role": "developer"},
    {"role": "user", "name": "ana", "content": [CACHED, IMAGE, {"type": "text", "text": "Why?"}]},
    make_tool_call("a", "b") | {"refusal": None, "function_call": None, "annotations": []},
    make_tool_result("b", [{"type": "text", "text": "Rain"}, IMAGE]) | {"name": "look_up"},
    make_tool_result("a", ""),
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
    },
    make_tool_result("c", '{"files":  []}'),
    make_assistant("  Olá\r\n\t世界 👩‍👩‍👧 \\u0000 \u2028")
    | {"tool_calls": None, "provider_specific_fields": {"seed": 2**70, "p": 1e-7, "one": 1.0}},
    make_user([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]),
    {"role": "assistant", "content": None, "refusal": "I cannot help with that."},
]


def list_chat_messages(api, id):
    return [message["chatMessage"] for message in api.list_messages(id, fields="chatMessage")]


def test_messages_round_trip_unchanged(api):
    id = api.create()
    added = [message["chatMessage"] for message in api.append(id, VARIED)]
    # Comparing the serialised text also checks the key order and the number types.
    for actual in (added, list_chat_messages(api, id), api.get_prompt(id)):
        assert json.dumps(actual) == json.dumps(VARIED)


def test_content_is_the_text_of_a_message(api):
    added = api.append(api.create(), VARIED[1:5])
    assert [(message["role"], message["content"]) for message in added] == [
        ("DEVELOPER", "Use metric units."),
        ("USER", "What is this?\nWhy?"),
        ("ASSISTANT", ""),
        ("TOOL", "Rain"),
    ]


def test_input_text_and_output_text_parts_are_text(api):
    messages = make_chat(22, words=20)
    kinds = {"user": "input_text", "assistant": "output_text"}
    parts = [
        message | {"content": [{"type": kinds[message["role"]], "text": message["content"]}]}
        for message in messages
    ]
    id = api.create()
    assert [message["content"] for message in api.append(id, parts)] == [
        message["content"] for message in messages
    ]
    actual = api.get_conversation(id, 'searchMessages(query: "21", first: 1) { content }')
    assert actual["searchMessages"] == [{"content": messages[21]["content"]}]
    assert "Message" in api.compact(id, autoConfirm=True)["summary"]


def test_roles_are_case_insensitive_and_messages_can_be_literals(api):
    id = api.create()
    inline = '[{role: "User", content: "Hi"}, {role: ASSISTANT, content: "Hello"}]'
    api(
        f'mutation {{ appendMessages(conversationId: "{id}", messages: {inline}) {{ __typename }}}}'
    )
    assert api.get_prompt(id) == [make_user("Hi"), make_assistant("Hello")]


def test_times_and_metadata_are_stored_but_neither_sent_nor_used_for_order(api):
    times = {
        "2026-03-01T09:30:00.25+02:00": "2026-03-01T07:30:00.250000+00:00",
        "2025-01-01 12:00:00z": "2025-01-01T12:00:00+00:00",
        "1969-07-20": "1969-07-20T00:00:00+00:00",
    }
    id = api.create(
        [make_user(time) | {"created_at": time, "metadata": {"n": 1}} for time in times]
    )
    actual = [(message["createdAt"], message["metadata"]) for message in api.list_messages(id)]
    assert actual == [(time, {"n": 1}) for time in times.values()]
    assert api.get_prompt(id) == list(map(make_user, times))


def test_a_malformed_message_is_identified_and_nothing_is_appended(api):
    id = api.create()
    call_without_name = {"id": "a", "function": {"arguments": "{}"}}
    call_with_object_arguments = {"id": "a", "function": {"name": "f", "arguments": {}}}
    for message, cause in [
        ("Hi", "must be an object"),
        ({"content": "Hi"}, "`role`"),
        ({"role": "human", "content": "Hi"}, "`role`"),
        ({"role": "user"}, "`content` is missing"),
        (make_assistant(None), "`content` is missing"),
        (make_user([]), "`content` is missing"),
        (make_user(5), "string or a list"),
        (make_user({"text": "Hi"}), "string or a list"),
        (make_user(["Hi"]), "`type`"),
        (make_user([{"type": "text"}]), "`text`"),
        (make_assistant([{"type": "tool_use", "id": "a"}]), "Anthropic's form"),
        (make_user("Hi") | {"name": 5}, "`name`"),
        (make_user("Hi") | {"created_at": "yesterday"}, "ISO 8601"),
        (make_user("Hi") | {"created_at": 1772357400}, "ISO 8601"),
        (make_tool_call("a") | {"role": "user"}, "on an assistant message"),
        (make_tool_call("a", "a"), "same id"),
        (make_tool_call(""), "id"),
        (make_tool_call("a") | {"tool_calls": [call_without_name]}, "`name`"),
        (make_tool_call("a") | {"tool_calls": [call_with_object_arguments]}, "both strings"),
        ({"role": "tool", "content": "Sunny"}, "`tool_call_id`"),
        (make_tool_result("never-called"), "never-called"),
    ]:
        with expect_error("INVALID_INPUT", f"Message 2.*{cause}"):
            api.append(id, [make_user("Fine"), message])
    assert list_chat_messages(api, id) == []
    assert api.get_context(id, "tokens unfoldedTokens") == {"tokens": 0, "unfoldedTokens": 0}


def test_a_retry_with_the_same_idempotency_key_returns_the_first_result(api):
    id = api.create()
    first = api.append(
        id, [make_user("Hi"), make_tool_call("a"), make_tool_result("a")], key="turn-1"
    )
    api.append(id, [make_assistant("Sunny")])
    reordered = [{"content": "Hi", "role": "user"}, make_tool_call("a"), make_tool_result("a")]
    assert api.append(id, reordered, key="turn-1") == first
    assert len(list_chat_messages(api, id)) == 4
    apply_compaction(api, id, keepRecent=1)
    assert api.append(id, reordered, key="turn-1") == first


def test_an_idempotency_key_is_scoped_to_one_request_and_conversation(api):
    id, other = api.create(), api.create()
    with expect_error("INVALID_INPUT"):
        api.append(id, [make_tool_result("a")], key="k")
    api.append(id, [make_user("Hi")], key="k")
    with expect_error("CONFLICT", "new idempotency key"):
        api.append(id, [make_user("Bye")], key="k")
    with expect_error("INVALID_INPUT", "idempotencyKey"):
        api.append(id, [make_user("Bye")], key=" ")
    api.append(other, [make_user("Bye")], key="k")
    assert (list_chat_messages(api, id), list_chat_messages(api, other)) == (
        [make_user("Hi")],
        [make_user("Bye")],
    )


@pytest.mark.parametrize("release", ["current", "0.2.0"])
def test_an_idempotency_key_is_scoped_to_one_format(api, server, release):
    id, key = api.create(), f"format-{release}"

    def append_in_format(format):
        return api(
            "mutation ($id: ID!, $messages: [ChatMessage!]!, $key: String, $format: MessageFormat!)"
            "{ appendMessages(conversationId: $id, messages: $messages, idempotencyKey: $key,"
            "format: $format) { messages { id } } }",
            id=id,
            messages=[make_user("Hi")],
            key=key,
            format=format,
        )

    first = append_in_format("ANTHROPIC")
    if release == "0.2.0":
        digest = sha256(b'[{"content":"Hi","role":"user"}]').hexdigest()
        execute_sql(
            server,
            f"UPDATE idempotency_keys SET digest = '{digest}' WHERE idempotency_key = '{key}'",
        )
    assert append_in_format("ANTHROPIC") == first
    for format in ("CHAT", "RESPONSES"):
        with expect_error("CONFLICT", "format"):
            append_in_format(format)


@pytest.mark.parametrize("recall_tokens", [0, 100], ids=["inline prompt", "separate prompt"])
def test_a_turn_is_stored_when_reserved_tokens_exceed_the_budget(api, server, recall_tokens):
    title = f"Reserved {recall_tokens}"
    id = api.create(title=title, recallTokens=recall_tokens)
    # The state after a restart with a default model that has a smaller budget.
    execute_sql(
        server, f"UPDATE conversations SET reserved_tokens = 9000000 WHERE title = '{title}'"
    )
    with expect_error("INVALID_INPUT", "reservedTokens"):
        api.run_turn(id, [make_user("Hi")])
    appended = api(
        "mutation ($id: ID!, $messages: [ChatMessage!]!) { appendMessages(conversationId: $id,"
        "messages: $messages) { conversation { context(reservedTokens: 0) { chatMessages } } } }",
        id=id,
        messages=[make_assistant("Hello")],
    )
    assert appended["conversation"]["context"]["chatMessages"] == [
        make_user("Hi"),
        make_assistant("Hello"),
    ]


def test_a_retry_does_not_restore_a_deleted_message(api):
    id = api.create()
    [message] = api.append(id, [make_user("Secret")], key="k")
    api.run_mutation("deleteMessage", message["id"], None)
    assert api.append(id, [make_user("Secret")], key="k") == list_chat_messages(api, id) == []


def test_concurrent_appends_neither_repeat_nor_interleave(api):
    id = api.create()
    with ThreadPoolExecutor(8) as threads:
        starts = [start for start in range(0, 24, 3) for _ in range(3)]
        list(threads.map(lambda start: api.append(id, make_chat(3, start), key=str(start)), starts))
    actual = list_chat_messages(api, id)
    batches = [actual[start : start + 3] for start in range(0, len(actual), 3)]
    assert sorted(map(str, batches)) == sorted(str(make_chat(3, start)) for start in set(starts))


@pytest.mark.parametrize(
    ("before", "text", "after"),
    [
        (make_user("Old") | {"name": "ana"}, "New", make_user("New") | {"name": "ana"}),
        (VARIED[2], "New", VARIED[2] | {"content": [CACHED | {"text": "New"}, IMAGE]}),
        (make_user([IMAGE]), "New", make_user([{"type": "text", "text": "New"}, IMAGE])),
        (make_user([CACHED, IMAGE]), "", make_user([IMAGE])),
        (make_tool_call("a"), "Looking.", make_tool_call("a") | {"content": "Looking."}),
    ],
)
def test_an_edit_replaces_the_text_and_keeps_the_rest(api, before, text, after):
    id, [message] = create_with_messages(api, [before | {"metadata": {"n": 1}}])
    edited = api.edit(message, text)
    assert (edited["chatMessage"], edited["metadata"]) == (after, {"n": 1})
    assert api.list_messages(id) == [edited]
    fields = "chatMessages tokens unfoldedTokens"
    assert api.get_context(id, fields) == api.get_context(api.create([after]), fields)


def test_a_deleted_message_is_removed_and_its_id_is_not_reused(api):
    id, [_, last] = create_with_messages(api, make_chat(2))
    assert api.run_mutation("deleteMessage", last, None) == [last]
    assert api.append(id, [make_assistant("Again")])[0]["id"] != last
    assert (
        api.get_prompt(id)
        == list_chat_messages(api, id)
        == [*make_chat(1), make_assistant("Again")]
    )
    with expect_error("NOT_FOUND"):
        api.edit(last, "Too late")


def test_html_is_rendered_markdown_without_scripts_or_remote_content(api):
    rendered = {
        "**Bold** `a<b`": "<p><strong>Bold</strong> <code>a&lt;b</code></p>\n",
        "<script>go()</script>": "<p>&lt;script&gt;go()&lt;/script&gt;</p>\n",
        "[x](javascript:go())": "<p>[x](javascript:go())</p>\n",
        "<b>" * 40_000: f"<pre>{'&lt;b&gt;' * 40_000}</pre>",
    }
    image = make_user("![x](https://example.com/x.png)")
    *added, last = api.append(api.create(), [*map(make_user, rendered), image], fields="html")
    assert [message["html"] for message in added] == list(rendered.values())
    assert "<img" not in last["html"]


@pytest.mark.parametrize(
    "text",
    [
        r"The area is \( \pi r^2 \), or \[ a_1 * b_1 * c \].",
        r"With $x_1 * y_2 *z \{3\}$ and $$a \\ b$$.",
        "\\[\na\n=\n- b \\\\\n\\]",
        r"See C:\Users\me\_tmp\.cache and __init__.py for x*2*3 or 2**8**2.",
        "[1]: https://example.com",
    ],
)
def test_html_keeps_formulas_paths_and_names_as_written(api, text):
    [message] = api.append(api.create(), [make_assistant(text)], fields="html")
    assert re.sub("<.*?>", "", message["html"]).strip() == text


def test_html_still_has_emphasis_between_prices(api):
    [message] = api.append(
        api.create(), [make_assistant("$5 is **less** than *10$*.")], fields="html"
    )
    assert message["html"] == "<p>$5 is <strong>less</strong> than <em>10$</em>.</p>\n"
