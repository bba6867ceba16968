"""The items of OpenAI's Responses API. Each is stored as one message."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..errors import InvalidInput, describe_type
from ..values import to_json
from . import chat, parts
from .chat import ChatMessage, Item

ROLES = ("system", "developer", "user", "assistant")
# The types of call that the client executes, each with the field that holds its arguments.
_ARGUMENT_FIELDS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
}
_NAMED_CALL_TYPES = ("function_call", "custom_tool_call")
_RESULT_TYPES = tuple(f"{item_type}_output" for item_type in _ARGUMENT_FIELDS)
# The SDK's `model_dump()` writes these as null, which the API refuses.
_NON_NULLABLE_FIELDS = ("status", "content", "namespace")
# A computer call's result has to be a screenshot.
_BLANK_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2"
    "FAAAAABJRU5ErkJggg=="
)


def get_item_type(item: Item) -> Any:
    return item.get("type") or ("item_reference" if item.keys() == {"id"} else "message")


def is_reasoning(item: Item) -> bool:
    return get_item_type(item) == "reasoning"


def is_provider_specific(item: Item) -> bool:
    """Return whether `item` is specific to OpenAI, as reasoning and hosted tool calls are."""
    return get_item_type(item) not in ("message", *_ARGUMENT_FIELDS, *_RESULT_TYPES)


def _get_call_id_field(item: Item) -> str:
    """Return the field that holds the call id, which is `id` in a local shell's result."""
    return "id" if get_item_type(item) == "local_shell_call_output" and "id" in item else "call_id"


def validate_and_split(item: Item) -> list[Item]:
    """Validate `item`, and return a single-item list. Unknown item types are accepted."""
    if not isinstance(item_type := get_item_type(item), str):
        raise InvalidInput(
            f"The `type` of an item must be a string, but is {describe_type(item_type)}."
        )
    if item_type == "message":
        chat.check_role(item, ROLES)
        chat.check_content(item.get("content"))
    elif item_type in _ARGUMENT_FIELDS or item_type in _RESULT_TYPES:
        chat.check_id(item.get(_get_call_id_field(item)), "call_id")
    if item_type in _NAMED_CALL_TYPES and not all(
        isinstance(item.get(field), str) for field in ("name", _ARGUMENT_FIELDS[item_type])
    ):
        raise InvalidInput(
            f"A `{item_type}` item requires `name` and `{_ARGUMENT_FIELDS[item_type]}`, both "
            "strings."
        )
    if item_type.removesuffix("_output") in _NAMED_CALL_TYPES and item_type in _RESULT_TYPES:
        chat.check_content(item.get("output"), "output")
    return [item]


def is_same_step(previous: Item, item: Item) -> bool:
    """Return whether two assistant items belong to one step, and so must be sent together."""
    return get_item_type(previous) != "message" or get_item_type(item) not in (
        "message",
        "reasoning",
    )


