"""Versioned edits, edits as branches, and the fields that an editing UI needs."""

import threading

import pytest
from support.api import expect_error
from support.branching import describe_branches, rewind_conversation
from support.compacting import edit_summary, regenerate_compaction, start_regeneration
from support.messages import make_assistant, make_chat, make_ticket_chat, make_user
from support.model_server import Reply, reply_in_sequence
from support.prompts import apply_compaction, create_with_messages

EDIT = """mutation ($id: ID!, $text: String!, $seen: String, $fork: Boolean! = false) {
editMessage(id: $id, content: $text, ifVersion: $seen, asBranch: $fork) { id version } }"""
EDIT_BLOCK = """mutation ($id: ID!, $text: String!, $seen: String) {
updateContextBlock(id: $id, input: {content: $text}, ifVersion: $seen) { version } }"""
EDIT_SUMMARY = """mutation ($id: ID!, $text: String!, $seen: String) {
editCompactionSummary(id: $id, summary: $text, ifVersion: $seen) { version } }"""
CONFIRM = """mutation ($id: ID!, $seen: String) {
confirmCompaction(id: $id, ifVersion: $seen) { status } }"""
IMAGE = {"type": "image_url", "image_url": {"url": "https://pictures.invalid/cat.png"}}


@pytest.mark.parametrize(
    ("edit", "find"),
    [
        (EDIT, lambda api, id: api.list_messages(id, fields="id version")[0]),
        (EDIT_BLOCK, lambda api, id: api.add_block(id, "id version", content="Rules")),
        (EDIT_SUMMARY, lambda api, id: api.compact(id, "id version")),
    ],
    ids=["message", "block", "preview"],
)
def test_edit_with_an_outdated_version_is_a_conflict(api, edit, find):
    conversation = api.create(make_ticket_chat(6))
    read = find(api, conversation)
    first = api(edit, id=read["id"], text="Mine", seen=read["version"])
    with expect_error("CONFLICT", "has changed since that version"):
        api(edit, id=read["id"], text="Theirs", seen=read["version"])
    assert "Theirs" not in api.get_conversation(conversation, "export")["export"]
    api(edit, id=read["id"], text="Theirs", seen=first["version"])
    assert api(edit, id=read["id"], text="Mine")["version"] == first["version"]


def test_confirm_with_an_outdated_version_is_a_conflict(api):
    read = api.compact(api.create(make_ticket_chat(6)), "id version edited")
    id = read["id"]
    edited = edit_summary(api, id, "Newer", "version edited")
    assert (read["edited"], edited["edited"]) == (False, True)
    with expect_error("CONFLICT"):
        api(CONFIRM, id=id, seen=read["version"])
    for _ in range(2):
        assert api(CONFIRM, id=id, seen=edited["version"]) == {"status": "APPLIED"}


def test_stopped_regenerate_reverts_to_the_edited_preview(model_api, model):
    api, fields = model_api, "status summary size keepRecent edited version error { code }"
    conversation = api.create(make_ticket_chat(12))
    id = api.compact(conversation, model="embedded", keepRecent=2)["id"]
    before = edit_summary(api, id, "By hand", fields)
    model.script = reply_in_sequence(Reply(hold=threading.Event()))
    start_regeneration(api, id, model="openai/scripted", size="SMALL", keepRecent=4)
    assert [api.run_mutation("stopCompaction", id, fields) for _ in range(2)] == [before, before]
    assert regenerate_compaction(api, id)["sourceCount"] == 10
    assert regenerate_compaction(api, id, keepRecent=4)["sourceCount"] == 8

    first_attempt = api.start_compaction(conversation)
    assert api.run_mutation("stopCompaction", first_attempt, "status") == {"status": "CANCELLED"}


def test_edit_as_branch_keeps_the_previous_branch_and_the_image(api):
    user_message = make_user([{"type": "text", "text": "A cat?"}, IMAGE])
    id = api.create([*make_chat(2), user_message, make_assistant("Yes.")])
    _, answer, question, _ = api.list_messages(id)
    api(EDIT, id=question["id"], text="A dog?", fork=True)
    assert api.get_prompt(id) == [
        *make_chat(2),
        make_user([{"type": "text", "text": "A dog?"}, IMAGE]),
    ]
    assert describe_branches(api, id) == [("Message 1.", ["A cat?", "Yes."])]
    with expect_error("INVALID_INPUT"):
        api(EDIT, id=answer["id"], text="No.", fork=True)


def test_folded_message_can_be_edited_as_a_branch(api):
    id, ids = create_with_messages(api, make_ticket_chat(12))
    apply_compaction(api, id)
    api(EDIT, id=ids[2], text="A dog?", fork=True)
    assert api.get_prompt(id) == [*make_ticket_chat(2), make_user("A dog?")]


@pytest.mark.parametrize("position", [0, 2])
def test_order_of_alternatives_is_independent_of_the_active_branch(api, position):
    id = api.create(make_chat(4))
    for text in ("Second", "Third"):
        api(EDIT, id=api.list_messages(id)[position]["id"], text=text, fork=True)

    def switch_alternative(direction):
        fields = "content alternatives { position count previous { id } next { id } }"
        active_messages = api.list_messages(id, fields=fields)
        [message] = [message for message in active_messages if message["alternatives"]]
        alternatives = message["alternatives"]
        if alternatives[direction]:
            api.run_mutation("switchBranch", alternatives[direction]["id"])
        return message["content"], alternatives["position"], alternatives["count"]

    order = [(f"Message {position}.", 1, 3), ("Second", 2, 3), ("Third", 3, 3)]
    assert [switch_alternative("previous") for _ in order] == order[::-1]
    assert [switch_alternative("next") for _ in order] == order


def test_rewound_messages_are_the_continuation(api):
    id = api.create(make_chat(4))
    rewind_conversation(api, id, api.list_messages(id)[1]["id"])
    api.run_mutation(
        "switchBranch", api.get_conversation(id, "continuation { id }")["continuation"]["id"]
    )
    assert api.get_prompt(id) == make_chat(4)
    assert api.get_conversation(id, "continuation { id }") == {"continuation": None}


def test_setting_overrides_give_the_same_prompt_as_stored_settings(api):
    id, fields = (
        api.create(make_chat(33), tokenBudget=150),
        "chatMessages tokenBudget estimatedCost",
    )
    settings = {"systemPrompt": "Be brief.", "model": "gpt-4o", "windowMode": "STEPPED"}
    settings["tokenBudget"] = None
    before = api.get_context(id, fields)
    estimate = api(
        "query ($id: ID!, $settings: UpdateConversationInput) {"
        f"conversation(id: $id) {{ context(settings: $settings) {{ {fields} }} }} }}",
        id=id,
        settings=settings,
    )["context"]
    assert api.get_context(id, fields) == before
    api.update(id, **settings)
    assert api.get_context(id, fields) == estimate != before


def test_unknown_model_has_no_context_window(api):
    windows = api('{ known: modelWindow(model: "gpt-4o") typo: modelWindow(model: "gtp-4o") }')
    assert windows == {"known": 128_000, "typo": None}
