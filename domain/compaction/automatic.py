"""The conditions under which auto-compaction starts."""

from ...adapters.models import Models
from ...core.prompt.assembly import Prompt
from ...core.records import Compaction, Conversation, WindowSize
from ...core.summaries import sizing
from ...core.values import get_timestamp
from ...persistence import compactions, conversations
from ...persistence.sql import Transaction
from .. import context, prompts
from ..optimistic import Precomputed
from . import planning

# The threshold is checked after every turn. The count of unfolded tokens does not depend on the
# window, so the check uses the shortest window.
_THRESHOLD_CHECK_SETTINGS = prompts.SettingOverrides(window_size=WindowSize.SHORT, recall_tokens=0)


def build_baseline_if_due(
    tx: Transaction, models: Models, conversation_key: int
) -> Precomputed[Prompt] | None:
    """Return the baseline prompt to pass to `create_if_due`, or None if no compaction is due."""
    if (conversation := _find_if_enabled(tx, conversation_key)) is None:
        return None
    short_prompt = context.build_context(tx, models, conversation, _THRESHOLD_CHECK_SETTINGS)
    if not sizing.is_due(short_prompt) or _is_postponed(tx, conversation_key):
        return None
    return planning.build_baseline(tx, models, conversation)


def create_if_due(
    tx: Transaction, models: Models, conversation_key: int, baseline: Precomputed[Prompt]
) -> Compaction | None:
    """Recheck the conditions under the write lock, and create the compaction if it is still due."""
    conversation = _find_if_enabled(tx, conversation_key)
    if conversation is None or _is_postponed(tx, conversation_key):
        return None
    baseline = planning.build_baseline(tx, models, conversation, baseline)
    if not sizing.is_due(baseline.value):
        return None
    settings = conversation.auto_compaction
    assert settings
    previous = compactions.list_latest_automatic(tx, conversation_key)
    request = planning.CompactionRequest(
        settings.size, keep_recent=settings.keep_recent, auto_confirm=True, automatic=True
    )
    compaction = planning.create_compaction(tx, models, conversation, request, baseline=baseline)
    if previous:
        # If the previous compaction failed, its finished summary chunks save model calls.
        compactions.transfer_summary_chunks(
            tx, conversation_key, previous[0].number, compaction.number
        )
    return compaction


def _find_if_enabled(tx: Transaction, conversation_key: int) -> Conversation | None:
    """Return the conversation if it exists and its auto-compaction is enabled and not paused."""
    conversation = conversations.get_conversation(tx, conversation_key)
    if conversation and conversation.auto_compaction and not conversation.auto_compaction_paused:
        return conversation
    return None


def _is_postponed(tx: Transaction, conversation_key: int) -> bool:
    """Return whether a compaction is running, or the backoff after a failure has not elapsed."""
    if compactions.find_running_message_compaction(tx, conversation_key):
        return True
    previous = compactions.list_latest_automatic(tx, conversation_key)
    return get_timestamp() < sizing.compute_next_attempt_time(previous)
