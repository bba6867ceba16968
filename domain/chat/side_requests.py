"""Distinguishing a chat's turns from side requests, such as for a title or a summary."""

from itertools import islice

from ...core.chat_request import RequestTraits
from ...core.fingerprints import are_system_prompts_similar, contains_words
from ...core.formats import chat
from ...core.formats.canonical import extract_trimmed_text
from ...core.records import Conversation, RequestFingerprint
from ...persistence import branches, messages
from ...persistence.sql import MAX_INTEGER, Transaction
from .. import syncing

# Clients truncate the messages that they quote in a title request.
_QUOTED_CHARACTERS = 100


def is_side_request(
    tx: Transaction,
    sync: syncing.SyncPlan,
    traits: RequestTraits,
    last_request: RequestFingerprint | None,
) -> bool:
    """Classify a request by comparing it with the last request that its conversation stored."""
    if last_request is None or last_request.traits.is_strict_subset_of(traits):
        return False
    conversation, history, alignment = sync.conversation, sync.history, sync.alignment
    has_fewer_traits = traits.is_strict_subset_of(last_request.traits)
    roles = [message.role for message in history.messages]
    if alignment.diverged and not alignment.matched_count and "assistant" not in roles:
        text = "\n".join(chat.extract_text(message.chat_message) for message in history.messages)
        if has_fewer_traits or _quotes_last_turn(tx, conversation, text):
            return True
        if _is_quoted_by_first_request(tx, conversation, last_request.message_count, text):
            return False
    previous_prompt = conversation.system_prompt if last_request.has_system_prompt else None
    if are_system_prompts_similar(previous_prompt, history.system_prompt):
        return False
    # A dissimilar system prompt is either the user's change or a side request's own prompt.
    has_new_answer = "assistant" in roles[alignment.matched_count :]
    if has_fewer_traits:
        return alignment.diverged or not has_new_answer
    return not (has_new_answer or (sync.new_drafts and not alignment.diverged))


def _quotes_last_turn(tx: Transaction, conversation: Conversation, text: str) -> bool:
    question = messages.find_user_message_before(tx, conversation.key, MAX_INTEGER)
    answer = messages.find_last_dialogue_message(tx, conversation.key)
    if not (question and answer and answer.role == "assistant"):
        return False
    quotations = (extract_trimmed_text(message.chat_message) for message in (question, answer))
    return all(contains_words(text, quotation[:_QUOTED_CHARACTERS]) for quotation in quotations)


def _is_quoted_by_first_request(
    tx: Transaction, conversation: Conversation, request_length: int, text: str
) -> bool:
    """Return whether the only stored request is unanswered and quotes `text`.

    A client can request a title for `text` before it sends the chat's first turn.
    """
    stored_texts = []
    for message in islice(branches.scan_messages(tx, conversation, 0), request_length):
        if message.role == "assistant":
            return False
        stored_texts.append(message.content)
    return contains_words("\n".join(stored_texts), text[:_QUOTED_CHARACTERS])
