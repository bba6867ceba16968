import json
import random
import threading
from contextlib import suppress

import pytest
from markdown_it import MarkdownIt
from support.api import COMPACTION, ApiError, expect_error, wait_until
from support.compacting import start_regeneration
from support.exports import export_conversation, import_file, make_file_input
from support.messages import list_ids, make_dialogue
from support.model_server import Reply
from support.replies import send_message

MESSAGE = """role chatMessage status pinned tokens metadata createdAt error { code message }
usage { inputTokens outputTokens } summaryOf { createdAt } foldedBy { createdAt }"""
BLOCK = "kind title content source enabled tokens createdAt summaryOf { createdAt }"
DETAILS = "{ text message { content } }"
ALL_FIELDS = f"""title owner systemPrompt model windowSize windowMode tokenBudget reservedTokens
recallTokens autoCompaction {{ threshold size keepRecent }} metadata createdAt updatedAt
messages(first: 200, includeFolded: true) {{ totalCount nodes {{ {MESSAGE} }} }}
contextBlocks {{ {BLOCK} }}
compactions(first: 20) {{ nodes {{ {COMPACTION.removeprefix("id ")}
    sourceMessages {{ nodes {{ content }} }} sourceBlocks {{ title }} skippedBlocks {{ title }}
    fidelity {{ total kept missing {DETAILS} unsupported {DETAILS} }} }} }}
context {{ chatMessages tokens unfoldedTokens omittedMessages warnings }}"""
CALL = {"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": '{"n":1}'}}
EXCHANGE = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Order 7741 has shipped."},
]


def make_note(number):
    return (
        f"Ticket OPS-{4000 + number} is about server db-{number}.example.com, and it will cost "
        f"${number + 3},200. We agreed to look at it again once the review has been held."
    )


def make_messages(count, start=0):
    return make_dialogue(map(make_note, range(start, start + count)), start)


def list_connection_ids(api, id, field):
    return list_ids(api.get_conversation(id, f"{field} {{ nodes {{ id }} }}")[field]["nodes"])


def assert_round_trip(api, id):
    """Export and import conversation `id`, assert that the copy is equal, and return its id."""
    exported = export_conversation(api, id)
    imported, skipped = import_file(api, exported)
    assert skipped == []
    copy = imported[0]["id"]
    assert api.get_conversation(copy, ALL_FIELDS) == api.get_conversation(id, ALL_FIELDS)
    assert json.loads(export_conversation(api, copy)) == json.loads(exported)
    return copy


def test_an_empty_conversation_round_trips_and_is_imported_only_once(api):
    id = api.create()

    assert_round_trip(api, id)

    assert import_file(api, export_conversation(api, id))[1][0]["code"] == "CONFLICT"


def test_settings_pins_blocks_and_every_message_field_round_trip(api):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
    id = api.create(
        [
            {"role": "developer", "content": "Answer in French."},
            {"role": "user", "name": "Zoë", "content": [image], "metadata": {"big": 2**70}},
            *EXCHANGE,
            *make_messages(30),
            {"role": "user", "content": "a\u2028b\r\nOPS-4001?", "created_at": "0900-01-02"},
            {"role": "assistant", "content": "Oui.", "thinking_blocks": [thought], "metadata": 0},
        ],
        title="Orders",
        owner="zoe",
        systemPrompt="Be brief.",
        model="gpt-4o",
        windowSize="SHORT",
        windowMode="STEPPED",
        tokenBudget=9000,
        reservedTokens=100,
        recallTokens=200,
        autoCompaction={"threshold": 0.9, "size": "SMALL", "keepRecent": 4},
        metadata={"tags": ["a", None]},
    )
    api.run_mutation("pinMessage", api.list_messages(id)[2]["id"])
    api.add_block(id, title="Notes", content=make_note(1))
    document = api.add_block(id, kind="DOCUMENT", file=make_file_input("plan.md", b"# Plan"))
    api.update_block(document["id"], enabled=False)

    assert_round_trip(api, id)


@pytest.mark.parametrize(
    ("version", "explicit", "expected"),
    [
        (3, ["auto_compaction", "window_size"], ["auto_compaction", "window_size"]),
        (3, [], []),
        (2, None, []),
    ],
)
def test_explicit_settings_are_restored_or_else_inferred(api, version, explicit, expected):
    id = api.create(windowSize="MEDIUM")
    archive = json.loads(export_conversation(api, id))
    assert archive.pop("explicit_settings") == ["window_size"]
    archive["version"] = version
    if explicit is not None:
        archive["explicit_settings"] = explicit

    [copy], _ = import_file(api, archive)

    assert json.loads(export_conversation(api, copy["id"]))["explicit_settings"] == expected


