"""Reading a conversation's prompt."""

import asyncio
from collections.abc import Awaitable, Sequence

from ..core import limits, tokens
from ..core.formats.items import CHAT
from ..core.prompt import serialization
from ..core.prompt.assembly import Prompt
from ..core.records import Conversation, Message
from ..domain import context, settings
from ..domain.prompts import SettingOverrides, resolve_options
from ..persistence import messages
from ..workers import turns
from . import relations
from .caller import Caller, offload_if_large

# A longer prompt is converted to another format in a thread, so the event loop is not blocked.
_MAX_INLINE_CHARACTERS = 200_000


async def get_prompt(
    caller: Caller,
    conversation: Conversation,
    overrides: SettingOverrides,
    unsaved_settings: settings.Settings | None = None,
) -> Prompt:
    limits.check_at_least("tokenBudget", overrides.token_budget, 1)
    limits.check_at_least("reservedTokens", overrides.reserved_tokens, 0)
    limits.check_at_least("recallTokens", overrides.recall_tokens, 0)
    columns = await offload_if_large(settings.build_columns, unsaved_settings or {})
    conversation = settings.apply_columns(conversation, columns)
    recall_tokens = resolve_options(caller.models, conversation, overrides).recall_tokens
    await turns.prepare_prompt(caller.app, conversation, recall_tokens)
    return await caller.read(
        context.read_context,
        caller.models,
        caller.actor,
        conversation.id,
        columns,
        overrides,
        in_subprocess=turns.is_large_recall(recall_tokens),
    )


async def count_tokens(text: str) -> int:
    limits.check_length("text", text, limits.SETTING_CHARACTERS)
    return await offload_if_large(tokens.count_tokens, text)


def serialize_request(prompt: Prompt, format: str) -> str | Awaitable[str]:
    if (
        format == CHAT
        or sum([len(entry.body) for entry in prompt.entries]) < _MAX_INLINE_CHARACTERS
    ):
        return serialization.serialize_request(prompt, format)
    return asyncio.to_thread(serialization.serialize_request, prompt, format)


async def read_full_messages(caller: Caller, rows: Sequence[Message]) -> list[Message]:
    """Return a prompt's `rows` with their full bodies and metadata, omitting deleted messages."""
    addresses = [(row.conversation_key, row.seq) for row in rows if messages.is_partial(row)]
    full_rows = await caller.read(relations.load_messages, addresses) if addresses else {}
    results = (
        full_rows.get((row.conversation_key, row.seq)) if messages.is_partial(row) else row
        for row in rows
    )
    return [row for row in results if row]


async def read_full_message(caller: Caller, row: Message | None) -> Message | None:
    return next(iter(await read_full_messages(caller, [row] if row else [])), None)
