"""Reading JSON whose shape is not guaranteed, and whose keys may be in another letter case."""

from typing import Any

from ...core.errors import InvalidInput, describe_type

JsonObject = dict[str, Any]

# Only these keys are normalized, because provider-specific fields must stay unchanged.
_KNOWN_KEYS = """
    arguments attachments author chat chat_messages content content_type conversation_id create_time
    created_at current_leaf_message_uuid current_node data default_model_slug extracted_content
    file_name files fragments function function_call history id image_url input inserted_at is_error
    is_visually_hidden_from_conversation mapping media_type message messages metadata model_slug
    name parent parent_message_uuid parts recipient refusal result role sender signature source
    system text thinking timestamp title tool_call_id tool_calls tool_use_id type url uuid
"""
_KEYS_BY_FOLDED_NAME = {name.replace("_", ""): name for name in _KNOWN_KEYS.split()}
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("ai", "bot", "chatbot", "gpt", "model"), "assistant"),
    "human": "user",
    "function": "tool",
}


def require_object(value: Any) -> JsonObject:
    """Return the object `value` with its known keys in snake case, or {} if `value` is None."""
    if not isinstance(value, dict):
        if value is None:
            return {}
        raise _make_type_error(value, "an object")
    keys = "".join(value)
    if keys == keys.lower():
        return value
    return {_normalize_key(key, value): item for key, item in value.items()}


def _normalize_key(key: str, siblings: JsonObject) -> str:
    name = _KEYS_BY_FOLDED_NAME.get(key.lower().replace("_", ""), key)
    return key if name in siblings else name


def require_list(value: Any) -> list[Any]:
    if not isinstance(value, list | None):
        raise _make_type_error(value, "a list")
    return value or []


def require_string(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise _make_type_error(value, "a string")


def normalize_role(value: Any) -> str:
    if role := _ROLES.get(require_string(value).strip().lower()):
        return role
    problem = f"The role {value[:40]!r} is unknown" if value else "The `role` is missing"
    raise InvalidInput(f"{problem}. Use system, developer, user, assistant or tool.")


def make_model_metadata(name: Any) -> JsonObject:
    """Return the `metadata` field that records the model `name`, or {} if `name` is empty."""
    return {"metadata": {"model": name}} if require_string(name) else {}


def format_attachment(name: Any, text: Any) -> str:
    return f"[Attachment: {require_string(name) or 'unnamed'}]\n{require_string(text)}".rstrip()


def _make_type_error(value: Any, expected: str) -> InvalidInput:
    return InvalidInput(f"Expected {expected}, but found {describe_type(value)}.")