def test_the_model_and_tools_digest_of_a_reply_are_restored(api):
    archive = json.loads(export_conversation(api, api.create(make_messages(2))))
    archive["messages"][1] |= {"model": "anthropic/claude-haiku-4-5", "tools_digest": "0123"}

    [copy], _ = import_file(api, archive)

    reply = json.loads(export_conversation(api, copy["id"]))["messages"][1]
    assert (reply["model"], reply["tools_digest"]) == ("anthropic/claude-haiku-4-5", "0123")


def test_compactions_are_undone_after_an_import(api):
    id = api.create(make_messages(8), windowSize="FULL")
    blocks = [api.add_block(id, content=make_note(number) * 3)["id"] for number in range(2)]
    api.run_mutation("pinMessage", api.list_messages(id)[1]["id"])
    api.compact(id, autoConfirm=True)
    api.append(id, [*make_messages(3, 8), *EXCHANGE, *make_messages(1, 11)])
    api.compact(id, autoConfirm=True, keepRecent=1, instructions="Keep the costs.")
    api.compact(id, autoConfirm=True, blockIds=blocks)
    copy = assert_round_trip(api, id)

    for undone in zip(
        *(
            list_connection_ids(api, conversation_id, "compactions")
            for conversation_id in (id, copy)
        ),
        strict=True,
    ):
        for compaction in undone:
            api.run_mutation("undoCompaction", compaction)
        fields = "chatMessages tokens unfoldedTokens"
        assert api.get_context(copy, fields) == api.get_context(id, fields)

    assert api.get_prompt(copy)[2:] == [*make_messages(11), *EXCHANGE, *make_messages(1, 11)]


def test_a_preview_is_confirmed_after_an_import_unless_it_was_stale(api):
    id = api.create(make_messages(8))
    api.compact(id)
    api.edit(api.list_messages(id)[0]["id"], "Forget that ticket.")
    preview = api.compact(id)
    copy = assert_round_trip(api, id)
    fresh, stale = list_connection_ids(api, copy, "compactions")

    with expect_error("STALE_PREVIEW"):
        api.run_mutation("confirmCompaction", stale)
    api.run_mutation("confirmCompaction", fresh)
    api.run_mutation("confirmCompaction", preview["id"])
    assert api.get_prompt(copy) == api.get_prompt(id)


def test_a_deleted_seq_is_not_reused_after_an_import(api):
    id = api.create(make_messages(6))
    api.run_mutation("cancelCompaction", api.compact(id)["id"])
    api.run_mutation("deleteMessage", api.list_messages(id)[-1]["id"], fields=None)
    copy = assert_round_trip(api, id)

    api.append(copy, make_messages(1, 20))

    [cancelled] = list_connection_ids(api, copy, "compactions")
    sources = api.get_compaction(cancelled, "sourceMessages { nodes { content } }")[
        "sourceMessages"
    ]
    assert sources["nodes"] == [{"content": make_note(number)} for number in range(5)]


def test_more_than_a_hundred_blocks_after_an_undo_round_trip(api):
    id = api.create()
    blocks = [api.add_block(id, content=make_note(number))["id"] for number in range(3)]
    compaction = api.compact(id, blockIds=blocks, autoConfirm=True)
    for number in range(99):
        api.add_block(id, content=f"Note {number}")
    api.run_mutation("undoCompaction", compaction["id"])

    assert len(api.get_prompt(assert_round_trip(api, id))) == 102


def test_a_compaction_that_is_regenerating_is_exported_as_its_last_preview(model_api, model):
    id, hold = model_api.create(make_messages(8)), threading.Event()
    preview = model_api.compact(id, model="embedded")
    model.script = lambda request: Reply(hold=hold)
    start_regeneration(model_api, preview["id"], model="openai/scripted")
    first_attempt = model_api.start_compaction(id)

    [copy], _ = import_file(model_api, export_conversation(model_api, id))

    for running in (preview["id"], first_attempt):
        model_api.run_mutation("cancelCompaction", running)
    [kept] = list_connection_ids(model_api, copy["id"], "compactions")
    assert model_api.get_compaction(kept) == preview | {"id": kept}
    model_api.run_mutation("confirmCompaction", kept)
    assert preview["summary"] in model_api.get_prompt(copy["id"])[0]["content"]


