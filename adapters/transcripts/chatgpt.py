"""Reading a conversation in a ChatGPT export, which is a tree of nodes with one active branch."""

from typing import Any

from ...core.errors import InvalidInput
from ...core.formats.chat import ChatMessage
from .chatgpt_markers import remove_citations, replace_markers, unwrap_result_links
from .fields import (
    JsonObject,
    make_model_metadata,
    normalize_role,
    require_list,
    require_object,
    require_string,
)
from .times import make_time_field, pop_time
from .tools import format_tool_output, make_tool_call
from .trees import select_active_nodes

_NOT_DIALOGUE = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")


def read_messages(conversation: JsonObject) -> list[ChatMessage]:
    model = require_string(conversation.get("default_model_slug"))
    messages: list[ChatMessage] = []
    nodes = select_active_nodes(conversation["mapping"], conversation.get("current_node"))
    sources = [source for node in nodes if (source := require_object(node.get("message")))]
    if sources and not any("author" in source for source in sources):
        raise InvalidInput(
            "The messages in `mapping` have no `author`, which ChatGPT's export format requires. "
            "Export the conversation again."
        )
    for source in sources:
        _append_message(source, model, messages)
    return messages


def _append_message(source: JsonObject, default_model: str, messages: list[ChatMessage]) -> None:
    metadata = source.get("metadata")
    if not isinstance(metadata, dict):
        metadata = {}
    if metadata.get("is_visually_hidden_from_conversation"):
        return
    text = _extract_content_text(require_object(source.get("content")))
    if not text or text.isspace():
        return
    author = require_object(source.get("author"))
    role = normalize_role(author.get("role"))
    message: ChatMessage = {"role": role, "content": text, **make_time_field(pop_time(source))}
    if role == "tool":
        message["content"] = unwrap_result_links(text)
        _append_tool_result(message, require_string(author.get("name")), messages)
        return
    if role == "assistant":
        if (recipient := source.get("recipient") or "all") != "all":
            call = make_tool_call(f"call_imported_{len(messages)}", recipient, {"input": text})
            message |= {"content": None, "tool_calls": [call]}
        elif (reply := remove_citations(text)).strip():
            message["content"] = reply
        else:
            return
        model = metadata.get("model_slug") or metadata.get("default_model_slug") or default_model
        message |= make_model_metadata(model)
    messages.append(message)


def _append_tool_result(result: ChatMessage, name: str, messages: list[ChatMessage]) -> None:
    """Append `result`. A call can have several results, and a result's call can be missing."""
    previous = messages[-1] if messages else {}
    if calls := previous.get("tool_calls"):
        messages.append(result | {"tool_call_id": calls[0]["id"]})
    elif previous.get("role") == "tool":
        if isinstance(previous["content"], str):
            previous["content"] = [{"type": "text", "text": previous["content"]}]
        previous["content"].append({"type": "text", "text": result["content"]})
    else:
        text = format_tool_output(name, result["content"])
        messages.append(result | {"role": "assistant", "content": text})


def _extract_content_text(content: JsonObject) -> str:
    if content.get("content_type") in _NOT_DIALOGUE:
        return ""
    if parts := require_list(content.get("parts")):
        text = "\n\n".join(filter(None, map(_extract_part_text, parts)))
    else:
        text = require_string(content.get("text") or content.get("result"))
    return replace_markers(text)


def _extract_part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    part_fields = require_object(part)
    # The export refers to an image by an id that a model cannot resolve.
    is_image = part_fields.get("content_type") == "image_asset_pointer"
    return "[Image]" if is_image else require_string(part_fields.get("text"))
