"""Reading, removing and restoring the reasoning and signature fields of assistant messages."""

from . import parts
from .chat import Item

_TEXT_FIELDS = ("reasoning_content", "reasoning")
# Where LiteLLM and the Agents SDK put a provider's own fields.
_PROVIDER_FIELDS = ("provider_specific_fields", "provider_data")
# Where Google's compatible API and LiteLLM put Gemini's signature.
_SIGNATURE_FIELDS = ("extra_content", "provider_specific_fields")


def get_reasoning_text(message: Item) -> str:
    """Return the plain-text reasoning of a chat message or a delta."""
    texts = (message.get(name) for name in _TEXT_FIELDS)
    return next((text for text in texts if text and isinstance(text, str)), "")


def remove_signed_thinking(item: Item) -> Item:
    """Return an assistant's `item` without Claude's thinking blocks."""
    result = _remove_thinking_fields(item)
    for name in _PROVIDER_FIELDS:
        if isinstance(provider_fields := result.get(name), dict):
            result[name] = _remove_thinking_fields(provider_fields)
    if item.get("type") == "reasoning":
        if result == item and not _is_claude_reasoning_item(item):
            return item
        # The Agents SDK would rebuild the blocks from these fields.
        signed_fields = ("content", "encrypted_content")
        return {k: value for k, value in result.items() if k not in signed_fields} | {"summary": []}
    if content := parts.filter_objects(result.get("content")):
        result["content"] = [part for part in content if not parts.is_thinking(part)]
    if result != item and not result.get("content") and "role" in item:
        # Providers refuse an empty message.
        result["content"] = None if result.get("tool_calls") else "[thinking]"
    return result


def _remove_thinking_fields(fields: Item) -> Item:
    result = {
        name: value for name, value in fields.items() if name != "thinking_blocks" or not value
    }
    details = parts.filter_objects(result.get("reasoning_details"))
    if any(map(_is_claude_detail, details)):
        result["reasoning_details"] = [
            detail for detail in details if not _is_claude_detail(detail)
        ]
        if not result["reasoning_details"]:
            del result["reasoning_details"]
    return result


def _is_claude_detail(detail: Item) -> bool:
    return str(detail.get("format")).startswith("anthropic")


def _is_claude_reasoning_item(item: Item) -> bool:
    provider_data = item.get("provider_data")
    model = str(provider_data.get("model")).lower() if isinstance(provider_data, dict) else ""
    return bool(item.get("encrypted_content")) and ("claude" in model or "anthropic" in model)


def restore_signed_thinking(message: Item, reply: Item) -> Item:
    """Return `message` with the Claude thinking blocks of `reply`, if `message` has none."""
    if remove_signed_thinking(message) != message:
        return message
    restored = {"thinking_blocks": reply.get("thinking_blocks")}
    if any(map(_is_claude_detail, parts.filter_objects(reply.get("reasoning_details")))):
        restored["reasoning_details"] = reply["reasoning_details"]
    return message | {name: value for name, value in restored.items() if value}


def restore_signatures(message: Item, reply: Item) -> Item:
    """Return `message` with the signatures and encrypted reasoning of `reply`, except Claude's."""
    reply_calls = {call["id"]: call for call in reply["tool_calls"]}
    calls = [
        _restore_fields(call, reply_calls[call["id"]], _SIGNATURE_FIELDS)
        for call in message["tool_calls"]
    ]
    names = ["extra_content", "reasoning_items"]
    details = parts.filter_objects(reply.get("reasoning_details"))
    if any(
        (detail.get("signature") or detail.get("data")) and not _is_claude_detail(detail)
        for detail in details
    ):
        names.append("reasoning_details")
    return _restore_fields(message, reply, tuple(names)) | {"tool_calls": calls}


def restore_reasoning_text(message: Item, reply: Item) -> Item:
    """Return `message` with the plain-text reasoning of `reply`, if `message` has none."""
    return message if get_reasoning_text(message) else _restore_fields(message, reply, _TEXT_FIELDS)


def _restore_fields(target: Item, source: Item, names: tuple[str, ...]) -> Item:
    return target | {
        name: source[name] for name in names if source.get(name) and not target.get(name)
    }
