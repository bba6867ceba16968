"""Erasure of deleted text from summaries, verified by reading the database."""

import secrets
import threading

import pytest
from support.access import CHANGES, make_jwt
from support.api import expect_error, wait_until
from support.compacting import (
    PROGRESS,
    confirm_compaction,
    edit_summary,
    list_compactions,
    regenerate_compaction,
    reply_with_tickets,
    start_regeneration,
    undo_compaction,
)
from support.database import find_tables_containing
from support.exports import export_conversation, import_file
from support.messages import list_ids, make_ticket_chat, make_tool_call, make_tool_result, make_user
from support.model_server import Reply, get_prompt_text
from threadfold.core.ids import parse_id

FORCE = "mutation ($id: ID!) { deleteMessage(id: $id, force: true) }"
DELETE_ALL = "mutation ($owner: String!) { deleteConversations(owner: $owner) }"


@pytest.fixture
def secret():
    return f"vault{secrets.randbelow(10**12):012}"


def make_secret_message(secret):
    return make_user(f"The code of the safe is {secret}.")


def test_deleting_a_message_erases_previews_and_nested_undone_summaries(api, server, secret):
    id = api.create([make_secret_message(secret), *make_ticket_chat(9)])
    cancelled = api.compact(id)["id"]
    api.run_mutation("cancelCompaction", cancelled)
    chain = []
    for round in range(1, 4):
        chain.append(api.compact(id)["id"])
        edit_summary(api, chain[-1], f"Round {round} knew {secret}.")
        if round < 3:
            confirm_compaction(api, chain[-1])
            api.append(id, make_ticket_chat(4, 10 * round))
    undo_compaction(api, chain[1])
    undo_compaction(api, chain[0])
    assert find_tables_containing(server, secret) == {
        "conversations",
        "messages",
        "compaction_attempts",
    }

    api.run_mutation("deleteMessage", api.list_messages(id)[0]["id"], None)
    assert find_tables_containing(server, secret) == set()
    for compaction in (cancelled, *chain):
        erased = api.get_compaction(compaction, "summary html characters fidelity { total }")
        assert set(erased.values()) == {None}
    sources = api.get_compaction(cancelled, "sourceCount sourceMessages { totalCount }")
    assert sources == {"sourceCount": 10, "sourceMessages": {"totalCount": 9}}
    with expect_error("STALE_PREVIEW"):
        edit_summary(api, chain[2], "Anything.")


def test_deleting_a_pin_erases_a_model_preview_that_read_it(
    model_api, model, server_with_model, secret
):
    model.script = lambda _: Reply(f"The code is {secret}.")
    id = model_api.create([make_secret_message(secret), *make_ticket_chat(9)])
    pin = model_api.run_mutation("pinMessage", model_api.list_messages(id)[0]["id"])["id"]
    preview = model_api.compact(id)
    assert secret in preview["summary"] and preview["sourceCount"] == 9
    model_api.run_mutation("unpinMessage", pin)
    model_api.run_mutation("deleteMessage", pin, None)
    assert find_tables_containing(server_with_model, secret) == set()


def test_deleting_a_block_erases_nested_summaries(api, server, secret):
    id = api.create()
    texts = [make_secret_message(secret), *make_ticket_chat(2)]
    blocks = [api.add_block(id, title="Notes", content=text["content"]) for text in texts]
    first = api.compact(id, blockIds=list_ids(blocks[:2]))["id"]
    edit_summary(api, first, f"It is {secret}.")
    confirm_compaction(api, first)
    visible = api.list_blocks(id)
    second = api.compact(id, blockIds=list_ids(visible))["id"]
    edit_summary(api, second, f"It is still {secret}.")
    undo_compaction(api, first)
    api.run_mutation("deleteContextBlock", blocks[0]["id"], None)
    assert find_tables_containing(server, secret) == set()


def test_deleting_a_source_ends_a_running_compaction_and_erases_its_draft(
    model_api, model, server_with_model, secret
):
    model.script = lambda _: Reply(f"The code is {secret} " * 20, hold=threading.Event())
    id = model_api.create([make_secret_message(secret), *make_ticket_chat(9)])
    compaction = model_api.start_compaction(id)
    with model_api.subscribe(PROGRESS, id=compaction) as events:
        next(event for event in events if secret in event["draft"])
        model_api.run_mutation("deleteMessage", model_api.list_messages(id)[0]["id"], None)
        last = list(events)[-1]
    assert (last["compaction"]["status"], last["draft"]) == ("FAILED", "")
    assert model_api.get_compaction(compaction)["error"]["code"] == "STALE_PREVIEW"
    assert model.hung_up.wait(30)
    assert find_tables_containing(server_with_model, secret) == set()


