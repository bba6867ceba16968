"""An LRU cache of each conversation's last window, so that a turn reads only new messages.

A stale window is never used: a conversation's `revision` counts every change to its
messages other than an append, and is read in the same transaction.
"""

import threading
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache

from ..core.prompt.entries import ShortMessage
from ..core.records import Conversation
from . import messages
from .sql import Transaction

_MAX_CACHE_BYTES = 64 * 2**20
# The size of a row and its `shared_unit`, excluding the body.
_ROW_OVERHEAD_BYTES = 1200
_MAX_NEW_ROWS = 24


class CachedWindow(NamedTuple):
    revision: int
    active_count: int
    # The latest active messages, oldest first.
    rows: list[ShortMessage]
    always_sent: list[ShortMessage]
    # The last user message before `rows`, if they start in the middle of a turn.
    task: ShortMessage | None
    byte_count: int


_windows: LRUCache[int, CachedWindow] = LRUCache(_MAX_CACHE_BYTES, lambda window: window.byte_count)
_lock = threading.Lock()


def _get_valid_window(conversation: Conversation) -> CachedWindow | None:
    with _lock:
        window = _windows.get(conversation.key)
    if window is None or window.revision != conversation.revision:
        return None
    return window if 0 <= conversation.active_count - window.active_count <= _MAX_NEW_ROWS else None


def count_cached_rows(conversation: Conversation) -> int:
    return len(window.rows) if (window := _get_valid_window(conversation)) else 0


def load_window(tx: Transaction, conversation: Conversation) -> CachedWindow:
    """Return the cached window, extended with any newer rows. On a cache miss, `rows` is empty."""
    revision, active_count = conversation.revision, conversation.active_count
    if window := _get_valid_window(conversation):
        # One cached row is read again, to detect a database that was restored or has failed over.
        row_count = active_count - window.active_count + 1
        overlap, *new_rows = messages.list_latest_active(tx, conversation.key, row_count)[::-1]
        if overlap == window.rows[-1]:
            new_always_sent = [row for row in new_rows if row.always_sent]
            return CachedWindow(
                revision,
                active_count,
                window.rows + new_rows,
                window.always_sent + new_always_sent,
                window.task,
                window.byte_count + _count_bytes(new_rows + new_always_sent),
            )
    always_sent = messages.list_always_sent(tx, conversation.key)
    return CachedWindow(revision, active_count, [], always_sent, None, _count_bytes(always_sent))


def cache_rows(
    tx: Transaction, conversation_key: int, window: CachedWindow, rows: list[ShortMessage]
) -> CachedWindow:
    """Cache and return `window` with `rows`, which must end with the latest active message."""
    if growth := len(rows) - len(window.rows):
        added, removed = (rows[:growth], []) if growth > 0 else ([], window.rows[:-growth])
        task = None if rows[0].starts_turn else _find_task(tx, rows[0], removed, window.task)
        byte_count = (
            window.byte_count + _count_bytes([*added, task]) - _count_bytes([*removed, window.task])
        )
        window = CachedWindow(
            window.revision, window.active_count, rows, window.always_sent, task, byte_count
        )
    if window.byte_count <= _MAX_CACHE_BYTES // 8:
        tx.on_commit(partial(_store_window, conversation_key, window))
    return window


def _find_task(
    tx: Transaction, first: ShortMessage, removed: list[ShortMessage], old_task: ShortMessage | None
) -> ShortMessage | None:
    """Return the last user message before `first`. `old_task` is the last one before `removed`."""
    # A gap in the numbers or a summary may hide a folded user message, which requires the query.
    if removed and first.number - removed[0].number == len(removed):
        task = next((row for row in removed[::-1] if row.starts_turn or row.summary_of), old_task)
        if task and not task.summary_of:
            return task
    return messages.find_user_message_before(tx, first.conversation_key, first.seq)


def _count_bytes(rows: Iterable[ShortMessage | None]) -> int:
    return sum([len(row.body) + _ROW_OVERHEAD_BYTES for row in rows if row])


def _store_window(conversation_key: int, window: CachedWindow) -> None:
    with _lock:
        _windows[conversation_key] = window
