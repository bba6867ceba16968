"""Request validation by the SDKs' types, Mistral's validators and the providers' stated rules."""

import json
import re
from collections.abc import Iterable
from functools import cache
from itertools import dropwhile, pairwise
from types import UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

from .prompts import assert_calls_are_answered

NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")
LITELLM_FIELDS = ("thinking_blocks", "cache_control")


@cache
def _get_typed_dict_fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in hints.items() if "Required[" in str(hint)[:40]}
    return get_type_hints(kind), required


def matches_type(value, kind):
    """Check `value` against `kind`. Pydantic would skip unknown fields and unread iterables."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(matches_type(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        hints, required = _get_typed_dict_fields(kind)
        has_valid_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_valid_keys and all(
            matches_type(item, hints[name]) for name, item in value.items()
        )
    if origin is dict:
        return isinstance(value, dict)
    if origin is not None and issubclass(origin, Iterable):
        return isinstance(value, list) and all(matches_type(item, arguments[0]) for item in value)
    return isinstance(value, kind)


def remove_fields(fields, value):
    if isinstance(value, dict):
        return {
            name: remove_fields(fields, item) for name, item in value.items() if name not in fields
        }
    return [remove_fields(fields, item) for item in value] if isinstance(value, list) else value


def _extract_dialogue(messages):
    """Return the messages after the leading instructions, and assert that their roles are valid."""
    dialogue = list(
        dropwhile(lambda message: message.get("role") in ("system", "developer"), messages)
    )
    assert all(message.get("role") != "system" for message in dialogue)
    assert not dialogue or dialogue[0].get("role") == "user"
    return dialogue


def check_chat(messages, checks_ids=True):
    from openai.types.chat import ChatCompletionMessageParam

    _extract_dialogue(messages)
    assert_calls_are_answered(messages)
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    if checks_ids:
        assert len({call["id"] for call in calls}) == len(calls)
        assert all(NAME_PATTERN.fullmatch(call["id"]) and len(call["id"]) <= 40 for call in calls)
    for message in messages:
        # OpenAI's type for a result has no `name`, but its API accepts one.
        unnamed = remove_fields(["name"], message) if message["role"] == "tool" else message
        assert matches_type(unnamed, ChatCompletionMessageParam), message
        assert message.get("tool_calls") != [] and NAME_PATTERN.fullmatch(
            message.get("name", "any")
        )


def check_alternation(messages):
    """Assert that roles alternate, ignoring calls and results, as Ministral's template requires."""
    assert [message["role"] for message in messages[1:]].count("system") == 0
    dialogue = _extract_dialogue(messages)
    turns = [m["role"] for m in dialogue if m["role"] != "tool" and "tool_calls" not in m]
    assert turns == [("user", "assistant")[index % 2] for index in range(len(turns))]
    assert all(a["role"] != b["role"] or a["role"] == "tool" for a, b in pairwise(dialogue))


def check_mistral(messages):
    from mistral_common.protocol.instruct.converters import convert_openai_messages
    from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
    from mistral_common.tokens.tokenizers.base import TokenizerVersion

    # A prompt that ends with an answer is sent only after another user message.
    next_messages = [{"role": "user", "content": "And?"}] * (
        messages[-1]["role"] not in ("user", "tool")
    )
    for version in (TokenizerVersion.v7, TokenizerVersion.v13):
        validator = get_validator(version, ValidationMode.serving)
        validator.validate_messages(convert_openai_messages(messages + next_messages))


def check_responses(request):
    from openai.types.responses import ResponseInputItemParam

    items = request["input"]
    _extract_dialogue(items)
    open_calls, used_ids = {}, set()
    for item, following in pairwise([*items, {"role": "user"}] if items else []):
        assert matches_type(item, ResponseInputItemParam), item
        kind = item.get("type", "message")
        if kind == "reasoning":
            assert following.get("role", "assistant") == "assistant"
            assert not following.get("type", "").endswith("_output")
        elif kind.endswith("_output"):
            assert open_calls.pop(item["call_id"]) == kind
        elif "call_id" in item:
            assert item["call_id"] not in used_ids and len(item["call_id"]) <= 64
            used_ids.add(item["call_id"])
            open_calls[item["call_id"]] = f"{kind}_output"
        elif item.get("role") == "user":
            assert not open_calls
    assert not open_calls


def check_anthropic(request):
    from anthropic.types import MessageParam, TextBlockParam

    assert request.keys() <= {"system", "messages"}
    assert matches_type(request.get("system", ""), str | Iterable[TextBlockParam])
    assert json.dumps(request).count('"cache_control"') <= 4
    assert _extract_dialogue(request["messages"]) == request["messages"]
    open_calls, used_ids = [], set()
    for message in request["messages"]:
        assert matches_type(message, MessageParam), message
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        assert blocks and all(block.get("text", "any").strip() for block in blocks)
        inner = [
            part for b in blocks if isinstance(b.get("content"), list) for part in b["content"]
        ]
        assert all(part.get("text", "any").strip() for part in inner)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert sorted(results) == sorted(open_calls)
        assert all(block["type"] == "tool_result" for block in blocks[: len(results)])
        uses = [block for block in blocks if block["type"] == "tool_use"]
        open_calls = [use["id"] for use in uses]
        assert all(
            NAME_PATTERN.fullmatch(use["id"]) and NAME_PATTERN.fullmatch(use["name"])
            for use in uses
        )
        assert used_ids.isdisjoint(open_calls)
        used_ids.update(open_calls)
    assert not open_calls


# A model of each family, with whether its roles must alternate.
MODELS = {
    None: False,
    "gpt-5": False,
    "claude-opus-5": False,
    "mistral/mistral-small-latest": True,
    "gemini/gemini-2.5-pro": True,
    "ollama_chat/gemma3": True,
}
REQUESTS = "responses: request(format: RESPONSES) anthropic: request(format: ANTHROPIC)"


def check_every_format(context, model):
    """Validate `context`, which must contain `chatMessages` and the `REQUESTS` fields."""
    messages = context["chatMessages"]
    strict = model is not None and model.startswith(("gpt", "mistral"))
    checks_ids = strict or str(model).startswith("claude")
    check_chat(messages if strict else remove_fields(LITELLM_FIELDS, messages), checks_ids)
    check_responses(context["responses"])
    check_anthropic(context["anthropic"])
    if MODELS[model] and messages:
        check_alternation(messages)
        if "mistral" in model:
            check_mistral(messages)
