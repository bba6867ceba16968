"""Tests of auto-compaction."""

import threading

import pytest
from support.api import expect_error, wait_until
from support.compacting import auto_compact, list_compactions, reply_with_tickets, undo_compaction
from support.database import execute_sql
from support.messages import find_tickets, make_assistant, make_ticket_chat, make_user
from support.model_server import Reply, get_prompt_text
from support.replies import send_message, wait_for_reply
from threadfold.core.ids import parse_id

AUTO_SETTINGS = {"tokenBudget": 1000, "autoCompaction": {"keepRecent": 4}}


def list_settled_statuses(api, id):
    """Return the compactions' statuses, after a later conversation's compaction has started."""
    sentinel = api.create(
        make_ticket_chat(3), tokenBudget=150, autoCompaction={"threshold": 0.3, "keepRecent": 0}
    )
    wait_until(lambda: list_compactions(api, sentinel))
    api.run_mutation("deleteConversation", sentinel, None)
    return [compaction["status"] for compaction in list_compactions(api, id)]


def wait_for_nth_compaction(api, id, number):
    """Wait for the conversation's compaction `number`, counted from 1, to end."""
    return api.wait_for_compaction(
        wait_until(lambda: list_compactions(api, id)[number - 1 :])[0]["id"]
    )


def test_auto_compaction_starts_at_the_threshold_and_is_applied(api):
    id = api.create(make_ticket_chat(20), **AUTO_SETTINGS)
    assert not api.get_context(id)["shouldCompact"] and list_settled_statuses(api, id) == []
    api.append(id, make_ticket_chat(10, 20))
    compaction = wait_for_nth_compaction(api, id, 1)
    assert (compaction["status"], compaction["automatic"]) == ("APPLIED", True)
    assert api.get_prompt(id)[1:] == make_ticket_chat(4, 26)
    assert not api.get_context(id)["shouldCompact"] and list_settled_statuses(api, id) == [
        "APPLIED"
    ]


def test_enabling_auto_compaction_ends_below_the_threshold_with_large_keep_recent(api):
    id = api.create(make_ticket_chat(200), tokenBudget=2000)
    api.update(id, autoCompaction={"keepRecent": 30, "size": "LARGE"})
    assert wait_for_nth_compaction(api, id, 1)["sourceCount"] == 170
    assert not api.get_context(id)["shouldCompact"]


def test_a_long_conversation_stays_within_its_budget_with_few_compactions(api):
    id = api.create(**AUTO_SETTINGS)
    for turn in range(20):
        api.append(id, make_ticket_chat(4, 4 * turn))
        wait_until(lambda: not api.get_context(id, "shouldCompact")["shouldCompact"])
    assert api.get_context(id)["omittedMessages"] == 0
    assert 2 <= len(list_compactions(api, id)) <= 8


def test_pins_over_the_threshold_cause_a_warning_and_no_compaction(api):
    id = api.create([make_user("Mind the audit. " * 200)], **AUTO_SETTINGS)
    api.run_mutation("pinMessage", api.list_messages(id)[0]["id"])
    api.append(id, make_ticket_chat(20))
    assert list_settled_statuses(api, id) == []
    assert any("pins alone" in warning for warning in api.get_context(id)["warnings"])


def test_recent_messages_over_the_threshold_cause_one_compaction(api):
    id = api.create(make_ticket_chat(60), tokenBudget=1000, autoCompaction={"keepRecent": 26})
    assert wait_for_nth_compaction(api, id, 1)["status"] == "APPLIED"
    api.append(id, make_ticket_chat(2, 60))
    assert api.get_context(id)["omittedMessages"] == 0
    assert api.get_context(id)["shouldCompact"] and list_settled_statuses(api, id) == ["APPLIED"]


def test_large_unanswered_message_postpones_auto_compaction(api):
    id = api.create(make_ticket_chat(20), tokenBudget=1000, autoCompaction={"keepRecent": 1})
    api.append(id, [make_user("Mind the audit. " * 230)])
    assert api.get_context(id)["fits"] and list_settled_statuses(api, id) == []
    api.append(id, [make_assistant("I will.")])
    assert wait_for_nth_compaction(api, id, 1)["tokensAfter"] > 200


def test_undo_pauses_auto_compaction_until_the_next_append(api):
    id = api.create(make_ticket_chat(30), **AUTO_SETTINGS)
    undo_compaction(api, wait_for_nth_compaction(api, id, 1)["id"])
    api.update(id, title="Renamed")
    api.append(id, [])
    assert list_settled_statuses(api, id) == ["UNDONE"]
    api.append(id, make_ticket_chat(1, 30))
    assert wait_for_nth_compaction(api, id, 2)["status"] == "APPLIED"


