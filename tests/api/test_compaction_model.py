"""Compaction by a model, through LiteLLM, against a mock server with a 4,000-token window."""

import re
import threading
from dataclasses import replace

import pytest
from support.api import expect_error
from support.compacting import (
    PROGRESS,
    confirm_compaction,
    edit_summary,
    regenerate_compaction,
    reply_with_tickets,
    start_regeneration,
)
from support.messages import (
    find_tickets,
    make_assistant,
    make_ticket_chat,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.model_server import DEFAULT_TEXT, Reply, get_prompt_text, reply_in_sequence
from threadfold.core.formats.chat import count_message_tokens
from threadfold.core.prompt.framing import count_summary_tokens
from threadfold.core.tokens import count_tokens

# With instructions, no quotes are added to the model's summary.
NO_FILL_OPTIONS = {"instructions": "Be exact."}


def join_prompts(model):
    return "\n".join(map(get_prompt_text, model.requests))


def test_model_receives_all_source_messages_and_the_background(model_api, model):
    api = model_api
    id = api.create(
        [make_user("Never round a sum."), *make_ticket_chat(40)],
        windowSize="SHORT",
        title="The spring audit",
        systemPrompt="You keep the books.",
    )
    api.run_mutation("pinMessage", api.list_messages(id)[0]["id"])
    api.add_block(id, title="Shelf plan", content="Not for the summariser.")
    model.script = lambda _: Reply(usage=(1200, 34))
    preview = api.compact(id, **NO_FILL_OPTIONS)
    background = ["The spring audit", "You keep the books.", "Never round a sum.", "Shelf plan"]
    for text in [
        *background,
        "Be exact.",
        *(message["content"] for message in make_ticket_chat(40)),
    ]:
        assert text in join_prompts(model)
    assert "Not for the summariser" not in join_prompts(model)
    assert (preview["model"], preview["summary"]) == ("openai/scripted", DEFAULT_TEXT)
    assert preview["usage"] == {"inputTokens": 1200, "outputTokens": 34, "cost": None}


@pytest.mark.parametrize("in_one_message", [False, True])
def test_large_input_is_split_into_chunks_that_are_all_sent(model_api, model, in_one_message):
    messages = make_ticket_chat(2050)
    if in_one_message:
        log = "\n".join(message["content"] for message in messages)
        messages = [make_user("Read this."), make_user(log), make_assistant("I have read it.")]
    id = model_api.create(messages)
    compaction = model_api.compact(id, autoConfirm=True, **NO_FILL_OPTIONS)
    assert compaction["status"] == "APPLIED" and compaction["tokensBefore"] > 50_000
    assert len(find_tickets(join_prompts(model))) == 2050
    for request in model.requests:
        assert sum(map(count_message_tokens, request["messages"])) + request["max_tokens"] <= 4000
    assert model_api.get_context(id)["fits"]


def test_max_tokens_is_enforced_for_any_model_output(model_api, model):
    model.script = lambda _: Reply("The audit went on. " * 500, words_per_chunk=500)
    preview = model_api.compact(model_api.create(make_ticket_chat(20)), maxTokens=50)
    assert 40 <= count_summary_tokens(preview["summary"]) == preview["tokensAfter"] <= 50


def test_unused_tokens_are_filled_with_missing_details_unless_there_are_instructions(
    model_api, model
):
    model.script = lambda _: Reply("The user asked about OPS-4471.")
    user_message = make_user(
        "Could you find out why the checkout page was slow for so many of our customers?"
    )
    answer = make_assistant(
        "I looked through the logs, and the cache was cold after we restarted it."
    )
    id = model_api.create(
        [user_message, answer, make_user("The outage is tracked in OPS-1182."), answer]
    )
    fields = "id summary fidelity { missing { text } unsupported { text } }"
    filled = model_api.compact(id, fields)
    assert "The outage is tracked in OPS-1182." in filled["summary"]
    assert "New conversation" not in join_prompts(model)
    assert filled["fidelity"]["unsupported"] == [{"text": "OPS-4471"}]
    instructed = model_api.compact(id, fields, instructions="Leave out the outage.")
    edited = edit_summary(model_api, filled["id"], "The user asked about OPS-4471.", fields)
    for preview in (instructed, edited):
        assert preview["summary"] == "The user asked about OPS-4471."
        assert {"text": "OPS-1182"} in preview["fidelity"]["missing"]


def test_earlier_summary_has_priority_over_a_long_tool_result(model_api, model):
    def reply_verbosely(request):
        words = int(re.search(r"at most (\d+) words", get_prompt_text(request))[1])
        dialogue = re.findall(
            r"Fact \d+ is F-\d+\.|Ship on Friday\.|worker \d+", get_prompt_text(request)
        )
        return Reply("\n".join(dialogue[: words // 4]) or "Nothing.", words_per_chunk=10_000)

    api, facts = model_api, "\n".join(f"Fact {n} is F-{7000 + n}." for n in range(1000))
    id = api.create(make_ticket_chat(4), tokenBudget=24_000)
    confirm_compaction(api, edit_summary(api, api.compact(id, model="embedded")["id"], facts)["id"])
    log = "".join(
        f"12:00:{n % 60:02} worker {n} finished its batch{' ok' * 20}\n" for n in range(5100)
    )
    assert len(log) > 500_000
    api.append(
        id,
        [
            make_user("Ship on Friday."),
            make_tool_call("c1"),
            make_tool_result("c1", log),
            make_assistant("Done."),
        ],
    )
    model.script = reply_verbosely
    summary = api.compact(id)["summary"]
    assert facts in summary and "Ship on Friday." in summary
    assert (
        "worker 5099 " in join_prompts(model) and count_tokens(summary) < count_tokens(facts) + 1000
    )


def test_unused_tokens_are_filled_only_with_dialogue(model_api, model):
    model.script = lambda _: Reply("They fixed it.")
    messages = [make_user("Find out why the build of Zephyr fails. Never push to main.")]
    for turn in range(12):
        output = "\n".join(f"src/unit_{turn}_{n}.py:{n}: warning W{n}" for n in range(60))
        messages += [make_tool_call(f"c{turn}"), make_tool_result(f"c{turn}", output)]
    id = model_api.create(
        [*messages, make_assistant("The lock file was stale.")], tokenBudget=100_000
    )
    preview = model_api.compact(id, size="LARGE")
    assert "Never push to main." in preview["summary"] and "warning W" not in preview["summary"]
    assert preview["tokensAfter"] < 200 and preview["tokensBefore"] > 10_000


@pytest.mark.parametrize(
    ("bad", "cause", "attempts"),
    [
        (Reply(status=500), "HTTP 500", 3),
        (Reply(""), "empty", 3),
        (Reply("   "), "empty", 3),
        (Reply(finish_reason="length"), "output token limit", 3),
        (Reply(finish_reason="content_filter"), "refused", 1),
        (Reply("I'm sorry, but I can't help with that."), "refused", 1),
    ],
)
def test_invalid_model_response_fails_with_its_cause_and_changes_nothing(
    model_api, model, bad, cause, attempts
):
    model.script = lambda _: bad
    id = model_api.create(make_ticket_chat(10))
    failed = model_api.compact(id, autoConfirm=True)
    assert (failed["status"], failed["summary"]) == ("FAILED", None)
    assert failed["error"]["code"] == "MODEL_FAILED" and cause in failed["error"]["message"]
    assert (failed["model"], len(model.requests)) == ("openai/scripted", attempts)
    assert model_api.get_prompt(id) == make_ticket_chat(10)
    with expect_error("CONFLICT"):
        confirm_compaction(model_api, failed["id"])
    assert model_api.run_mutation("cancelCompaction", failed["id"], "status") == {
        "status": "CANCELLED"
    }


def test_failed_regenerate_reverts_to_the_previous_preview(model_api, model):
    id = model_api.create(make_ticket_chat(10))
    preview = model_api.compact(id)
    model_api.append(id, make_ticket_chat(2, 10))
    preview = model_api.get_compaction(preview["id"])
    model.script = reply_in_sequence(Reply(status=400), Reply(status=500), Reply("Another try."))
    reverted = regenerate_compaction(model_api, preview["id"], size="SMALL")
    assert reverted["error"]["code"] == "MODEL_FAILED" and reverted | {"error": None} == preview
    retried = regenerate_compaction(model_api, preview["id"], **NO_FILL_OPTIONS)
    assert (retried["summary"], retried["sourceCount"], retried["error"]) == (
        "Another try.",
        12,
        None,
    )


def test_retry_requests_only_the_missing_chunks(model_api, model):
    def fail_one_chunk(request):
        return (
            Reply(status=400)
            if "OPS-5100" in get_prompt_text(request)
            else reply_with_tickets(request)
        )

    model.script = fail_one_chunk
    id = model_api.create(make_ticket_chat(300), tokenBudget=100_000)
    failed = model_api.compact(id, **NO_FILL_OPTIONS)
    assert failed["status"] == "FAILED"
    finished_requests = [r for r in model.requests if "OPS-5100" not in get_prompt_text(r)]
    model.reset()
    model.script = lambda request: replace(reply_with_tickets(request), usage=(1, 1))
    ready = regenerate_compaction(model_api, failed["id"])
    assert len(find_tickets(ready["summary"])) == 300
    assert finished_requests and not any(request in finished_requests for request in model.requests)
    assert ready["usage"]["inputTokens"] > len(model.requests)


def test_only_configured_models_are_called(model_api, model):
    api = model_api
    with expect_error("NO_MODEL", "openai/other"):
        api.start_compaction(api.create(make_ticket_chat(6)), model="gpt-4o")
    assert api.compact(api.create(make_ticket_chat(6)), model="embedded")["model"] == "embedded"
    assert (
        api.compact(api.create(make_ticket_chat(6), model="gpt-4o"))["model"] == "openai/scripted"
    )
    assert (
        api.compact(api.create(make_ticket_chat(6), model="openai/other"))["model"]
        == "openai/other"
    )
    assert [request["model"] for request in model.requests] == ["scripted", "other"]


@pytest.mark.parametrize("regenerating", [False, True])
def test_cancel_closes_the_model_request(model_api, model, regenerating):
    id = model_api.create(make_ticket_chat(10))
    earlier = regenerating and model_api.compact(id, model="embedded")["id"]
    model.script = lambda _: Reply(hold=threading.Event())
    if earlier:
        compaction = start_regeneration(model_api, earlier, model="openai/scripted")
    else:
        compaction = model_api.start_compaction(id, autoConfirm=True)
    with model_api.subscribe(PROGRESS, id=compaction) as events:
        next(event for event in events if event["draft"])
        with expect_error("CONFLICT", "is RUNNING"):
            confirm_compaction(model_api, compaction)
        model_api.run_mutation("cancelCompaction", compaction)
        last = list(events)[-1]
    assert (last["compaction"]["status"], last["draft"]) == ("CANCELLED", "")
    assert model.hung_up.wait(30)
    assert model_api.get_prompt(id) == make_ticket_chat(10)


def test_editing_a_source_while_running_makes_the_preview_stale(model_api, model):
    hold = threading.Event()
    model.script = lambda _: Reply(hold=hold)
    id = model_api.create(make_ticket_chat(10))
    compaction = model_api.start_compaction(id)
    model_api.edit(model_api.list_messages(id)[0]["id"], "Something else.")
    hold.set()
    preview = model_api.wait_for_compaction(compaction)
    assert (preview["status"], preview["stale"]) == ("READY", True)
    with expect_error("STALE_PREVIEW"):
        confirm_compaction(model_api, compaction)
