"""The GraphQL types of a compaction and its progress."""

import json
from collections.abc import Awaitable, Mapping
from operator import attrgetter
from typing import Any

import strawberry

from ..core import ids, pagination, records
from ..domain.compaction import preview
from ..persistence.sql import Transaction
from ..resolvers import compactions
from . import links
from .common import (
    After,
    Connection,
    DateTime,
    Failure,
    First,
    ModelUsage,
    Node,
    create_version_field,
    field,
)
from .engine.operation import Info
from .fidelity import Fidelity, StoredFidelityReport
from .links import ConversationType
from .messages import ContextBlock, Message, render_html_in_thread

_UNCONFIRMED_STATUSES = (records.CompactionStatus.RUNNING, records.CompactionStatus.READY)


def _create_nested_field(path: str, description: str) -> Any:
    get_attribute = attrgetter(path)
    return field(description, resolver=lambda root: get_attribute(root))


def _load_prompt_sizes(tx: Transaction, keys: list[Any]) -> Mapping[Any, tuple[int, int | None]]:
    return {
        (context, compaction): preview.get_prompt_sizes(tx, context.models, compaction)
        for context, compaction in keys
    }


@strawberry.type(
    description="A compaction replaces messages or context blocks with a summary in the prompt. "
    "The replaced sources are called folded. They remain stored, so the compaction "
    "can be undone."
)
class Compaction(Node):
    conversation: ConversationType = field(
        "Returns the conversation that the compaction belongs to.",
        resolver=links.resolve_conversation,
    )
    status: records.CompactionStatus = field(
        "This is the current state of the compaction's lifecycle."
    )

    @field(
        "This is true if a source message or block has changed, in which case the preview cannot "
        "be confirmed."
    )
    @staticmethod
    def stale(root: records.Compaction) -> bool:
        return bool(root.attempt.stale) and root.status in _UNCONFIRMED_STATUSES

    @field(
        "Lists problems to review before confirming, such as an instruction that could not be "
        "followed."
    )
    @staticmethod
    def warnings(root: records.Compaction) -> list[str]:
        return json.loads(root.attempt.warnings)

    automatic: bool = _create_nested_field(
        "state.automatic", "This is true if auto-compaction started the compaction."
    )
    size: records.CompactionSize = _create_nested_field(
        "attempt.size", "This is the summary size that was requested."
    )
    instructions: str | None = _create_nested_field(
        "attempt.instructions", "These are the instructions that the summariser received."
    )
    model: str = _create_nested_field(
        "attempt.model",
        'Names the model that generated the summary. The built-in summariser is named "embedded".',
    )
    keep_recent: int = _create_nested_field(
        "attempt.keep_recent",
        "This many of the most recent messages are excluded from the compaction.",
    )

    @field("Lists the ids of the selected blocks. It is null for a compaction of messages.")
    @staticmethod
    def block_ids(root: records.Compaction) -> list[strawberry.ID] | None:
        block_ids = (
            ids.format_child_id(ids.Kind.BLOCK, root.conversation_key, number)
            for number in root.chosen_blocks
        )
        return list(map(strawberry.ID, block_ids)) if root.is_block_compaction else None

    summary: str | None = field(
        "This is the summary's text. It is null before the summary is generated and after it is "
        "erased."
    )
    version: str = create_version_field()
    edited: bool = _create_nested_field(
        "attempt.edited", "This is true if the summary has been edited."
    )

    @field("Renders the summary's Markdown as sanitised HTML.")
    @staticmethod
    async def html(root: records.Compaction) -> str | None:
        return root.summary and await render_html_in_thread(root.summary)

    @field("Counts the characters in the summary.")
    @staticmethod
    def characters(root: records.Compaction) -> int | None:
        return None if root.summary is None else len(root.summary)

    source_count: int = _create_nested_field(
        "attempt.source_count", "Counts the messages or blocks that the summary replaces."
    )

    @field(
        "Lists the messages that the summary replaces, oldest first.",
        graphql_type=Connection[Message],
    )
    @staticmethod
    def source_messages(
        root: records.Compaction, info: Info, first: First = None, after: After = None
    ) -> Awaitable[pagination.Page[records.Message]]:
        return compactions.list_source_messages(info.context, root, first, after)

    @field("Lists the blocks that the summary replaces.", graphql_type=list[ContextBlock])
    @staticmethod
    async def source_blocks(root: records.Compaction, info: Info) -> list[records.Block]:
        return (
            await info.context.read(preview.list_source_blocks, root)
            if root.is_block_compaction
            else []
        )

    @field(
        "Lists the selected blocks that cannot be compacted and remain unchanged.",
        graphql_type=list[ContextBlock],
    )
    @staticmethod
    async def skipped_blocks(root: records.Compaction, info: Info) -> list[records.Block]:
        return (
            await info.context.read(compactions.list_skipped_blocks, root)
            if root.is_block_compaction
            else []
        )

    tokens_before: int = _create_nested_field(
        "attempt.tokens_before", "Counts the tokens of the source messages or blocks."
    )
    tokens_after: int | None = _create_nested_field(
        "attempt.tokens_after",
        "Counts the tokens that the summary adds to a prompt, in the same way as `tokensBefore`.",
    )

    @field("This is `tokensBefore` minus `tokensAfter`.")
    @staticmethod
    def tokens_saved(root: records.Compaction) -> int | None:
        after = root.attempt.tokens_after
        return None if after is None else root.attempt.tokens_before - after

    @field("Counts the tokens of the next prompt without this compaction.")
    @staticmethod
    async def prompt_tokens_before(root: records.Compaction, info: Info) -> int:
        return (await info.context.load_batched(_load_prompt_sizes, (info.context, root)))[0]

    @field(
        "Counts the tokens of the next prompt with this compaction applied. With a short window, "
        "this can exceed `promptTokensBefore`."
    )
    @staticmethod
    async def prompt_tokens_after(root: records.Compaction, info: Info) -> int | None:
        return (await info.context.load_batched(_load_prompt_sizes, (info.context, root)))[1]

    usage: ModelUsage | None = field(
        "Reports the model's token usage for this summary. It is null until there is a summary."
    )
    processing_ms: int | None = _create_nested_field(
        "attempt.processing_ms",
        "This many milliseconds elapsed between the start and the finished summary.",
    )

    @field(
        "Reports which details of the sources the summary keeps and loses.",
        graphql_type=Fidelity | None,
    )
    @staticmethod
    def fidelity(root: records.Compaction) -> StoredFidelityReport | None:
        stored = root.attempt.fidelity
        return None if stored is None else StoredFidelityReport(root, json.loads(stored))

    error: Failure | None = field(
        "Explains why the compaction, or its most recent regeneration, failed."
    )
    created_at: DateTime = _create_nested_field(
        "state.created_at", "The compaction was started at this time."
    )
    applied_at: DateTime | None = _create_nested_field(
        "state.applied_at", "The compaction was confirmed at this time."
    )

    @classmethod
    def is_type_of(cls, record: Any, _: Any) -> bool:
        return isinstance(record, records.Compaction)


@strawberry.type(description="A progress event reports the state of a compaction while it runs.")
class CompactionProgress:
    compaction: Compaction = field("Returns the compaction in its current state.")
    stage: records.CompactionStage = field("This is the step that the compaction has reached.")
    fraction: float = field("Progress ranges from 0 to 1 and never decreases within one attempt.")
    draft: str = field("This is the summary text that has been generated so far.")
