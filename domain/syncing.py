"""Syncing a conversation's active branch to the whole history that a client holds."""

from itertools import takewhile
from typing import NamedTuple

from ..adapters.models import Models
from ..core import limits
from ..core.chat_request import History
from ..core.drafts import ContentColumns, Draft, build_draft, derive_content
from ..core.errors import LimitExceeded, NotFound
from ..core.records import Actor, Conversation, Message
from ..core.search.chunks import build_index_entries
from ..persistence import branches, messages
from ..persistence.sql import Transaction
from . import access, branching, deleting, history, settings
from .alignment import Alignment, align_history, is_instruction


class SyncPlan(NamedTuple):
    """The changes that a sync makes, computed in a read transaction because comparison is slow."""

    # The snapshot that `history` was compared with.
    conversation: Conversation
    history: History
    alignment: Alignment
    new_drafts: list[Draft]
    # The new content of each rewritten message, by seq. None deletes the message.
    rewrites: dict[int, ContentColumns | None]
    changed_settings: settings.Settings


def check_new_message_count(count: int) -> None:
    if count > limits.APPENDED_MESSAGES:
        raise LimitExceeded(
            f"`messages` has at least {count:,} messages that are not stored yet. "
            f"The limit for one request is {limits.APPENDED_MESSAGES:,}."
        )


def plan_sync(tx: Transaction, conversation: Conversation, client_history: History) -> SyncPlan:
    start, system_prompt = _find_start(tx, conversation, client_history)
    alignment = align_history(tx, conversation, client_history, start)
    # Seqs only grow, so an instruction that was inserted earlier is stored with the new messages.
    new_messages = [sent for stored, sent in alignment.rewrites if sent and not stored]
    new_messages += client_history.messages[alignment.matched_count :]
    if client_history.allows_rewrites:
        check_new_message_count(len(new_messages))
    rewrites = {
        stored.seq: sent and derive_content(sent.item, sent.format)
        for stored, sent in alignment.rewrites
        if stored and (alignment.diverged or not stored.folded_by)
    }
    is_same_prompt = system_prompt in (None, conversation.system_prompt)
    changes = {} if is_same_prompt else settings.build_columns({"system_prompt": system_prompt})
    new_drafts = list(map(build_draft, new_messages))
    return SyncPlan(conversation, client_history, alignment, new_drafts, rewrites, changes)


def _find_start(
    tx: Transaction, conversation: Conversation, client_history: History
) -> tuple[Message | None, str | None]:
    """Return the stored message that the history follows, and the system prompt to set."""
    if client_history.after_seq:
        if (start := messages.get_message(tx, conversation.key, client_history.after_seq)) is None:
            raise NotFound("The message in `after` has been deleted. Send the whole history.")
        return start, None
    # System messages that were appended at the start stay, unless the history has different ones.
    if any(map(is_instruction, branches.list_message_headers(tx, conversation.key, 0, limit=1))):
        leading = list(takewhile(is_instruction, branches.scan_messages(tx, conversation, 0)))
        if client_history.system_prompt in (None, "\n\n".join(row.content for row in leading)):
            return leading[-1], None
    return None, client_history.system_prompt


def apply_sync(
    tx: Transaction, models: Models, actor: Actor, conversation: Conversation, sync: SyncPlan
) -> tuple[Conversation, list[Message]]:
    """Apply `sync`, which must be current. Return the conversation and the appended messages."""
    access.check_roles(actor, (draft.role for draft in sync.new_drafts))
    if sync.changed_settings:
        conversation = settings.update_settings(
            tx, models, actor, conversation, sync.changed_settings
        )
    if sync.alignment.diverged or conversation.reply_seq:
        conversation = branching.set_last_active_message(
            tx, actor, conversation, sync.alignment.last_seq
        )
    if sync.rewrites:
        conversation = _apply_rewrites(tx, actor, conversation, sync.rewrites)
    return history.append_drafts(tx, conversation, sync.new_drafts)


def _apply_rewrites(
    tx: Transaction,
    actor: Actor,
    conversation: Conversation,
    rewrites: dict[int, ContentColumns | None],
) -> Conversation:
    """Update rewritten messages in place. Folded messages are skipped, to match their summary."""
    for stored in messages.list_by_seqs(tx, conversation.key, list(rewrites)):
        access.check_roles(actor, [stored.role])
        if stored.folded_by:
            continue
        if (content := rewrites[stored.seq]) is None:
            conversation = deleting.delete_with_dependents(tx, conversation, [stored], force=True)
        else:
            updated = stored._replace(**content._asdict())
            entries = build_index_entries([updated])
            conversation = history.replace_text(tx, conversation, stored, updated, entries)
    return conversation
