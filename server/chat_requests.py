"""Parsing and validating the body and headers of a Chat Completions request."""

from collections.abc import Mapping
from typing import Any

from ..adapters.models import REPLY_TOKENS, Models
from ..core.chat_request import ChatRequest, History, ModelParameters, RequestTraits
from ..core.errors import InvalidInput
from ..core.formats import items
from ..core.parameters import KNOWN_PARAMETERS, get_thinking_budget, select_unknown_parameters
from ..core.tokens import count_tokens
from ..core.values import sanitize_json, to_json

_OPERATOR_REMEDY = "The server's operator sets each model's base URL and API key."
_REMEDIES_BY_REFUSED_PARAMETER = {
    **dict.fromkeys(("api_base", "base_url", "api_key", "extra_headers"), _OPERATOR_REMEDY),
    "functions": "Use `tools`.",
    "audio": "The server returns only text.",
}
_CHAT_ID_HEADERS = (
    "x-conversation-id",
    "x-openwebui-chat-id",
    "x-opencode-session-id",
    "x-session-id",
    "x-session-affinity",
)


def parse_chat_request(
    models: Models, body: Mapping[str, Any], headers: Mapping[str, str]
) -> ChatRequest:
    values = _parse_parameters(body)
    model = models.require_model(get_field(body, "model", str))
    history = History.from_messages(items.validate_items(get_field(body, "messages", list) or []))
    if not history.messages:
        raise InvalidInput("`messages` has no message to answer. Add a user message.")
    prompt_values = (values[name] for name in ("tools", "response_format") if name in values)
    parameters = ModelParameters(
        [message.item for message in history.messages],
        _parse_max_tokens(body, values),
        values,
        sum(count_tokens(to_json(value)) for value in prompt_values),
    )
    # opencode offers tools in every turn, but not in its requests for a title or a summary.
    is_opencode_task = "x-opencode-session-id" in headers and "tools" not in values
    return ChatRequest(
        model,
        history._replace(allows_rewrites=True),
        parameters,
        RequestTraits("tools" in values, bool(get_field(body, "stream", bool))),
        chat_id=_find_nonblank(
            *map(headers.get, _CHAT_ID_HEADERS), get_field(body, "litellm_session_id", str)
        ),
        owner=_find_nonblank(
            headers.get("x-openwebui-user-id"), *map(values.get, ("safety_identifier", "user"))
        ),
        is_task=bool(_find_nonblank(headers.get("x-task"))) or is_opencode_task,
        includes_usage=bool((get_field(body, "stream_options", dict) or {}).get("include_usage")),
    )


def get_field(body: Mapping[str, Any], name: str, types: type | tuple[type, ...]) -> Any:
    """Return `body[name]`, or None if it is absent. Raise if it has none of the given `types`."""
    value, types = body.get(name), types if isinstance(types, tuple) else (types,)
    if value is not None and type(value) not in types:
        expected = " or ".join(each.__name__ for each in types)
        raise InvalidInput(f"`{name}` has the type {type(value).__name__}, but must be {expected}.")
    return value


def _find_nonblank(*values: str | None) -> str | None:
    return next(
        (sanitize_json(text) for value in values if value and (text := value.strip())), None
    )


def _parse_parameters(body: Mapping[str, Any]) -> dict[str, Any]:
    for name, remedy in _REMEDIES_BY_REFUSED_PARAMETER.items():
        if body.get(name):
            raise InvalidInput(f"`{name}` is not accepted. {remedy}")
    if (choice_count := get_field(body, "n", int)) not in (None, 1):
        raise InvalidInput(f"`n` is {choice_count}, but must be 1. Send one request per answer.")
    known = {name: get_field(body, name, types) for name, types in KNOWN_PARAMETERS.items()}
    # Other tool types contain an address, which LiteLLM or the provider would call.
    for index, tool in enumerate(known["tools"] or ()):
        if not (isinstance(tool, dict) and tool.get("type") in ("function", "custom")):
            raise InvalidInput(f'`tools[{index}]` must have the `type` "function" or "custom".')
    # `sanitize_json` bounds the depth to which the unknown parameters are searched.
    unknown = sanitize_json({name: body[name] for name in body if name not in ("messages", *known)})
    present = {name: value for name, value in known.items() if value not in (None, [])}
    return sanitize_json(present) | select_unknown_parameters(unknown)


def _parse_max_tokens(body: Mapping[str, Any], values: Mapping[str, Any]) -> int | None:
    limits = (get_field(body, name, int) for name in ("max_completion_tokens", "max_tokens"))
    # Some clients send 0 or -1 for "no limit".
    max_tokens = next((limit for limit in limits if limit and limit > 0), None)
    if max_tokens is None and (thinking_budget := get_thinking_budget(values)):
        # Thinking counts towards `max_tokens`, which must be the larger.
        return thinking_budget + REPLY_TOKENS
    return max_tokens
