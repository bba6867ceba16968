"""Finding the longest path of stored messages that is a prefix of a client's history."""

from functools import cached_property
from typing import NamedTuple

from ..core import limits
from ..core.chat_request import History
from ..core.fingerprints import is_wrapped_in_template
from ..core.formats import chat, responses
from ..core.formats.canonical import canonicalize_client_copy, canonicalize_item
from ..core.formats.items import RESPONSES, ValidatedItem
from ..core.records import Conversation, Message
from ..core.values import to_json
from ..persistence import branches, messages
from ..persistence.sql import MAX_INTEGER, Transaction

_MAX_USER_MESSAGES_PER_TURN = 8


class Rewrite(NamedTuple):
    """A client's modification of a message that precedes a reply which is still in its history."""

    # None for an instruction that the client has inserted.
    stored: Message | None
    # None for a message that the client has removed.
    replacement: ValidatedItem | None


class Alignment(NamedTuple):
    # The seq of the last stored message of the common prefix, or 0.
    last_seq: int
    # The number of history messages in the common prefix.
    matched_count: int = 0
    # Whether the active branch ends anywhere other than at `last_seq`.
    diverged: bool = False
    pin_count: int = 0
    # The replies in the common prefix that this server generated, on the active branch only.
    generated_reply_count: int = 0
    rewrites: tuple[Rewrite, ...] = ()


def is_instruction(message: ValidatedItem | Message) -> bool:
    return message.role in chat.INSTRUCTION_ROLES


def align_history(
    tx: Transaction, conversation: Conversation, history: History, start: Message | None
) -> Alignment:
    """Follow the branch of `start`, and then any branch that continues `history` further."""
    seq, first_branch = (start.seq, start.branch) if start else (0, 0)
    has_pins = seq and conversation.pin_count
    pinned = messages.list_always_sent(tx, conversation.key) if has_pins else ()
    pin_count = sum(message.holds_pin for message in pinned if message.seq <= seq)
    aligner = _Aligner(tx, conversation, history)
    alignment, pending_branches = Alignment(seq, 0, bool(first_branch), pin_count), [first_branch]
    while pending_branches:
        branch, previous_count = pending_branches.pop(), alignment.matched_count
        alignment = aligner.follow_branch(alignment, branch)
        if alignment.matched_count == len(history.messages):
            break
        if branch == first_branch or alignment.matched_count > previous_count:
            forks = branches.list_forks_after(tx, conversation.key, [alignment.last_seq])
            pending_branches = [fork.number for fork in reversed(forks)]
    return alignment


class _Aligner:
    def __init__(self, tx: Transaction, conversation: Conversation, history: History) -> None:
        self._tx, self._conversation = tx, conversation
        self._history, self._allows_rewrites = history.messages, history.allows_rewrites

    def follow_branch(self, alignment: Alignment, branch: int) -> Alignment:
        """Extend `alignment` along one branch.

        A rewrite is tentative until a later assistant message matches. Without such a message the
        difference is an edit, which starts a branch.
        """
        last_seq, matched_count, diverged, pin_count, reply_count, _ = alignment
        rewrites, confirmed_count = list(alignment.rewrites), len(alignment.rewrites)
        index, pins_seen = matched_count, pin_count
        for message in branches.scan_messages(self._tx, self._conversation, branch, last_seq):
            diverged = diverged or not branch
            if (pins_seen := pins_seen + message.holds_pin) > limits.PINS:
                break
            while self._is_inserted_instruction(message, index):
                rewrites.append(Rewrite(None, self._history[index]))
                index += 1
            if next_index := self._find_match_end(message, index):
                index = next_index
                if len(rewrites) == confirmed_count or message.role == "assistant":
                    last_seq, matched_count, pin_count = message.seq, index, pins_seen
                    diverged, confirmed_count = bool(branch), len(rewrites)
                    reply_count += not branch and message.encoded_reply is not None
            elif self._allows_rewrites and (rewrite := self._detect_rewrite(message, index)):
                rewrites.append(rewrite)
                index += rewrite.replacement is not None
            elif not _is_reasoning(message):  # A reasoning item belongs to the item after it.
                break
        confirmed = tuple(rewrites[:confirmed_count])
        return Alignment(last_seq, matched_count, diverged, pin_count, reply_count, confirmed)

    def _is_inserted_instruction(self, stored: Message, index: int) -> bool:
        is_comparable = self._allows_rewrites and index < len(self._history)
        return is_comparable and is_instruction(self._history[index]) and not is_instruction(stored)

    def _find_match_end(self, stored: Message, start: int) -> int | None:
        """Return the index after the history message that equals `stored`, skipping reasoning."""
        for index in range(start, len(self._history)):
            if self._is_equal(stored, self._history[index]):
                return index + 1
            if not _is_reasoning(self._history[index]):
                break
        return None

    def _is_equal(self, stored: Message, sent: ValidatedItem) -> bool:
        if stored.body == to_json(sent.item):
            return True
        if self._allows_rewrites and stored.encoded_reply is not None:
            return canonicalize_client_copy(stored.chat_message) == canonicalize_client_copy(
                sent.chat_message
            )
        stored_form = canonicalize_item(stored.item, stored.format)
        return stored_form == canonicalize_item(sent.item, sent.format)

    def _detect_rewrite(self, stored: Message, index: int) -> Rewrite | None:
        if index == len(self._history):
            return None
        sent = self._history[index]
        has_same_role = (stored.role, stored.format) == (sent.role, sent.format)
        if has_same_role and self._is_replacement(stored, index):
            return Rewrite(stored, sent)
        # A client adds reminders and sources to one request, and omits them from the next.
        turn_start, user_message_count = self._latest_turn
        is_removable = is_instruction(stored) or (stored.from_user and user_message_count > 1)
        is_moved = is_instruction(stored) and stored.body in self._instruction_bodies
        is_removed = is_moved or (is_removable and stored.seq > turn_start)
        return Rewrite(stored, None) if is_removed else None

    def _is_replacement(self, stored: Message, index: int) -> bool:
        """Return whether the history message at `index` is a client's rewrite of `stored`."""
        sent = self._history[index].chat_message
        if stored.role == "tool":
            return stored.chat_message["tool_call_id"] == sent["tool_call_id"]
        if not stored.from_user:
            return is_instruction(stored)
        old_text, new_text = stored.content, chat.extract_text(sent)
        if old_text == new_text:  # The client has dropped an old image.
            return True
        # A client wraps only the latest request, and may wrap it anew at each step of a tool loop.
        following = self._history[index + 1 : index + 2]
        return stored.seq > self._latest_turn[0] and (
            any(message.chat_message.get("tool_calls") for message in following)
            or is_wrapped_in_template(old_text, new_text)
            or is_wrapped_in_template(new_text, old_text)
        )

    @cached_property
    def _instruction_bodies(self) -> set[str]:
        return {to_json(message.item) for message in self._history if is_instruction(message)}

    @cached_property
    def _latest_turn(self) -> tuple[int, int]:
        """The seq after which the latest user messages start, and the number of those messages."""
        key, count = self._conversation.key, 0
        message = messages.find_user_message_before(self._tx, key, MAX_INTEGER)
        while message and message.from_user and count < _MAX_USER_MESSAGES_PER_TURN:
            message = messages.find_last_dialogue_message(self._tx, key, message.seq)
            count += 1
        return message.seq if message else 0, count


def _is_reasoning(message: Message | ValidatedItem) -> bool:
    return message.format == RESPONSES and responses.is_reasoning(message.item)