def test_deleting_a_message_erases_the_chunks_of_a_failed_attempt(
    model_api, model, server_with_model, secret
):
    id = model_api.create(make_ticket_chat(6))
    preview = model_api.compact(id)
    secret_message, *_ = model_api.append(
        id, [make_secret_message(secret), *make_ticket_chat(150, 6)]
    )

    def respond(request):
        prompt = get_prompt_text(request)
        if "Write only" in prompt:
            return Reply(status=400)
        return Reply(secret) if secret in prompt else reply_with_tickets(request)

    model.script = respond
    assert regenerate_compaction(model_api, preview["id"])["error"]["code"] == "MODEL_FAILED"
    assert "summary_chunks" in find_tables_containing(server_with_model, secret)
    model_api.run_mutation("deleteMessage", secret_message["id"], None)
    assert find_tables_containing(server_with_model, secret) == set()
    assert confirm_compaction(model_api, preview["id"])["summary"] == preview["summary"]


def test_deleting_a_conversation_removes_all_rows_and_jobs(
    model_api, model, server_with_model, secret
):
    api = model_api
    model.script = lambda _: Reply(f"The code is {secret}.")
    id = api.create(title=secret)
    with api.subscribe(CHANGES, id=id) as events:
        next(events)
        api.append(id, [make_secret_message(secret), *make_ticket_chat(20)], key=secret)
        api.add_block(id, content=secret)
        api.compact(id, autoConfirm=True, keepRecent=4, instructions=secret)
        preview = api.compact(id)["id"]
    model.script = lambda _: Reply(f"The code is {secret} " * 20, hold=threading.Event())
    with api.subscribe(PROGRESS, id=start_regeneration(api, preview)) as events:
        next(event for event in events if secret in event["draft"])
    key = parse_id(id).key
    traces = (secret, str(key), f"{key:x}")
    expected = {"workflow_status", "events", "compaction_attempts"}
    wait_until(lambda: expected <= find_tables_containing(server_with_model, *traces))

    api.run_mutation("deleteConversation", id, None)
    assert find_tables_containing(server_with_model, secret) == set()
    assert model.hung_up.wait(30)
    wait_until(lambda: not find_tables_containing(server_with_model, *traces))


def test_force_erases_every_dependent_summary_and_compaction_resumes(api, server, secret):
    secret_exchange = [make_tool_call("a"), make_tool_result("a", f"The key is {secret}.")]
    id = api.create(
        [*make_ticket_chat(3), *secret_exchange], tokenBudget=1000, autoCompaction={"keepRecent": 4}
    )
    exchange = list_ids(api.list_messages(id)[3:])
    for round in range(1, 9):
        api.append(id, make_ticket_chat(24, 24 * round))
        wait_until(lambda: not api.get_context(id, "shouldCompact")["shouldCompact"])
        api.edit(api.list_messages(id)[0]["id"], f"Round {round} knew {secret}.")
    chain = list_ids(list_compactions(api, id))
    with expect_error("CONFLICT", "`force: true`"):
        api.run_mutation("deleteMessage", exchange[1], None)

    assert api(FORCE, id=exchange[1]) == exchange
    assert find_tables_containing(server, secret) == set()
    wait_until(lambda: not api.get_context(id, "shouldCompact")["shouldCompact"])
    *undone, fresh = list_compactions(api, id)
    assert {(one["status"], one["summary"]) for one in undone} == {("UNDONE", None)}
    assert (list_ids(undone), fresh["status"], fresh["sourceCount"]) == (
        chain,
        "APPLIED",
        3 + 8 * 24 - 4,
    )
    assert api.get_context(id)["omittedMessages"] == 0


def test_force_keeps_earlier_summaries_and_the_totals(api):
    id, control = api.create(make_ticket_chat(4)), api.create(make_ticket_chat(4))
    for each in (id, control):
        api.compact(each, autoConfirm=True)
    api.append(control, make_ticket_chat(3, 5))
    deleted = api.append(id, make_ticket_chat(4, 4))[0]["id"]
    api.compact(id, autoConfirm=True)
    api(FORCE, id=deleted)
    assert [one["status"] for one in list_compactions(api, id)] == ["APPLIED", "UNDONE"]
    totals = "messages { totalCount } context { chatMessages unfoldedTokens omittedMessages }"
    assert api.get_conversation(id, totals) == api.get_conversation(control, totals)


