"""Choosing the conversation that a chat request belongs to.

The chosen conversation is synced to the request's history, so a wrong choice does not show the
model another user's messages. A wrong choice could still expose that user's blocks or modify that
user's conversation, so an ambiguous history without a chat id starts a new conversation.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.chat_request import ChatRequest
from ...core.fingerprints import HistoryFingerprints
from ...core.formats import chat
from ...core.formats.canonical import extract_trimmed_text
from ...core.records import Conversation, RequestFingerprint
from ...persistence import conversations, messages, request_fingerprints
from ...persistence.sql import Transaction
from .. import syncing
from .side_requests import is_side_request

_MAX_CANDIDATES = 8
# Two users can receive the same greeting, but not this many characters after different histories.
_MIN_DISTINCTIVE_ANSWER_LENGTH = 100
_MIN_SHARED_REPLIES_FOR_EDIT = 2


class Match(NamedTuple):
    sync: syncing.SyncPlan
    # The last request that the conversation stored, if any.
    last_request: RequestFingerprint | None = None
    is_side_request: bool = False

    @property
    def conversation(self) -> Conversation:
        return self.sync.conversation

    @property
    def is_stateless(self) -> bool:
        """Whether the request is answered without being stored.

        If the request was a turn, the history of the next request will contain that turn.
        """
        return self.is_side_request or self.conversation.reply_seq is not None


def match_conversation(tx: Transaction, request: ChatRequest, template: Conversation) -> Match:
    """Return the stored conversation of `request`, or else `template`, whose key is 0."""
    match = None
    if not request.chat_id:
        match = _match_by_history(tx, request, template)
    elif conversation := conversations.find_by_external_id(tx, template):
        last_request = request_fingerprints.get_last_request(tx, conversation.key)
        match = _compare_history(tx, request, conversation, last_request)
    return match or _compare_history(tx, request, template, None)


def _compare_history(
    tx: Transaction,
    request: ChatRequest,
    conversation: Conversation,
    last_request: RequestFingerprint | None,
) -> Match:
    history = request.history
    if last_request and last_request.has_system_prompt and history.system_prompt is None:
        # A system prompt that a request set is removed. One that the API set stays.
        history = history._replace(system_prompt="")
    sync = syncing.plan_sync(tx, conversation, history)
    is_side = request.is_task or is_side_request(tx, sync, request.traits, last_request)
    return Match(sync, last_request, is_side)


def _match_by_history(
    tx: Transaction, request: ChatRequest, template: Conversation
) -> Match | None:
    """Find the conversation that stored the history's latest known answer or request."""
    history = request.parameters.client_messages
    fingerprints = HistoryFingerprints(template.group_name, template.owner, history)
    rows, known_length, is_known_answer = _find_candidates(tx, fingerprints)
    candidates = [
        _compare_history(tx, request, conversation, last_request)
        for last_request, conversation in dict.fromkeys(rows)
    ]
    if _is_first_request(history):
        # Another user may have sent the same, so only one that got no answer can be reused.
        return _select_equivalent_match(
            [match for match in candidates if not match.is_side_request]
        )
    duplicates = [each for each in candidates if each.sync.alignment.matched_count >= known_length]
    duplicates = [match for match in duplicates if not match.sync.alignment.rewrites] or duplicates
    if len(duplicates) > 1 or len(candidates) >= _MAX_CANDIDATES:
        return _select_equivalent_match(duplicates)
    if len(candidates := duplicates or candidates) != 1:
        return None
    if is_known_answer and _has_distinctive_answer(history[:known_length]):
        return candidates[0]
    return candidates[0] if _is_same_chat(tx, candidates[0], known_length) else None


def _find_candidates(
    tx: Transaction, fingerprints: HistoryFingerprints
) -> tuple[list[tuple[RequestFingerprint, Conversation]], int, bool]:
    """Look up the longest prefix of the history that ends with a stored answer or request.

    Returns the conversations, the prefix's length, and whether this server generated its answer.
    """
    find_by_answer = request_fingerprints.find_by_answer
    find_by_request = request_fingerprints.find_by_request
    history_length = len(fingerprints.messages)
    retried = find_by_request(tx, fingerprints.hash_prefix(history_length), _MAX_CANDIDATES)
    for length in fingerprints.list_answer_ends():
        answered = find_by_answer(tx, fingerprints.hash_prefix(length), _MAX_CANDIDATES)
        if answered or retried:
            return retried + answered, length, bool(answered)
        if stopped := find_by_request(tx, fingerprints.hash_prefix(length - 1), _MAX_CANDIDATES):
            return stopped, length, False
        if rewritten := find_by_answer(tx, fingerprints.hash_answers(length), _MAX_CANDIDATES):
            return rewritten, length, True
    return retried, history_length, False


def _select_equivalent_match(duplicates: list[Match]) -> Match | None:
    """Choose among `duplicates` a conversation that has no state beyond the request's history."""
    usable = [
        match
        for match in duplicates
        if not (match.sync.alignment.diverged or match.sync.alignment.rewrites)
        and not (match.conversation.block_count or match.conversation.pin_count)
        and match.conversation.reply_seq is None
    ]
    usable.sort(key=lambda match: (match.is_side_request, bool(match.sync.changed_settings)))
    return usable[0] if usable else None


def _is_same_chat(tx: Transaction, match: Match, known_length: int) -> bool:
    """Return whether the history extends, edits or retries the chat of the only candidate."""
    alignment = match.sync.alignment
    if alignment.generated_reply_count >= _MIN_SHARED_REPLIES_FOR_EDIT:
        return True
    # A scripted opening differs between users only in its tool results or its system prompt.
    if not alignment.generated_reply_count and (alignment.rewrites or match.sync.changed_settings):
        return False
    is_extension = alignment.matched_count >= known_length and not alignment.diverged
    return is_extension or _resends_last_request(tx, match)


def _resends_last_request(tx: Transaction, match: Match) -> bool:
    """Return whether the history contains the last request without its complete answer."""
    last_request, matched_count = match.last_request, match.sync.alignment.matched_count
    if last_request is None or matched_count != last_request.message_count:
        return False
    remainder = match.sync.history.messages[matched_count : matched_count + 1]
    if not remainder or remainder[0].role != "assistant":
        return True
    reply = messages.get_message(tx, match.conversation.key, last_request.reply_seq)
    return reply is not None and extract_trimmed_text(reply.chat_message).startswith(
        extract_trimmed_text(remainder[0].chat_message)
    )


def _is_first_request(history: Sequence[chat.ChatMessage]) -> bool:
    """Return whether no user message has been answered. A greeting may precede the request."""
    roles = [message["role"] for message in history]
    return "user" not in roles or "assistant" not in roles[roles.index("user") :]


def _has_distinctive_answer(history: Sequence[chat.ChatMessage]) -> bool:
    """Return whether the last answer identifies a chat. A first answer may be a cached response."""
    is_long = len(extract_trimmed_text(history[-1])) >= _MIN_DISTINCTIVE_ANSWER_LENGTH
    return is_long and not _is_first_request(history[:-1])
