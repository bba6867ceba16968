"""The Anthropic Messages format. Each tool result block is stored as a separate message."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import InvalidInput, describe_type
from ..values import to_json
from . import cache_breakpoints, chat, parts
from .chat import ChatMessage, Item

ROLES = ("user", "assistant", "system")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_BLOCK_ROLES = {"tool_use": "assistant", "tool_result": "user"}
_ID_FIELDS = {"tool_use": "id", "tool_result": "tool_use_id"}


def _find_blocks(item: Item, *block_types: str) -> list[parts.Part]:
    return [
        block for block in parts.filter_objects(item["content"]) if block["type"] in block_types
    ]


def validate_and_split(message: Item) -> list[Item]:
    """Validate `message`, and split it into the items that are stored."""
    chat.check_role(message, ROLES)
    chat.check_content(message.get("content"))
    for block in _find_blocks(message, *_BLOCK_ROLES):
        if message["role"] != (role := _BLOCK_ROLES[block["type"]]):
            raise InvalidInput(
                f"A `{block['type']}` block requires the `role` {role!r}, but `role` is "
                f"{message['role']!r}."
            )
    for tool_use in (tool_uses := _find_blocks(message, "tool_use")):
        if not (isinstance(tool_use.get("name"), str) and isinstance(tool_use.get("input"), dict)):
            raise InvalidInput(
                "A `tool_use` block requires a string as its `name` and an object as its `input`; "
                f"found {describe_type(tool_use.get('name'))} and "
                f"{describe_type(tool_use.get('input'))}."
            )
    chat.check_ids([tool_use.get("id") for tool_use in tool_uses], "id")
    for result in _find_blocks(message, "tool_result"):
        chat.check_id(result.get("tool_use_id"), "tool_use_id")
        chat.check_content(result.get("content") or "")
    return split_tool_results(message)


def split_tool_results(message: Item) -> list[Item]:
    """Split `message` into one item per tool result, and one per sequence of other blocks."""
    block_groups: list[list[parts.Part]] = []
    for block in parts.filter_objects(message["content"]):
        if not block_groups or "tool_result" in (block["type"], block_groups[-1][-1]["type"]):
            block_groups.append([])
        block_groups[-1].append(block)
    return [message | {"content": blocks} for blocks in block_groups] or [message]


def _find_tool_result(item: Item) -> parts.Part | None:
    return next(iter(_find_blocks(item, "tool_result")), None)


def to_chat(item: Item) -> ChatMessage:
    if result := _find_tool_result(item):
        content = parts.to_chat_content(result.get("content"))
        return {"role": "tool", "tool_call_id": result.get("tool_use_id"), "content": content}
    content = parts.to_chat_content(item["content"])
    if not (tool_uses := _find_blocks(item, "tool_use")):
        return {"role": item["role"], "content": content}
    calls = [
        chat.make_function_call(tool_use.get("id"), tool_use["name"], tool_use["input"])
        for tool_use in tool_uses
    ]
    return {"role": "assistant", "content": content or None, "tool_calls": calls}


def get_thinking_blocks(item: Item) -> list[parts.Part]:
    return _find_blocks(item, *parts.THINKING_TYPES)


def list_unconverted(item: Item) -> list[Any]:
    """Return the values in `item` that `to_chat` omits."""
    blocks = parts.filter_objects((_find_tool_result(item) or item).get("content"))
    return parts.list_unconverted([block for block in blocks if block["type"] != "tool_use"])


def replace_text(item: Item, text: str) -> Item:
    if result := _find_tool_result(item):
        return item | {"content": [chat.replace_text(result, text)]}
    # Thinking has to stay first.
    if not parts.join_text(item["content"]) and (thinking := get_thinking_blocks(item)):
        others = [block for block in item["content"] if block not in thinking]
        return item | {"content": thinking + parts.replace_text(others, text)}
    return chat.replace_text(item, text)


def replace_output(item: Item, text: str) -> Item:
    return item | {"content": [item["content"][0] | {"content": text}]}


def replace_call_ids(item: Item, ids: Mapping[str, str]) -> Item:
    def replace_block_id(block: parts.Part) -> parts.Part:
        field = _ID_FIELDS.get(block["type"])
        return block | {field: ids.get(block[field], block[field])} if field else block

    return item | {"content": list(map(replace_block_id, item["content"]))}


def from_chat(message: ChatMessage) -> list[Item]:
    message = chat.move_name_into_content(message)
    role, content = message["role"], message.get("content") or message.get("refusal") or ""
    blocks = (
        content
        if isinstance(content, str)
        else list(map(_convert_part, parts.filter_objects(content)))
    )
    if role == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}
        return [{"role": "user", "content": [result]}]
    if role != "assistant":
        return [{"role": "user" if role == "user" else "system", "content": blocks}]
    # LiteLLM stores Claude's thinking in this field. The API rejects unsigned thinking.
    stored_thinking = parts.filter_objects(message.get("thinking_blocks"))
    thinking = [block for block in stored_thinking if block.get("signature") or block.get("data")]
    tool_uses = list(map(_convert_tool_call, message.get("tool_calls") or ()))
    if thinking or tool_uses:
        blocks = thinking + parts.to_part_list(blocks) + tool_uses
    return [{"role": role, "content": blocks}]


def _convert_tool_call(call: dict[str, Any]) -> parts.Part:
    name, arguments = chat.get_name_and_arguments(call)[0], chat.parse_arguments(call)
    return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}


def _convert_part(part: parts.Part) -> parts.Part:
    if thinking := parts.to_thinking_block(part):
        return thinking
    part_text, media = parts.extract_part_text(part), parts.parse_media(part)
    if media and (source := _build_media_source(media)):
        block = {"type": "image" if media.is_image else "document", "source": source}
    else:
        block = parts.make_text_part(parts.OMITTED_MEDIA_TEXT if part_text is None else part_text)
    return block | {field: part[field] for field in part.keys() & {cache_breakpoints.FIELD}}


def _build_media_source(media: parts.Media) -> dict[str, Any] | None:
    if inline := media.inline_data:
        kind = inline[0].replace("image/jpg", "image/jpeg")
        is_supported = kind in (_IMAGE_TYPES if media.is_image else ("application/pdf",))
        return {"type": "base64", "media_type": kind, "data": inline[1]} if is_supported else None
    if media.url:
        return {"type": "url", "url": media.url}
    # OpenAI's ids begin with "file-".
    is_anthropic_file = str(media.file_id).startswith("file_")
    return {"type": "file", "file_id": media.file_id} if is_anthropic_file else None


def build_request(items: Iterable[tuple[Item, bool, bool]]) -> str:
    """Build the JSON request body from tuples of (item, continues, is_cache_target)."""
    system: Item = {"role": "system", "content": ""}
    messages: list[Item] = []
    cache_targets: list[Item] = []
    for item, continues, is_cache_target in items:
        # A response's own fields, such as `usage`, are refused in a request.
        message = {"role": item["role"], "content": _remove_blank_text(item["content"])}
        if item["role"] == "system":
            message = _append_content(system, message)
        elif messages and _should_merge(messages[-1], message, continues):
            message = _append_content(messages[-1], message)
        else:
            messages.append(message)
        cache_targets += [message] * is_cache_target
    cache_breakpoints.add_breakpoints([system, *messages], cache_targets)
    system_field = {"system": system["content"]} if system["content"] else {}
    return to_json(system_field | {"messages": messages})


def _should_merge(earlier: Item, later: Item, continues: bool) -> bool:
    """Return whether `later` must join `earlier`, since a call's results must share one message."""
    return bool(
        _find_tool_result(earlier)
        and later["role"] == "user"
        and (continues or _find_tool_result(later))
    )


def _append_content(message: Item, addition: Item) -> Item:
    old, new = message["content"], addition["content"]
    message["content"] = parts.to_part_list(old) + parts.to_part_list(new) if old else new
    return message


def _remove_blank_text(content: Any) -> Any:
    """Return `content` without blank text, which the API rejects."""
    if isinstance(content, str):
        return content if content.strip() else parts.NO_TEXT
    blocks = [block for block in content if not parts.is_text(block) or block["text"].strip()]
    for block in blocks:
        if block["type"] == "tool_result" and parts.filter_objects(block.get("content")):
            block["content"] = _remove_blank_text(block["content"])
    return blocks or parts.NO_TEXT
