"""Deleting messages, including the sources of applied summaries."""

from collections.abc import Sequence

from ..core.errors import Conflict
from ..core.records import Block, Conversation, InputKind, Message
from ..persistence import blocks, compaction_inputs, compactions, conversations, messages
from ..persistence.sql import Transaction
from . import history
from .compaction import folding


def delete_with_dependents(
    tx: Transaction, conversation: Conversation, targets: Sequence[Message], *, force: bool
) -> Conversation:
    conversation_key, seqs = conversation.key, [message.seq for message in targets]
    folding_compactions = {message.folded_by for message in targets if message.folded_by}
    # A model's summary may contain text from a pin.
    dependents = folding_compactions.union(
        compaction_inputs.list_applied_dependents(tx, conversation_key, InputKind.PIN, seqs)
    )
    if dependents and not force:
        cause = "is folded into" if folding_compactions else "was an input, as a pin, of"
        raise Conflict(
            f"Message {targets[0].id} {cause} an applied summary, and `force` is false. Undo the "
            "compaction first, or pass `force: true`."
        )
    if dependents:
        for number in sorted(dependents):
            conversation = _undo_chain(tx, conversation, number)
        # The caller did not request these undos, so they do not pause auto-compaction.
        conversation = conversations.update_conversation(
            tx, conversation, auto_compaction_paused=False
        )
    return history.delete_messages(tx, conversation, [row._replace(folded_by=0) for row in targets])


def _undo_chain(tx: Transaction, conversation: Conversation, number: int) -> Conversation:
    """Undo compaction `number` and the compactions that folded its summary, newest first."""
    conversation_key, chain = conversation.key, []
    while (
        compaction := compactions.get_compaction(tx, conversation_key, number)
    ) and compaction.state.result:
        get_summary = blocks.get_block if compaction.is_block_compaction else messages.get_message
        summary = get_summary(tx, conversation_key, compaction.state.result)
        assert summary
        if isinstance(summary, Block) and summary.edited:
            # Undoing keeps a summary block that is marked as edited.
            blocks.update_block(tx, summary, edited=False)
        chain.append(compaction)
        number = summary.folded_by
    for compaction in reversed(chain):
        conversation, _ = folding.undo_compaction(tx, conversation, compaction)
    return conversation
