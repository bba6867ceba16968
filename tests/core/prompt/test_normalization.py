import re

import pytest
from support.messages import OPENING, make_assistant, make_tool_call, make_tool_result, make_user
from support.prompt_inputs import make_rows
from support.prompts import count_prompt_tokens
from threadfold.core.formats.items import CHAT
from threadfold.core.prompt.entries import PromptEntry
from threadfold.core.prompt.families import get_model_family
from threadfold.core.prompt.normalization import Normalizer

TASK = make_user("Go")


def normalize_messages(messages, model, for_reply=False):
    """Return the normalized `messages`, and assert that the added tokens were counted."""
    normalizer = Normalizer(get_model_family(model), CHAT)
    entries = normalizer.normalize_entries(
        list(map(PromptEntry.from_row, make_rows(messages))), for_reply
    )
    normalized = [entry.item for entry in entries]
    expected_tokens = count_prompt_tokens(normalized) - count_prompt_tokens(messages)
    assert sum(normalizer.added_tokens.values()) == expected_tokens
    return normalized


@pytest.mark.parametrize(
    ("model", "expected"),
    [("gpt-5", [TASK, make_user("Now")]), ("ollama/gemma3", [make_user("Go\n\nNow")])],
)
def test_consecutive_user_messages_are_merged_only_if_roles_must_alternate(model, expected):
    assert normalize_messages([TASK, make_user("Now")], model) == expected


def test_a_reply_prompt_starts_and_ends_with_a_user_message():
    answer = make_assistant("Hello.")
    assert normalize_messages([answer], None) == [OPENING, answer]
    expected = [OPENING, answer, make_user("Continue.")]
    assert normalize_messages([answer], None, for_reply=True) == expected


def test_an_assistant_message_separates_a_result_from_a_user_message():
    messages = [TASK, make_tool_call("a"), make_tool_result("a")]
    expected = [*messages, make_assistant("Noted."), TASK]
    assert normalize_messages([*messages, TASK], "ollama/gemma3") == expected


def test_repeated_and_invalid_call_ids_are_replaced_without_changing_the_prefix():
    exchange = [make_tool_call("a.1"), make_tool_result("a.1")]
    normalized = normalize_messages([TASK, *exchange * 2], "mistral/mistral-small")
    call_ids = [message["tool_calls"][0]["id"] for message in normalized[1::2]]
    assert call_ids == [message["tool_call_id"] for message in normalized[2::2]]
    assert len(set(call_ids)) == 2 and all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in call_ids)
    assert normalize_messages([TASK, *exchange], "mistral/mistral-small") == normalized[:3]