def test_compaction_aborted_by_a_delete_is_retried_without_backoff(model_api, model):
    model.script = lambda _: Reply(hold=threading.Event())
    id = model_api.create(make_ticket_chat(30), tokenBudget=1000, autoCompaction={"keepRecent": 4})
    wait_until(lambda: model.requests)
    model.script = reply_with_tickets
    model_api(FORCE, id=model_api.list_messages(id)[0]["id"])
    expected_statuses = ["FAILED", "APPLIED"]
    wait_until(
        lambda: [one["status"] for one in list_compactions(model_api, id)] == expected_statuses, 25
    )


def test_deleting_a_pin_erases_applied_summaries_also_after_import(
    model_api, model, server_with_model, secret
):
    api, model.script = model_api, lambda _: Reply(f"The code is {secret}.")
    id = api.create([make_secret_message(secret), *make_ticket_chat(9)])
    api.run_mutation("pinMessage", api.list_messages(id)[0]["id"])
    blocks = [api.add_block(id, content=text["content"] * 9) for text in make_ticket_chat(2)]
    api.compact(id, autoConfirm=True)
    api.compact(id, autoConfirm=True, blockIds=list_ids(blocks))
    api.update_block(api.list_blocks(id)[0]["id"], content=f"Edited, with {secret}.")
    for each in (id, *list_ids(import_file(api, export_conversation(api, id))[0])):
        pin = api.list_messages(each)[0]["id"]
        with expect_error("CONFLICT", "as a pin"):
            api.run_mutation("deleteMessage", pin, None)
        api(FORCE, id=pin)
        assert len(api.list_blocks(each)) == 2
    assert find_tables_containing(server_with_model, secret) == set()


def test_derived_titles_are_not_sent_to_the_model(model_api, model, secret):
    id = model_api.create([make_secret_message(secret), *make_ticket_chat(9)])
    model_api.add_block(id, content=secret)
    model_api.compact(id)
    assert get_prompt_text(model.requests[0]).count(secret) == 1


def test_edit_erases_the_old_text_and_keeps_manual_edits_of_a_preview(api, server, secret):
    spelled = {"type": "text", "text": secret, "logprobs": [{"token": secret}]}
    id = api.create(
        [
            make_secret_message(secret),
            {"role": "assistant", "content": [spelled]},
            *make_ticket_chat(4),
        ]
    )
    block = api.add_block(id, title="Note", content=f"{secret} is the number.")
    for text in ("Nothing.", "Still nothing."):
        for message in api.list_messages(id)[:2]:
            api.edit(message["id"], text)
        api.update_block(block["id"], content=text)
        if text == "Nothing.":
            assert find_tables_containing(server, secret) == set()
            preview = api.compact(id)["id"]
            edit_summary(api, preview, "Mine.")
    assert api.get_compaction(preview, "summary stale") == {"summary": "Mine.", "stale": True}


def test_deleting_an_owners_conversations_leaves_other_owners(server_with_jwts, secret):
    server = server_with_jwts
    back_end, other_group = (
        server.create_client(server.create_key(secret[::-1])),
        server.create_client(),
    )
    ada = server.create_client(make_jwt(group=secret[::-1]))
    conversation_ids = [ada.create([make_secret_message(secret)]) for _ in range(60)]
    back_end.create(title="His", owner="bob")
    back_end.create(title="Nobody's")
    other_group.create(title="Another Ada's", owner="ada")
    with expect_error("FORBIDDEN"):
        ada(DELETE_ALL, owner="bob")
    assert back_end(DELETE_ALL, owner="") == 0
    with ada.subscribe(CHANGES, id=conversation_ids[0]) as events:
        next(events)
        assert ada(DELETE_ALL, owner="ada") == 60
        assert list(events) == [{"kind": "CONVERSATION_DELETED"}]
    assert find_tables_containing(server, secret) == set()
    assert (back_end.list_titles(), other_group.list_titles()) == (
        ["Nobody's", "His"],
        ["Another Ada's"],
    )
    assert (back_end(DELETE_ALL, owner="ada"), back_end(DELETE_ALL, owner="bob")) == (0, 1)
