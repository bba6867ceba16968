"""Synchronizing a framework's own message history with a conversation on the server."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any, NamedTuple

from ..errors import NotFound
from ..plans import Plan
from ..records import Json, Settings
from ..remote import validate_setting_names
from .budget import STATE_SELECTION, ModelCall, PromptBudget
from .conversion import HistoryEntry, MessageConverter, to_native_messages
from .search_tool import search_history

_SYNC_PREFIX = """mutation (
  $id: ID!, $messages: [ChatMessage!]!, $after: ID, $format: MessageFormat! = CHAT) {
  syncMessages(conversationId: $id, messages: $messages, after: $after, format: $format)"""
_SYNC_MUTATION = f"{_SYNC_PREFIX} {{ messages {{ id }} }} }}"
_SYNC_WITH_STATE_MUTATION = (
    f"{_SYNC_PREFIX} {{ messages {{ id }} conversation {STATE_SELECTION} }} }}"
)
_MAX_CACHED_THREADS = 256


class _SyncedHistory(NamedTuple):
    """A history as of its last sync, which lets the next sync send only the new entries."""

    messages: list[Any]
    entries: list[HistoryEntry]
    # The latest stored message whose id is known, and the number of entries up to that message.
    anchor_id: str | None
    anchored_count: int


class ThreadSynchronizer:
    """Syncs one framework thread's history, and reads the prompt that replaces that history."""

    def __init__(self, budget: PromptBudget, converter: MessageConverter) -> None:
        self._budget, self._converter = budget, converter
        self.conversation = budget.conversation
        self._synced: _SyncedHistory | None = None
        # Maps a history's first native id to the id of the stored message that precedes it.
        # Overlapping runs have different histories, so there can be several.
        self._base_ids: dict[str | None, str | None] = {}

    def clear_cache(self) -> None:
        """Discard all cached message ids, so that the next sync compares the whole history."""
        self._synced, self._base_ids = None, {}

    def store_history(self, messages: Sequence[Any]) -> Plan[None]:
        yield from self._sync_history(list(messages), is_replay=False, call=None)

    def build_prompt(
        self, messages: Sequence[Any], call: ModelCall, is_replay: bool
    ) -> Plan[list[Any]]:
        """Store `messages`, and return the native messages to send to the model instead."""
        entries, state = yield from self._sync_history(list(messages), is_replay, call)
        request = yield from self._budget.read_prompt(state)
        return to_native_messages(request["messages"], entries, self._converter)

    def _sync_history(
        self, messages: list[Any], is_replay: bool, call: ModelCall | None
    ) -> Plan[tuple[list[HistoryEntry], Json | None]]:
        """Sync `messages`. Return their entries and, for a `call`, the conversation's state."""
        synced = self._synced
        if synced and messages[: len(synced.messages)] == synced.messages:
            entries = synced.entries + self._to_entries(messages[len(synced.messages) :])
        else:
            entries = self._to_entries(messages)
            first_id = _get_first_native_id(entries)
            if first_id not in self._base_ids:
                self._base_ids[first_id] = yield from self._find_base_id(entries, is_replay)
            synced = _SyncedHistory([], [], self._base_ids[first_id], 0)
        if call:
            instructions = [entry.chat_message for entry in entries if entry.is_instruction]
            overhead = [*call.overhead, *instructions]
            yield from self._budget.reserve_tokens(call._replace(overhead=overhead))
        new_messages = [
            entry.chat_message | {"metadata": {"key": entry.native_id}}
            for entry in entries[synced.anchored_count :]
            if not entry.is_instruction
        ]
        document = _SYNC_WITH_STATE_MUTATION if call else _SYNC_MUTATION
        result = yield from self.conversation.execute_operation(
            document, create=True, messages=new_messages, after=synced.anchor_id
        )
        if stored_messages := result["messages"]:
            anchor_id = stored_messages[-1]["id"]
            synced = synced._replace(anchor_id=anchor_id, anchored_count=len(entries))
        self._synced = synced._replace(messages=messages, entries=entries)
        return entries, result.get("conversation")

    def _to_entries(self, messages: Sequence[Any]) -> list[HistoryEntry]:
        return [entry for message in messages for entry in self._converter.to_entries(message)]

    def _find_base_id(self, entries: list[HistoryEntry], is_replay: bool) -> Plan[str | None]:
        """Return the id of the stored message that precedes `entries`, or None for the start.

        A framework can trim its history, or hold only the latest run. If the first entry is not
        stored, new input continues the conversation, and any other history replaces it.
        """
        has_reply = any(entry.chat_message["role"] == "assistant" for entry in entries)
        is_new_input = not (is_replay or has_reply)
        # New input is already stored only if its run failed before the first reply.
        limit = len(entries) + 1 if is_new_input else None
        stored_messages = yield from self.conversation.read_messages("{ id metadata }", limit)
        first_metadata, previous_id = {"key": _get_first_native_id(entries)}, None
        for message in stored_messages:
            if message["metadata"] == first_metadata:
                return previous_id
            previous_id = message["id"]
        return previous_id if is_new_input else None


def _get_first_native_id(entries: list[HistoryEntry]) -> str | None:
    return next((entry.native_id for entry in entries if not entry.is_instruction), None)


class ThreadStore:
    """An adapter's operations by thread id, backed by an LRU cache of synchronizers.

    After an eviction, the thread's next sync compares its whole history once.
    """

    def __init__(self, owner: str | None, settings: Settings, converter: MessageConverter) -> None:
        validate_setting_names(settings)
        self._owner, self._settings, self._converter = owner, settings, converter
        self._threads: OrderedDict[str, ThreadSynchronizer] = OrderedDict()
        self._lock = Lock()

    def _get_thread(self, thread_id: str) -> ThreadSynchronizer:
        with self._lock:
            if thread_id not in self._threads:
                budget = PromptBudget(thread_id, self._owner, self._settings, "CHAT")
                self._threads[thread_id] = ThreadSynchronizer(budget, self._converter)
            self._threads.move_to_end(thread_id)
            if len(self._threads) > _MAX_CACHED_THREADS:
                self._threads.popitem(last=False)
            return self._threads[thread_id]

    def _retry_if_stale[Result](
        self, thread_id: str, create_plan: Callable[[ThreadSynchronizer], Plan[Result]]
    ) -> Plan[Result]:
        """Run a plan, and retry it once if it used the cached id of a deleted message."""
        thread = self._get_thread(thread_id)
        try:
            return (yield from create_plan(thread))
        except NotFound:
            thread.clear_cache()
            return (yield from create_plan(thread))

    def build_prompt(
        self, thread_id: str, messages: Sequence[Any], call: ModelCall, *, is_replay: bool = False
    ) -> Plan[list[Any]]:
        """Store `messages` and return the prompt. Set `is_replay` for a run from a past state."""
        return self._retry_if_stale(
            thread_id, lambda thread: thread.build_prompt(messages, call, is_replay)
        )

    def store_history(self, thread_id: str, messages: Sequence[Any]) -> Plan[None]:
        return self._retry_if_stale(thread_id, lambda thread: thread.store_history(messages))

    def search_history(self, thread_id: str, query: str, message_id: str, offset: int) -> Plan[str]:
        return search_history(self._get_thread(thread_id).conversation, query, message_id, offset)