def to_chat(item: Item) -> ChatMessage:
    item_type = get_item_type(item)
    if item_type == "message":
        return {"role": item["role"], "content": parts.to_chat_content(item["content"])}
    if item_type in _RESULT_TYPES:
        return {
            "role": "tool",
            "tool_call_id": item[_get_call_id_field(item)],
            "content": _extract_output(item),
        }
    if is_provider_specific(item):
        return {"role": "assistant", "content": ""}
    name = item["name"] if item_type in _NAMED_CALL_TYPES else item_type.removesuffix("_call")
    arguments = item.get(_ARGUMENT_FIELDS[item_type], {"actions": item.get("actions")})
    call = chat.make_function_call(item["call_id"], name, arguments)
    if item_type == "custom_tool_call":
        call = {"id": call["id"], "type": "custom", "custom": {"name": name, "input": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _extract_output(result: Item) -> str | list[parts.Part]:
    output = result.get("output")
    if get_item_type(result) == "shell_call_output":
        streams = (
            command.get(name)
            for command in parts.filter_objects(output)
            for name in ("stdout", "stderr")
        )
        return "\n".join(map(str, filter(None, streams)))
    return parts.to_chat_content([output] if isinstance(output, dict) else output)


def list_unconverted(item: Item) -> list[Any]:
    """Return the values in `item` that `to_chat` omits."""
    item_type = get_item_type(item)
    if item_type == "message":
        return parts.list_unconverted(item["content"])
    if item_type in _RESULT_TYPES:
        return (
            [] if item_type == "shell_call_output" else parts.list_unconverted(item.get("output"))
        )
    return [item] if is_provider_specific(item) else []


def replace_text(item: Item, text: str) -> Item:
    item_type = get_item_type(item)
    if item_type == "message":
        part = "output_text" if item["role"] == "assistant" else "input_text"
        return item | {"content": parts.replace_text(item["content"], text, part)}
    if item_type not in _RESULT_TYPES or item_type == "computer_call_output":
        raise InvalidInput(f"A `{item_type[:100]}` item has no text to edit.")
    if item_type == "shell_call_output":
        return replace_output(item, text)
    return item | {"output": parts.replace_text(item.get("output"), text, "input_text")}


def replace_output(result: Item, text: str) -> Item:
    item_type = get_item_type(result)
    if item_type == "computer_call_output":
        return result | {"output": {"type": "computer_screenshot", "image_url": _BLANK_SCREENSHOT}}
    if item_type == "shell_call_output":
        commands = parts.filter_objects(result.get("output")) or [{"outcome": {"type": "timeout"}}]
        return result | {"output": [commands[-1] | {"stdout": text, "stderr": ""}]}
    return result | {"output": text}


def replace_call_ids(item: Item, ids: Mapping[str, str]) -> Item:
    return item | {_get_call_id_field(item): ids[item[_get_call_id_field(item)]]}


def from_chat(message: ChatMessage) -> list[Item]:
    message = chat.move_name_into_content(message)
    role, content = message["role"], message.get("content")
    if role == "tool":
        output = _convert_content(content)
        return [{"type": _RESULT_TYPES[0], "call_id": message["tool_call_id"], "output": output}]
    if role != "assistant":
        return [{"role": role, "content": _convert_content(content)}]
    calls = list(map(_convert_tool_call, message.get("tool_calls") or ()))
    text = parts.join_text(parts.to_chat_content(content)) or message.get("refusal")
    return [{"role": role, "content": text or parts.NO_TEXT}] * bool(text or not calls) + calls


def _convert_tool_call(call: dict[str, Any]) -> Item:
    item_type, (name, arguments) = (
        _NAMED_CALL_TYPES[call.get("type") == "custom"],
        chat.get_name_and_arguments(call),
    )
    return {
        "type": item_type,
        "call_id": call["id"],
        "name": name,
        _ARGUMENT_FIELDS[item_type]: arguments,
    }


def _convert_content(content: Any) -> str | list[parts.Part]:
    return (
        content
        if isinstance(content, str)
        else list(map(_convert_part, parts.filter_objects(content)))
    )


def _convert_part(part: parts.Part) -> parts.Part:
    media = parts.parse_media(part)
    if media and media.is_image and media.url:
        return {"type": "input_image", "image_url": media.url, "detail": media.detail or "auto"}
    if media and media.inline_data:
        return {"type": "input_file", "filename": media.name or "file.pdf", "file_data": media.url}
    if media and media.url:
        return {"type": "input_file", "file_url": media.url}
    # Anthropic's ids begin with "file_".
    if media and not media.is_image and not str(media.file_id).startswith("file_"):
        return {"type": "input_file", "file_id": media.file_id}
    part_text = parts.extract_part_text(part)
    return {
        "type": "input_text",
        "text": parts.OMITTED_MEDIA_TEXT if part_text is None else part_text,
    }


def build_request(items: Iterable[Item]) -> str:
    return to_json({"input": list(_normalize_items(_drop_orphaned_reasoning(items)))})


def _drop_orphaned_reasoning(items: Iterable[Item]) -> Iterator[Item]:
    """Omit each reasoning item that no assistant item follows, because the API rejects it."""
    pending_reasoning: list[Item] = []
    for item in items:
        if is_reasoning(item):
            pending_reasoning.append(item)
            continue
        if pending_reasoning and to_chat(item)["role"] == "assistant":
            yield from pending_reasoning
        pending_reasoning = []
        yield item


def _normalize_items(items: Iterable[Item]) -> Iterator[Item]:
    result_types: dict[str, str] = {}
    for item in items:
        item_type = get_item_type(item)
        if item_type in _ARGUMENT_FIELDS:
            result_types[item["call_id"]] = f"{item_type}_output"
        elif item_type == _RESULT_TYPES[0] != result_types.get(item["call_id"], item_type):
            item = _convert_result(result_types[item["call_id"]], item)
        yield {
            k: value
            for k, value in item.items()
            if value is not None or k not in _NON_NULLABLE_FIELDS
        }


def _convert_result(item_type: str, result: Item) -> Item:
    """Convert a placeholder or another format's result to the `item_type` of its call."""
    shell = {"id": result["call_id"]} if item_type == "local_shell_call_output" else {}
    patch = {"status": "failed"} if item_type == "apply_patch_call_output" else {}
    empty = {"type": item_type, **(shell or {"call_id": result["call_id"]}), **patch}
    return replace_output(empty, parts.join_text(result["output"]))