def test_appends_do_not_block_on_a_running_compaction_or_start_a_second(model_api, model):
    hold = threading.Event()
    model.script = lambda _: Reply(hold=hold)
    id = model_api.create(make_ticket_chat(30), **AUTO_SETTINGS)
    wait_until(lambda: model.requests)
    for turn in range(10):
        model_api.append(id, make_ticket_chat(3, 30 + 3 * turn))
        assert model_api.get_prompt(id)[-1] == make_ticket_chat(1, 32 + 3 * turn)[0]
    assert list_settled_statuses(model_api, id) == ["RUNNING"]
    hold.set()
    assert [wait_for_nth_compaction(model_api, id, n)["sourceCount"] for n in (1, 2)] == [26, 31]
    joined, *rest = model_api.get_prompt(id)
    assert joined["content"].endswith(make_ticket_chat(1, 56)[0]["content"])
    assert rest == make_ticket_chat(3, 57)


def test_running_manual_compaction_postpones_auto_compaction(model_api, model):
    model.script = lambda _: Reply(hold=threading.Event())
    id = model_api.create(make_ticket_chat(20), **AUTO_SETTINGS)
    model_api.start_compaction(id)
    wait_until(lambda: model.answering)
    model_api.append(id, make_ticket_chat(10, 20))
    assert list_settled_statuses(model_api, id) == ["RUNNING"]
    model_api.run_mutation("deleteConversation", id, None)


def test_editing_a_source_fails_the_compaction_and_closes_the_model_request(model_api, model):
    model.script = lambda _: Reply("The audit went on. " * 5000, delay=0.02)
    id = model_api.create(make_ticket_chat(30), **AUTO_SETTINGS)
    wait_until(lambda: model.requests)
    model_api.edit(model_api.list_messages(id)[0]["id"], "Something else.")
    failed = wait_for_nth_compaction(model_api, id, 1)
    assert (failed["status"], failed["error"]["code"]) == ("FAILED", "STALE_PREVIEW")
    assert model.hung_up.wait(30) and len(model_api.list_messages(id)) == 30


def test_reply_triggers_auto_compaction(model_api, model):
    model.script = lambda _: Reply("The audit went on. " * 60, words_per_chunk=100)
    id = model_api.create(make_ticket_chat(20), **AUTO_SETTINGS)
    wait_for_reply(model_api, send_message(model_api, id, "Go on."))
    assert wait_for_nth_compaction(model_api, id, 1)["sourceCount"] == 18


def test_failures_cause_exponential_backoff_and_finished_chunks_are_reused(
    model_api, model, server_with_model
):
    def advance_clock(seconds):
        execute_sql(
            server_with_model,
            f"UPDATE compactions SET ended_at = ended_at - {seconds * 10**6} "
            f"WHERE conversation_key = {parse_id(id).key}",
        )
        model_api.append(id, [make_user("Go on.")])

    def count_requests_with(ticket):
        prompts = map(get_prompt_text, model.requests)
        return sum(f"Ticket {ticket} moved" in prompt for prompt in prompts)

    model.script = lambda r: (
        Reply(status=400) if "Write only" in get_prompt_text(r) else reply_with_tickets(r)
    )
    id = model_api.create(make_ticket_chat(300), tokenBudget=10_000, autoCompaction={})
    assert wait_for_nth_compaction(model_api, id, 1)["status"] == "FAILED"
    advance_clock(0)
    assert list_settled_statuses(model_api, id) == ["FAILED"]
    advance_clock(30)
    assert wait_for_nth_compaction(model_api, id, 2)["status"] == "FAILED"
    advance_clock(30)
    assert list_settled_statuses(model_api, id) == ["FAILED"] * 2
    model.script = reply_with_tickets
    advance_clock(30)
    applied = wait_for_nth_compaction(model_api, id, 3)
    assert (applied["status"], applied["sourceCount"]) == ("APPLIED", 294)
    assert len(find_tickets(applied["summary"])) == 294
    assert count_requests_with("OPS-5100") == 1


def test_auto_compact_returns_the_running_compaction(model_api, model):
    mutation, hold = (
        "mutation ($id: ID!) { autoCompact(conversationId: $id) { id } }",
        threading.Event(),
    )
    model.script = lambda request: Reply(hold=hold)
    id = model_api.create(make_ticket_chat(4), **AUTO_SETTINGS)
    assert model_api(mutation, id=id) is None
    model_api.append(id, make_ticket_chat(40, 4))
    running = model_api(mutation, id=id)
    assert model_api(mutation, id=id) == running
    hold.set()
    assert model_api.wait_for_compaction(running["id"])["status"] == "APPLIED"
    assert len(list_compactions(model_api, id)) == 1


def test_wait_seconds_returns_the_running_compaction_only_on_timeout(model_api, model):
    hold = threading.Event()
    model.script = lambda _: Reply(hold=hold)
    id = model_api.create(make_ticket_chat(44), **AUTO_SETTINGS)
    running = auto_compact(model_api, id, 0.1)
    assert running == {"id": list_compactions(model_api, id)[0]["id"]}
    threading.Timer(0.2, hold.set).start()
    assert auto_compact(model_api, id, 60) is None
    assert model_api.get_compaction(running["id"])["status"] == "APPLIED"


@pytest.mark.parametrize("wait_seconds", [-1, 60.5])
def test_wait_seconds_out_of_range_is_rejected(api, wait_seconds):
    with expect_error("INVALID_INPUT", f"`waitSeconds` is {wait_seconds}; expected 0 to 60"):
        auto_compact(api, api.create(), wait_seconds)