def test_replies_round_trip_with_their_usage_and_a_failed_reply_can_be_retried(model_api, model):
    def get_finished_reply(id):
        last = model_api.list_messages(id)[-1]
        return last["status"] != "STREAMING" and last

    id = model_api.create(make_messages(1))
    model.script = lambda request: Reply("First.")
    send_message(model_api, id)
    first = wait_until(lambda: get_finished_reply(id))
    model.script = lambda request: Reply("No.", status=400)
    model_api.run_mutation("regenerateReply", first["id"])
    assert wait_until(lambda: get_finished_reply(id))["status"] == "FAILED"
    copy, hold = assert_round_trip(model_api, id), threading.Event()

    model.script = lambda request: Reply("Second try.", hold=hold)
    model_api.run_mutation("regenerateReply", get_finished_reply(copy)["id"])
    during_reply = json.loads(export_conversation(model_api, copy))["messages"]
    hold.set()

    assert during_reply == json.loads(export_conversation(model_api, id))["messages"]
    wait_until(lambda: get_finished_reply(copy))
    assert [message["content"] for message in model_api.get_prompt(copy)] == [
        make_note(0),
        "Second try.",
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_conversation_round_trips_after_random_operations(api, seed):
    generator, id = (
        random.Random(seed),
        api.create(make_messages(6), recallTokens=100, windowSize="SHORT"),
    )

    def choose_message():
        return generator.choice(api.list_messages(id, folded=True, fields="id"))["id"]

    def list_block_ids():
        return list_ids(api.list_blocks(id))

    def choose_compaction():
        return generator.choice(list_connection_ids(api, id, "compactions")[:2] or ["none"])

    actions = [
        lambda: api.append(id, make_messages(3, generator.randrange(99))),
        lambda: api.append(id, make_messages(3, generator.randrange(99))),
        lambda: api.append(id, [generator.choice(EXCHANGE)]),
        lambda: api.run_mutation(
            generator.choice(["pinMessage", "unpinMessage"]), choose_message()
        ),
        lambda: api.edit(choose_message(), make_note(generator.randrange(99))),
        lambda: api.run_mutation("deleteMessage", choose_message(), fields=None),
        lambda: [api.add_block(id, content=make_note(generator.randrange(99))) for _ in range(2)],
        lambda: api.run_mutation(
            "deleteContextBlock", generator.choice(list_block_ids() or ["none"]), fields=None
        ),
        lambda: api.compact(
            id, keepRecent=generator.randrange(3), autoConfirm=generator.random() < 0.6
        ),
        lambda: api.compact(id, blockIds=list_block_ids(), autoConfirm=generator.random() < 0.6),
        lambda: api.run_mutation(
            generator.choice(["confirmCompaction", "cancelCompaction"]), choose_compaction()
        ),
        lambda: api.run_mutation("undoCompaction", choose_compaction()),
    ]
    for _ in range(40):
        try:
            generator.choice(actions)()
        except ApiError as error:
            assert error.code != "INTERNAL"

    copy = assert_round_trip(api, id)

    for conversation_id in (id, copy):
        for newest_first in list_connection_ids(api, conversation_id, "compactions"):
            with suppress(ApiError):
                api.run_mutation("undoCompaction", newest_first)
    assert api.get_prompt(copy, windowSize="FULL") == api.get_prompt(id, windowSize="FULL")


def test_markdown_shows_the_whole_conversation(api):
    text, image = {"type": "text", "text": "Where is **7741**?"}, {"type": "image_url"}
    messages = [{"role": "user", "content": [text, image]}, *EXCHANGE]
    id = api.create(
        [message | {"created_at": "2026-03-01T09:30:00Z"} for message in messages],
        title="Orders <b>\n*new*",
        systemPrompt="Be brief.",
    )
    api.add_block(id, title="Notes", content="```\ncode\n```")
    api.run_mutation("pinMessage", api.list_messages(id)[0]["id"])

    assert export_conversation(api, id, "MARKDOWN").split("\n\n") == [
        r"# Orders \<b\> \*new\*",
        "## System prompt",
        "Be brief.",
        "## Context: Notes",
        "````\n```\ncode\n```\n````",
        "## user · 2026-03-01 09:30 UTC · pinned",
        "Where is **7741**?",
        r"*[image\_url]*",
        "## assistant · 2026-03-01 09:30 UTC",
        '```\nlookup({"n":1})\n```',
        "## tool · 2026-03-01 09:30 UTC",
        "```\nOrder 7741 has shipped.\n```\n",
    ]


def test_an_unclosed_markdown_block_does_not_absorb_the_next_message(api):
    texts = ["```python\nprint(", "<!-- note", "```\nwhole\n```", "The end."]
    id = api.create([{"role": "user", "content": text} for text in texts])
    api.compact(id, autoConfirm=True, keepRecent=1)

    markdown = export_conversation(api, id, "MARKDOWN")

    html = MarkdownIt().render(markdown)
    assert (html.count("· folded</h2>"), html.count("<h2>Summary")) == (3, 1)
    assert html.endswith("<p>The end.</p>\n")
    assert "folded\n\n```\nwhole\n```\n\n" in markdown
