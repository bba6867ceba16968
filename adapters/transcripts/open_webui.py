"""Reading a conversation in an Open WebUI export: a message tree, under `chat` in newer exports."""

import html
import json
import re
from collections.abc import Iterator
from typing import Any

from ...core.formats.chat import ChatMessage
from . import messages
from .fields import (
    JsonObject,
    format_attachment,
    make_model_metadata,
    require_list,
    require_object,
    require_string,
)
from .tools import make_tool_call, serialize_value
from .trees import select_active_nodes

# A reply's text embeds its reasoning and tool calls in these elements.
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"([^<>]*)>((?:(?!<details type=).)*?)</details>', re.S
)
_ATTRIBUTE = re.compile(r'\s(\w+)="([^"]*)"')


def is_export(conversation: JsonObject) -> bool:
    match conversation:
        case {"chat": {"history": dict()} | {"messages": list()}}:
            return True
        case {"history": {"messages": dict()}}:
            return True
        case _:
            return False


def read_messages(conversation: JsonObject) -> list[ChatMessage]:
    chat = _get_chat(conversation)
    history = require_object(chat.get("history"))
    if tree := history.get("messages"):
        active_nodes = select_active_nodes(
            tree, history.get("currentId"), tree_field="history", parent_field="parentId"
        )
    else:
        active_nodes = map(require_object, require_list(chat.get("messages")))
    raw_messages = [
        {**message, "timestamp": source.get("timestamp")}
        for source in active_nodes
        for message in (
            _convert_reply(source)
            if source.get("role") == "assistant"
            else [_convert_user_message(source)]
        )
    ]
    system = require_object(chat.get("params")).get("system") or chat.get("system")
    return messages.read_messages({"messages": raw_messages, "system": system})


def get_title(conversation: JsonObject) -> Any:
    return _get_chat(conversation).get("title")


def _get_chat(conversation: JsonObject) -> JsonObject:
    chat = conversation.get("chat")
    return require_object(chat) if isinstance(chat, dict) else conversation


def _convert_user_message(source: JsonObject) -> JsonObject:
    content = source.get("content")
    if files := [
        _render_file(file) for file in map(require_object, require_list(source.get("files")))
    ]:
        content = "\n\n".join(filter(None, [require_string(content), *files]))
    return {"role": source.get("role"), "content": content}


def _render_file(file: JsonObject) -> str:
    if file.get("type") == "image":
        return "[Image]"
    text = require_object(require_object(file.get("file")).get("data")).get("content")
    return format_attachment(file.get("name"), text)


def _convert_reply(source: JsonObject) -> list[JsonObject]:
    pieces = list(_convert_output(require_list(source.get("output"))))
    if not pieces:
        content = source.get("content")
        pieces = (
            [_make_assistant_message(content)]
            if isinstance(content, list)
            else _parse_reply_text(require_string(content))
        )
    reply: list[JsonObject] = []
    for piece in pieces:
        if "tool_calls" in piece and reply and reply[-1]["role"] == "assistant":
            reply[-1].setdefault("tool_calls", []).extend(piece["tool_calls"])
        elif piece["role"] == "tool":
            reply.append(piece)
        elif piece["content"] or "tool_calls" in piece:
            reply.append(piece | make_model_metadata(source.get("model")))
    return reply


def _convert_output(output: list[Any]) -> Iterator[JsonObject]:
    """Yield a message for each step in `output`, which newer versions may write instead of text."""
    for step in map(require_object, output):
        match step.get("type"):
            case "message":
                yield _make_assistant_message(_join_parts(step.get("content")).strip())
            case "function_call":
                yield _make_call_message(
                    step.get("call_id"), step.get("name"), step.get("arguments")
                )
            case "function_call_output":
                yield _make_result_message(step.get("call_id"), _join_parts(step.get("output")))


def _join_parts(parts: Any) -> str:
    if isinstance(parts, str):
        return parts
    return "".join(
        require_string(part.get("text", "[Image]"))
        for part in map(require_object, require_list(parts))
    )


def _parse_reply_text(text: str) -> Iterator[JsonObject]:
    start = 0
    for details in _DETAILS.finditer(text):
        yield _make_assistant_message(text[start : details.start()].strip())
        start = details.end()
        if details[1] == "tool_calls":
            attributes = dict(_ATTRIBUTE.findall(details[2]))
            yield _make_call_message(
                attributes.get("id"),
                attributes.get("name"),
                _decode_attribute(attributes.get("arguments", "")),
            )
            if attributes.get("done") == "true":
                result = attributes.get("result") or details[3].rpartition("</summary>")[2]
                yield _make_result_message(attributes.get("id"), _decode_attribute(result))
    yield _make_assistant_message(text[start:].strip() if start else text)


def _decode_attribute(escaped: str) -> str:
    text = html.unescape(escaped).strip()
    try:
        return serialize_value(json.loads(text))
    except ValueError, RecursionError:
        return text


def _make_assistant_message(content: Any) -> JsonObject:
    return {"role": "assistant", "content": content}


def _make_call_message(call_id: Any, name: Any, arguments: Any) -> JsonObject:
    return {
        **_make_assistant_message(None),
        "tool_calls": [make_tool_call(call_id, name, arguments)],
    }


def _make_result_message(call_id: Any, text: str) -> JsonObject:
    return {"role": "tool", "tool_call_id": call_id, "content": text}
