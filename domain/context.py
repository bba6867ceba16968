"""The prompt that the `context` field returns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..adapters.models import Models
from ..core.errors import InvalidInput
from ..core.prompt.assembly import Prompt
from ..core.records import Actor, Conversation, WindowSize
from ..persistence import window_cache
from ..persistence.sql import Transaction
from . import access, prompts, settings
from .prompts import SettingOverrides

# The largest FULL window that is built within a write, if its rows must be read or are cached.
_MAX_PREFETCHED_ROWS = 100
_MAX_PREFETCHED_CACHED_ROWS = 2000


def read_context(
    tx: Transaction,
    models: Models,
    actor: Actor,
    conversation_id: str,
    unsaved_columns: Mapping[str, Any],
    overrides: SettingOverrides,
) -> Prompt:
    conversation = access.require_conversation(tx, actor, conversation_id)
    return build_context(
        tx, models, settings.apply_columns(conversation, unsaved_columns), overrides
    )


def prefetch_context(tx: Transaction, models: Models, conversation: Conversation) -> Prompt | None:
    """Return the prompt in an append's transaction if that is cheap, to avoid a later read."""
    if _is_cheap_to_build(conversation):
        # An invalid setting must not roll the write back. The `context` field then calls
        # `read_context` with its own arguments, and reports the error if it still applies.
        with suppress(InvalidInput):
            return build_context(tx, models, conversation)
    return None


def build_context(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    overrides: SettingOverrides = SettingOverrides(),
) -> Prompt:
    options = prompts.resolve_options(models, conversation, overrides)
    return prompts.build_prompt(tx, conversation, options)


def _is_cheap_to_build(conversation: Conversation) -> bool:
    """Return whether the prompt reads only a few small rows, with no recall and no blocks."""
    has_few_rows = (
        conversation.window_size != WindowSize.FULL
        or conversation.active_count <= _MAX_PREFETCHED_ROWS
        or 0 < window_cache.count_cached_rows(conversation) <= _MAX_PREFETCHED_CACHED_ROWS
    )
    has_small_rows = conversation.max_row_length <= prompts.SMALL_ROW_CHARACTERS
    needs_other_tables = conversation.recall_tokens or conversation.block_count
    return has_few_rows and has_small_rows and not needs_other_tables
