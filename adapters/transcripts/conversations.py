"""Detecting the format of each JSON value in a file, and converting the values to transcripts."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple

from ...core.errors import ErrorCode, Failure, InvalidInput
from ...core.formats.chat import ChatMessage
from ...core.transcript import ARCHIVE_FORMAT, Identity, RawArchive, Transcript
from ...core.values import sanitize_json
from . import chatgpt, claude, claude_code, deepseek, messages, open_webui
from .fields import JsonObject, require_object
from .records import Record
from .times import pop_time

ReadResult = Transcript | RawArchive | Failure


class _ExportFormat(NamedTuple):
    # The prefix of `Transcript.origin`.
    product: str
    matches: Callable[[JsonObject], bool]
    read_messages: Callable[[JsonObject], list[ChatMessage]]


_FORMATS = (
    _ExportFormat("deepseek", deepseek.is_export, deepseek.read_messages),
    _ExportFormat("chatgpt", lambda value: "mapping" in value, chatgpt.read_messages),
    _ExportFormat("claude", lambda value: "chat_messages" in value, claude.read_messages),
    _ExportFormat("open-webui", open_webui.is_export, open_webui.read_messages),
    _ExportFormat("messages", lambda value: "messages" in value, messages.read_messages),
)
_MAX_CONSECUTIVE_ERRORS = 1000
_QUOTED_TITLE_LENGTH = 80
_SUPPORTED_FORMATS = (
    "an export of ChatGPT, Claude, DeepSeek or Open WebUI, a Claude Code session, "
    "or chat messages with a `role` and `content`"
)


class NoConversations(InvalidInput):
    """Raised when a file is valid JSON but contains no conversations."""


def read_conversations(records: Iterator[Record], title: str) -> Iterator[ReadResult]:
    # Failures are reported only after a conversation confirms that the file is an export.
    unreadable: list[Record] = []
    position = 0
    try:
        for group in _group_records(_limit_consecutive_errors(records)):
            if isinstance(group, Record) and not _is_conversation(group.value):
                unreadable.append(group)
                continue
            yield from map(_make_failure, unreadable)
            position += len(unreadable) + 1
            unreadable.clear()
            yield _read_conversation(group, position, title)
    except InvalidInput as error:
        if not position:
            raise
        yield from map(_make_failure, unreadable)
        yield InvalidInput(f"Reading stopped after conversation {position}. {error}").failure
        return
    if position:
        yield from map(_make_failure, unreadable)
    elif unreadable and unreadable[0].error:
        raise InvalidInput(
            f"{unreadable[0].error} Import {_SUPPORTED_FORMATS}, as JSON or JSON Lines."
        )
    else:
        raise NoConversations(f"The file contains no conversations. Import {_SUPPORTED_FORMATS}.")


def _limit_consecutive_errors(records: Iterator[Record]) -> Iterator[Record]:
    error_count = 0
    for record in records:
        yield record
        if not (_is_message(record.value) or claude_code.is_entry(record.value)):
            error_count = 0 if _is_conversation(record.value) else error_count + 1
        if error_count == _MAX_CONSECUTIVE_ERRORS:
            yield Record(
                record.line,
                record.array,
                error=(
                    f"Reading stopped after too many errors: {_MAX_CONSECUTIVE_ERRORS:,} "
                    "consecutive values are unreadable."
                ),
            )
            return


def _group_records(records: Iterator[Record]) -> Iterator[Record | list[Record]]:
    """Return `records`, with each sequence of adjacent messages grouped in a list.

    An unreadable record among messages is included in their list, because it may be a message.
    """
    groups = groupby(records, lambda record: (record.array, _is_conversation(record.value)))
    return chain.from_iterable(
        group if is_conversation else _group_messages(group)
        for (_, is_conversation), group in groups
    )


def _group_messages(group: Iterator[Record]) -> Iterable[Record | list[Record]]:
    group_records = list(group)
    if claude_code.is_log(group_records):
        return claude_code.split_sessions(group_records)
    return (
        [group_records]
        if any(_is_message(record.value) for record in group_records)
        else group_records
    )


def _is_message(value: Any) -> bool:
    """Return whether `value` is a message, even if it is invalid because it lacks `role`."""
    if not isinstance(value, dict):
        return False
    value_fields = require_object(value)
    return "role" in value_fields or (
        "content" in value_fields and not _detect_format(value_fields)
    )


def _is_conversation(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_message, value))
    if not isinstance(value, dict) or "role" in (value_fields := require_object(value)):
        return False
    return _is_archive(value) or bool(_detect_format(value_fields))


def _detect_format(conversation: JsonObject) -> _ExportFormat | None:
    return next(
        (export_format for export_format in _FORMATS if export_format.matches(conversation)), None
    )


def _is_archive(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") == ARCHIVE_FORMAT


def _make_failure(record: Record) -> Failure:
    cause = record.error or "The value is neither a conversation nor a message with a `role`."
    return Failure(ErrorCode.INVALID_INPUT, f"Line {record.line}: {cause}")


def _read_conversation(group: Record | list[Record], position: int, title: str) -> ReadResult:
    if isinstance(group, list):
        line, value = group[0].line, [record.value for record in group]
        characters = sum(record.characters for record in group)
    else:
        line, value, characters = group.line, group.value, group.characters
    if _is_archive(value):
        return RawArchive(value, characters)  # pyright: ignore[reportArgumentType]
    if isinstance(group, list) and claude_code.is_log(group):
        conversation = claude_code.get_session_fields(group)
        product, read_messages = "claude-code", partial(claude_code.read_messages, group)
    elif isinstance(group, list):
        conversation, product, read_messages = {}, "", partial(messages.read_records, group)
    else:
        conversation = {"messages": value} if isinstance(value, list) else require_object(value)
        export_format = _detect_format(conversation) or _FORMATS[-1]
        product, read_messages = (
            export_format.product,
            partial(export_format.read_messages, conversation),
        )
    raw_title = (
        conversation.get("title") or conversation.get("name") or open_webui.get_title(conversation)
    )
    title = sanitize_json(
        (str(raw_title).strip() if isinstance(raw_title, str | int) else "") or title
    )
    try:
        if not (chat_messages := read_messages()):
            raise InvalidInput("The conversation has no messages; at least 1 is required.")
        origin, identity = _get_origin(product, conversation)
        return Transcript(
            title, chat_messages, origin, pop_time(conversation), characters, identity
        )
    except InvalidInput as error:
        name = f'Conversation {position}, "{title[:_QUOTED_TITLE_LENGTH]}" (line {line})'
        return Failure(error.code, f"{name}: {error}")


def _get_origin(product: str, conversation: JsonObject) -> tuple[str | None, Identity]:
    identifier = (
        conversation.get("conversation_id") or conversation.get("id") or conversation.get("uuid")
    )
    if identifier:
        is_shared = product in ("claude-code", "messages")
        return sanitize_json(
            f"{product}:{identifier}"
        ), Identity.SHARED_ID if is_shared else Identity.UNIQUE_ID
    # The file name is not used, because it changes when the file is downloaded again.
    identifier = conversation.get("title") or conversation.get("name")
    return sanitize_json(f"{product}:{identifier}") if identifier else None, Identity.NO_ID
