"""Replies, through LiteLLM, against a mock model server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from support.api import expect_error, wait_until
from support.messages import (
    make_assistant,
    make_ticket_chat,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.model_server import (
    DEFAULT_TEXT,
    Reply,
    get_prompt_text,
    make_anthropic_events,
    reply_in_sequence,
)
from support.replies import REPLY, STREAM, send_message, wait_for_reply

HALF, WHOLE = "One two ", "One two three four."


@contextmanager
def hold_reply_halfway(api, model, begin):
    """Yield a reply that is paused after half of its text, and a function that resumes it."""
    hold = threading.Event()
    model.script = lambda _: Reply(WHOLE, hold=hold)
    reply = begin()
    with api.subscribe(STREAM, id=reply["id"]) as chunks:
        next(chunk for chunk in chunks if chunk["message"]["content"] == HALF)
    yield reply, hold.set
    hold.set()


def regenerate_reply(api, reply):
    return api.run_mutation("regenerateReply", reply["id"], REPLY)


def list_contents_and_statuses(api, id):
    return [(message["content"], message["status"]) for message in api.list_messages(id)]


def test_the_model_is_sent_the_context_and_its_reply_is_stored(model_api, model):
    api = model_api
    id = api.create(
        make_ticket_chat(30), systemPrompt="Be brief.", windowSize="SHORT", recallTokens=200
    )
    api.add_block(id, content="The shelves are numbered.")
    api.run_mutation("pinMessage", api.list_messages(id)[2]["id"])
    api.append(id, [make_user("Where did OPS-5007 go?")])
    prompt = api.get_prompt(id)
    model.script = lambda _: Reply("To the mezzanine.", usage=(321, 4))
    reply = send_message(api, id)
    assert (reply["role"], reply["status"], reply["content"]) == ("ASSISTANT", "STREAMING", "")
    reply = wait_for_reply(api, reply)
    assert [request["messages"] for request in model.requests] == [prompt]
    assert (reply["status"], reply["finishReason"], reply["error"]) == ("COMMITTED", "stop", None)
    assert reply["usage"] == {"inputTokens": 321, "outputTokens": 4, "cost": None}
    assert api.get_prompt(id)[-1] == make_assistant("To the mezzanine.")
    found = api.get_conversation(id, 'searchMessages(query: "mezzanine") { id }')
    assert found["searchMessages"] == [{"id": reply["id"]}]


@pytest.mark.parametrize("size", ["SHORT", "FULL"])
def test_the_prompt_is_the_same_whether_the_question_is_sent_or_appended(model_api, model, size):
    for length in (0, 9, 10, 19, 40):
        settings = {"windowSize": size, "windowMode": "STEPPED", "tokenBudget": 500}
        id = model_api.create(make_ticket_chat(length), recallTokens=100, **settings)
        control_id = model_api.create(make_ticket_chat(length), recallTokens=100, **settings)
        wait_for_reply(model_api, send_message(model_api, id, "Where did OPS-5003 go?"))
        model_api.append(control_id, [make_user("Where did OPS-5003 go?")])
        assert model.requests[-1]["messages"] == model_api.get_prompt(control_id)


def test_a_reply_during_concurrent_appends_uses_exactly_the_preceding_messages(model_api, model):
    id = model_api.create(make_ticket_chat(20), windowSize="FULL")

    def append_note(number):
        with suppress(Exception):
            model_api.append(id, [make_assistant(f"Note {number}."), make_user("Go on.")])

    with ThreadPoolExecutor(2) as threads:
        threads.map(append_note, range(30))
        reply = wait_for_reply(model_api, send_message(model_api, id, "Now."))
    stored = model_api.list_messages(id)
    before = stored[: [message["id"] for message in stored].index(reply["id"])]
    stored_text = "\n".join(message["content"] for message in before)
    assert get_prompt_text(model.requests[0]).split() == stored_text.split()


@pytest.mark.parametrize(("text", "status"), [("Half a sen", "COMMITTED"), ("", "FAILED")])
def test_a_reply_at_max_tokens_reports_length_and_keeps_its_reasoning(
    model_api, model, text, status
):
    model.script = lambda _: Reply(text, finish_reason="length", reasoning="Hm, so.", usage=(9, 7))
    id = model_api.create()
    reply = wait_for_reply(model_api, send_message(model_api, id, "Think."))
    assert (reply["status"], reply["finishReason"]) == (status, "length")
    assert reply["chatMessage"] == make_assistant(text) | {"reasoning_content": "Hm, so."}
    assert reply["usage"] == {"inputTokens": 9, "outputTokens": 7, "cost": None}
    assert text or "THREADFOLD_MODEL_REPLY_TOKENS" in reply["error"]["message"]
    assert '"finish_reason":"length"' in model_api.get_conversation(id, "export")["export"]


def test_claude_requests_use_prompt_caching_and_the_cost_reflects_it(model_api, model):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 2000, "output_tokens": 1}
    text = [{"type": "text", "text": ""}, {"type": "text_delta", "text": "Yes."}]
    model.script = lambda _: Reply(events=list(make_anthropic_events(text, usage=usage)))
    id = model_api.create(
        make_ticket_chat(80), model="anthropic/claude-haiku-4-5", windowSize="FULL"
    )
    reply = wait_for_reply(model_api, send_message(model_api, id, "Done?"))
    assert model.requests[0]["messages"][-1]["content"] == [
        {"type": "text", "text": "Done?", "cache_control": {"type": "ephemeral"}}
    ]
    cost = pytest.approx((10 + 2000 / 10 + 5) * 1e-6)
    assert reply["usage"] == {"inputTokens": 2010, "outputTokens": 1, "cost": cost}


def test_a_reply_has_the_same_token_count_as_an_equal_appended_message(model_api):
    id = model_api.create()
    wait_for_reply(
        model_api,
        regenerate_reply(
            model_api, wait_for_reply(model_api, send_message(model_api, id, "Hello."))
        ),
    )
    control_id = model_api.create([make_user("Hello."), make_assistant(DEFAULT_TEXT)])
    fields = "context { tokens unfoldedTokens omittedMessages } messages { totalCount }"
    assert model_api.get_conversation(id, fields) == model_api.get_conversation(control_id, fields)


def test_a_late_subscriber_receives_the_accumulated_text_and_then_the_remaining_chunks(
    model_api, model
):
    id = model_api.create()
    with (
        hold_reply_halfway(model_api, model, lambda: send_message(model_api, id, "Count.")) as (
            reply,
            resume,
        ),
        model_api.subscribe(STREAM, id=reply["id"]) as chunks,
    ):
        assert next(chunks)["text"] == HALF
        resume()
        assert HALF + "".join(chunk["text"] for chunk in chunks) == WHOLE
    with model_api.subscribe(STREAM, id=reply["id"]) as chunks:
        assert [chunk["text"] for chunk in chunks] == [WHOLE]


def test_only_one_reply_streams_at_a_time_and_is_excluded_from_prompts_and_summaries(
    model_api, model
):
    api, id = model_api, model_api.create(make_ticket_chat(4))
    with hold_reply_halfway(api, model, lambda: send_message(api, id, "Count.")) as (reply, _):
        for blocked in (
            lambda: send_message(api, id, "Faster."),
            lambda: api.append(id, [make_user("Faster.")]),
            lambda: regenerate_reply(api, reply),
            lambda: api.edit(reply["id"], "Mine."),
            lambda: api.run_mutation("pinMessage", reply["id"]),
        ):
            with expect_error("CONFLICT"):
                blocked()
        assert api.get_prompt(id) == [*make_ticket_chat(4), make_user("Count.")]
        assert api.compact(id, model="embedded", autoConfirm=True)["sourceCount"] == 5
    wait_for_reply(api, reply)
    assert api.get_prompt(id)[1:] == [make_assistant(WHOLE)]


def test_a_refused_send_stores_nothing(api, model_api, model):
    for client, settings, content, code in [
        (api, {}, "Hello.", "NO_MODEL"),
        (model_api, {"model": "gpt-4o"}, "Hello.", "NO_MODEL"),
        (model_api, {"tokenBudget": 50}, "Hello. " * 100, "CONTEXT_OVERFLOW"),
        (model_api, {}, " ", "INVALID_INPUT"),
        (model_api, {"systemPrompt": "Be brief."}, None, "INVALID_INPUT"),
    ]:
        id = client.create(**settings)
        with expect_error(code):
            send_message(client, id, content)
        assert client.list_messages(id) == []
    assert model.requests == []


def test_a_retried_send_stores_one_message_and_calls_the_model_once(model_api, model):
    id = model_api.create()
    with hold_reply_halfway(
        model_api, model, lambda: send_message(model_api, id, "Count.", "k")
    ) as (
        reply,
        _,
    ):
        assert send_message(model_api, id, "Count.", "k")["id"] == reply["id"]
    assert wait_for_reply(model_api, reply) == send_message(model_api, id, "Count.", "k")
    with expect_error("CONFLICT", "idempotency"):
        send_message(model_api, id, "Something else.", "k")
    assert (len(model.requests), len(model_api.list_messages(id))) == (1, 2)


def test_stopping_keeps_the_partial_text_and_disconnects(model_api, model):
    id = model_api.create(model="gpt-4o-2024-08-06")
    with hold_reply_halfway(model_api, model, lambda: send_message(model_api, id, "Count.")) as (
        reply,
        _,
    ):
        stopped = model_api.run_mutation("stopReply", reply["id"], REPLY)
        assert (stopped["status"], stopped["content"]) == ("COMMITTED", HALF)
        assert stopped["finishReason"] == "stopped"
        cost = pytest.approx(6 * 2.5e-6 + 4 * 1e-5)
        assert stopped["usage"] == {"inputTokens": 6, "outputTokens": 4, "cost": cost}
        assert model.hung_up.wait(30)
    assert model_api.run_mutation("stopReply", reply["id"], REPLY) == stopped
    [asked] = model_api.append(id, [make_user("Why stop?")])
    assert model_api.get_prompt(id) == [
        make_user("Count."),
        make_assistant(HALF),
        make_user("Why stop?"),
    ]
    with expect_error("CONFLICT"):
        model_api.run_mutation("stopReply", asked["id"])


def test_stopping_before_any_text_leaves_no_empty_message_in_the_prompt(model_api, model):
    model.script = lambda _: Reply("Late.", hold=threading.Event())
    id = model_api.create()
    reply = send_message(model_api, id, "Count.")
    wait_until(lambda: model.answering)
    stopped = model_api.run_mutation("stopReply", reply["id"], REPLY)
    assert stopped["status"] == "FAILED" and "stopped" in stopped["error"]["message"]
    assert model_api.get_prompt(id) == [make_user("Count.")]


def test_the_old_reply_stays_active_until_regeneration_succeeds(model_api, model):
    api, id = model_api, model_api.create()
    old = wait_for_reply(api, send_message(api, id, "Count."))
    kept = [("Count.", "COMMITTED"), (DEFAULT_TEXT, "COMMITTED")]
    model.script = lambda _: Reply(status=400)
    failed = wait_for_reply(api, regenerate_reply(api, old))
    assert list_contents_and_statuses(api, id) == [*kept, ("", "FAILED")]
    with hold_reply_halfway(api, model, lambda: regenerate_reply(api, failed)) as (stopped, _):
        api.run_mutation("stopReply", stopped["id"])
    assert list_contents_and_statuses(api, id) == [*kept, (HALF, "FAILED")]
    with hold_reply_halfway(api, model, lambda: regenerate_reply(api, stopped)) as (new, _):
        assert api.get_prompt(id) == [make_user("Count."), make_assistant(DEFAULT_TEXT)]
    wait_for_reply(api, new)
    assert list_contents_and_statuses(api, id) == [kept[0], (WHOLE, "COMMITTED")]
    assert all(request["messages"] == [make_user("Count.")] for request in model.requests)


@pytest.mark.parametrize(
    ("bad", "text", "cause"),
    [(Reply(status=401), "", "key"), (Reply(WHOLE, finish_reason=None), WHOLE, "was interrupted")],
)
def test_a_failed_reply_is_excluded_from_prompts_and_can_be_retried(
    model_api, model, bad, text, cause
):
    model.script = reply_in_sequence(bad, Reply())
    id = model_api.create(make_ticket_chat(2))
    failed = wait_for_reply(model_api, send_message(model_api, id, "Count."))
    assert (failed["status"], failed["content"]) == ("FAILED", text)
    assert bool(failed["usage"]) == bool(text)
    assert failed["error"]["code"] == "MODEL_FAILED" and cause in failed["error"]["message"]
    assert model_api.get_prompt(id) == [*make_ticket_chat(2), make_user("Count.")]
    wait_for_reply(model_api, regenerate_reply(model_api, failed))
    stored = [message["chatMessage"] for message in model_api.list_messages(id)]
    assert stored == [*make_ticket_chat(2), make_user("Count."), make_assistant(DEFAULT_TEXT)]


def test_only_the_latest_unfolded_answer_can_be_regenerated(model_api, model):
    api = model_api
    id = api.create([*make_ticket_chat(4), make_tool_call("a")])
    for message in api.list_messages(id):
        with expect_error("CONFLICT"):
            regenerate_reply(api, message)
    *_, answer = api.append(id, [make_tool_result("a"), make_assistant("Done.")])
    model.script = lambda _: Reply(status=400)
    failed = wait_for_reply(api, regenerate_reply(api, answer))
    api.compact(id, model="embedded", autoConfirm=True)
    for message in (answer, failed):
        with expect_error("CONFLICT", "Undo"):
            regenerate_reply(api, message)
    assert len(model.requests) == 1


def test_a_concurrent_compaction_does_not_leave_two_answers(model_api, model):
    api, id = model_api, model_api.create(make_ticket_chat(6))
    old = api.list_messages(id)[-1]
    preview = api.compact(id, model="embedded")
    with hold_reply_halfway(api, model, lambda: regenerate_reply(api, old)) as (new, _):
        with expect_error("CONFLICT", "being regenerated"):
            api.run_mutation("confirmCompaction", preview["id"])
        meanwhile = api.compact(id, model="embedded", autoConfirm=True)
    wait_for_reply(api, new)
    assert "OPS-5005" not in meanwhile["summary"]
    assert [message["content"] for message in api.list_messages(id, folded=True)[-2:]] == [
        meanwhile["summary"],
        WHOLE,
    ]
    assert old["id"] not in [message["id"] for message in api.list_messages(id, folded=True)]


@pytest.mark.parametrize("mutation", ["deleteMessage", "deleteConversation"])
def test_deleting_ends_a_reply_and_its_stream(model_api, model, mutation):
    id = model_api.create()
    with (
        hold_reply_halfway(model_api, model, lambda: send_message(model_api, id, "Count.")) as (
            reply,
            _,
        ),
        model_api.subscribe(STREAM, id=reply["id"]) as chunks,
    ):
        next(chunks)
        model_api.run_mutation(mutation, reply["id"] if mutation == "deleteMessage" else id, None)
        with expect_error("NOT_FOUND"):
            next(chunks)
        assert model.hung_up.wait(30)
    if mutation == "deleteMessage":
        model_api.append(id, [make_user("Again.")])
        assert list_contents_and_statuses(model_api, id) == [
            ("Count.", "COMMITTED"),
            ("Again.", "COMMITTED"),
        ]
