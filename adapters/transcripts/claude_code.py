"""Reading a Claude Code session: a JSON Lines log in which some entries are Anthropic messages."""

from collections.abc import Iterator
from typing import Any

from ...core.formats.chat import ChatMessage
from . import messages
from .claude_code_queue import get_queued_prompt, recover_queued_prompts
from .fields import JsonObject, make_model_metadata, require_list, require_object, require_string
from .records import Record, check_readable
from .trees import trace_branch

_TITLE_FIELDS = ("customTitle", "aiTitle", "summary")
_NON_DIALOGUE_FLAGS = ("isMeta", "isApiErrorMessage")


def is_entry(value: Any) -> bool:
    is_typed = isinstance(value, dict) and "type" in value and "role" not in value
    return is_typed and ("parentUuid" in value or "sessionId" in value)


def is_log(records: list[Record]) -> bool:
    return any(is_entry(record.value) and "message" in record.value for record in records)


def split_sessions(records: list[Record]) -> Iterator[list[Record]]:
    """Split concatenated logs at each root entry. A resumed session has a new id but no root."""
    start = 0
    session = None
    for index, record in enumerate(records):
        if is_entry(entry := record.value) and "parentUuid" in entry:
            is_root = _is_root(entry) and not entry.get("isSidechain")
            if is_root and session and entry.get("sessionId") != session:
                yield records[start:index]
                start = index
            session = entry.get("sessionId")
    yield records[start:]


def get_session_fields(records: list[Record]) -> JsonObject:
    """Return the `id` and `title` of the session in `records`."""
    entries = [record.value for record in records if isinstance(record.value, dict)]

    def find_last_value(*names: str) -> Any:
        values = (entry.get(name) for name in names for entry in reversed(entries))
        return next(filter(None, values), None)

    return {"id": find_last_value("sessionId"), "title": find_last_value(*_TITLE_FIELDS)}


def read_messages(records: list[Record]) -> list[ChatMessage]:
    check_readable(records)
    numbered = enumerate(
        recover_queued_prompts([require_object(record.value) for record in records])
    )
    entries = {
        require_string(entry.get("uuid")) or f"#{number}": entry for number, entry in numbered
    }
    raw_messages: list[JsonObject] = []
    replies: dict[str, JsonObject] = {}
    for entry in _defer_queued_prompts(_select_active_branch(entries)):
        message = _get_message(entry)
        # Claude Code's own summary only repeats the messages before it.
        if not message or (raw_messages and entry.get("isCompactSummary")):
            continue
        content = message.get("content")
        if (reply := replies.get(_get_reply_id(entry))) and isinstance(content, list):
            reply["content"] += content
            continue
        time = entry.get("timestamp")
        raw_messages.append({"role": message.get("role"), "content": content, "timestamp": time})
        raw_messages[-1] |= make_model_metadata(message.get("model"))
        if _get_reply_id(entry) and isinstance(content, list):
            replies[_get_reply_id(entry)] = raw_messages[-1]
    return messages.read_messages({"messages": raw_messages})


def _select_active_branch(entries: dict[str, JsonObject]) -> list[JsonObject]:
    """Return the ancestors of the last message. Subagent entries count only in their own log."""
    main = {key: entry for key, entry in entries.items() if not entry.get("isSidechain")}
    main = main if any(map(_get_message, main.values())) else entries
    parents: dict[str, str] = {}
    previous = ""
    for key, entry in main.items():
        parent = require_string(_get_parent_id(entry))
        # If the parent is missing or is logged later, link to the previous entry to keep the
        # history.
        parents[key] = parent if parent in parents or _is_root(entry) else previous
        previous = key
    active_keys = set(
        trace_branch(parents, next((key for key in reversed(main) if _get_message(main[key])), ""))
    )
    # Each block of a reply is a separate entry, and parallel calls are siblings in the tree.
    replies = {_get_reply_id(main[key]) for key in active_keys} - {""}
    active_keys |= {key for key, entry in main.items() if _get_reply_id(entry) in replies}
    calls = {id for key in active_keys for id in _list_block_ids(main[key], "tool_use", "id")}
    calls -= {
        id for key in active_keys for id in _list_block_ids(main[key], "tool_result", "tool_use_id")
    }
    active_keys |= {
        key
        for key, entry in main.items()
        if not calls.isdisjoint(_list_block_ids(entry, "tool_result", "tool_use_id"))
    }
    active_keys |= _find_unlinked_prompts(main, parents, active_keys)
    return [entry for key, entry in main.items() if key in active_keys]


def _find_unlinked_prompts(
    entries: dict[str, JsonObject], parents: dict[str, str], active_keys: set[str]
) -> set[str]:
    """Return the keys of queued prompts that follow an active message but are no reply's parent.

    A queued prompt that has a reply outside `active_keys` was rewound, and is not returned.
    """
    answered_keys: set[str] = set()
    for key, entry in reversed(entries.items()):
        if key in answered_keys or (_get_message(entry) and not get_queued_prompt(entry)):
            answered_keys.add(parents[key])
    reachable_keys = {"", *active_keys}
    for key, entry in entries.items():
        is_attachable = not _get_message(entry) or get_queued_prompt(entry)
        if is_attachable and key not in answered_keys and parents[key] in reachable_keys:
            reachable_keys.add(key)
    return {key for key in reachable_keys - {""} if get_queued_prompt(entries[key])}


def _defer_queued_prompts(entries: list[JsonObject]) -> Iterator[JsonObject]:
    """Move each prompt that was queued during tool calls to after the results of those calls."""
    deferred: list[JsonObject] = []
    reply_id = ""
    for entry in entries:
        if get_queued_prompt(entry):
            deferred.append(entry)
            continue
        continues_reply = reply_id and _get_reply_id(entry) == reply_id
        if _get_message(entry) and not (
            continues_reply or _list_block_ids(entry, "tool_result", "tool_use_id")
        ):
            yield from deferred
            deferred, reply_id = [], _get_reply_id(entry)
        yield entry
    yield from deferred


def _is_root(entry: JsonObject) -> bool:
    return "parentUuid" in entry and not _get_parent_id(entry)


def _get_parent_id(entry: JsonObject) -> Any:
    """Return the parent id of `entry`. After a compaction, it is in `logicalParentUuid`."""
    return entry.get("parentUuid") or entry.get("logicalParentUuid")


def _get_message(entry: JsonObject) -> JsonObject:
    if any(map(entry.get, _NON_DIALOGUE_FLAGS)):
        return {}
    if isinstance(entry.get("message"), dict) or entry.get("type") in ("user", "assistant"):
        return {"role": entry.get("type"), **require_object(entry.get("message"))}
    prompt = get_queued_prompt(entry)
    return {"role": "user", "content": prompt} if prompt else {}


def _get_reply_id(entry: JsonObject) -> str:
    message = _get_message(entry)
    return require_string(message.get("id")) if message.get("role") == "assistant" else ""


def _list_block_ids(entry: JsonObject, block_type: str, id_field: str) -> list[str]:
    content = _get_message(entry).get("content")
    blocks = () if isinstance(content, str) else require_list(content)
    matching = (
        block for block in blocks if isinstance(block, dict) and block.get("type") == block_type
    )
    return [require_string(block.get(id_field)) for block in matching]
