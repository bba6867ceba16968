import json
import pickle
import random

import pytest
from support.messages import make_assistant, make_chat, make_tool_call, make_tool_result, make_user
from support.prompt_inputs import fit_prompt, make_inputs, make_rows
from support.prompts import assert_calls_are_answered, count_prompt_tokens
from threadfold.core.errors import ContextOverflow
from threadfold.core.formats.items import FORMATS
from threadfold.core.prompt import accounting
from threadfold.core.prompt.families import get_model_family
from threadfold.core.prompt.serialization import serialize_chat_messages, serialize_request

LOG = " ".join(f"line {number}" for number in range(400))


def list_chat_messages(prompt):
    return list(map(json.loads, serialize_chat_messages(prompt)))


def make_random_messages(rng):
    """Return a conversation with long, parallel, late and missing tool results."""
    messages, open_ids = [make_user("Start.")], []
    for number in range(rng.randrange(30)):
        kind = rng.choice(["user", "assistant", "call", "result", "result"])
        if kind == "call":
            ids = [f"call_{number}_{index}" for index in range(rng.randint(1, 3))]
            messages.append(make_tool_call(*ids))
            open_ids += ids
        elif kind == "result" and open_ids:
            id = open_ids.pop(rng.randrange(len(open_ids)))
            messages.append(make_tool_result(id, LOG[: rng.choice([20, 900, 3000])]))
        else:
            make_message = make_user if kind == "user" else make_assistant
            messages.append(make_message("word " * rng.randint(1, 60) + "end."))
    return messages


def test_the_oldest_turn_is_dropped_first():
    messages = make_chat(6)
    prompt = fit_prompt(make_rows(messages), count_prompt_tokens(messages) - 1)
    assert list_chat_messages(prompt) == messages[2:]
    assert (prompt.omitted_messages, prompt.drops_window_messages) == (2, True)


def test_an_old_result_is_truncated_before_any_message_is_dropped():
    messages = [make_user("Go"), make_tool_call("a"), make_tool_result("a", LOG), *make_chat(2)]
    prompt = fit_prompt(make_rows(messages), count_prompt_tokens(messages) - 1)
    task, call, result, *rest = list_chat_messages(prompt)
    assert [task, call, *rest] == messages[:2] + messages[3:]
    assert result["content"].startswith("line 0 ") and result["content"].endswith("line 399")
    assert "clipped from" in result["content"]


def test_required_messages_over_the_budget_cannot_be_serialized():
    prompt = fit_prompt(make_rows([make_user(LOG)]), 100)
    with pytest.raises(ContextOverflow, match="exceeds the budget of 100"):
        serialize_chat_messages(prompt)


def test_a_prompt_from_a_child_process_serializes_identically():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    prompt = fit_prompt(make_rows([make_user("Draw."), make_assistant([image])]), 5000)
    copy = pickle.loads(pickle.dumps(prompt))
    for format in FORMATS:
        assert serialize_request(copy, format) == serialize_request(prompt, format)


@pytest.mark.parametrize("model", [None, "gpt-5", "mistral/mistral-small"])
def test_a_prompt_stays_within_its_budget_and_keeps_calls_with_their_results(model):
    rng, family, reduced_count = random.Random(7), get_model_family(model), 0
    for _ in range(40):
        rows = make_rows(make_random_messages(rng))
        # The budgets share one `inputs`, as consecutive prompts share the window cache.
        inputs = make_inputs(rows)
        full = fit_prompt(rows, 10**6, inputs, family=family)
        for budget in [rng.randint(20, full.tokens + 20) for _ in range(4)]:
            prompt = fit_prompt(rows, budget, inputs, family=family)
            if not prompt.fits:
                overhead = sum(prompt.normalization_tokens.values())
                assert accounting.count_required_tokens(prompt) + max(overhead, 0) > budget
                continue
            messages = list_chat_messages(prompt)
            assert count_prompt_tokens(messages) == prompt.tokens <= budget
            assert sum(accounting.compute_breakdown(prompt)) == prompt.tokens
            assert_calls_are_answered(messages)
            assert {rows[-1].seq, inputs.latest_task.seq} <= {row.seq for row in prompt.messages}
            reduced_count += prompt.tokens < full.tokens
        repeated = fit_prompt(rows, 10**6, inputs, family=family)
        assert list_chat_messages(repeated) == list_chat_messages(full)
    assert reduced_count > 40
