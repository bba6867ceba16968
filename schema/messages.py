"""The GraphQL types of messages and context blocks."""

import asyncio
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import strawberry

from ..core import records
from ..core.formats.items import MessageFormat
from ..resolvers import relations
from . import links
from .common import (
    JSON,
    ChatMessage,
    DateTime,
    Failure,
    MessageRole,
    ModelUsage,
    Node,
    create_version_field,
    field,
)
from .engine.operation import Info
from .links import BranchType, CompactionType, ConversationType

# Rendering a page of messages can take seconds. A separate pool keeps it from delaying other work.
_RENDER_EXECUTOR = ThreadPoolExecutor(2, "markdown")


def _render_markdown(text: str) -> str:
    # The Markdown parser is imported on first use, so that the server starts faster.
    from ..core.markdown import render_html

    return render_html(text)


async def render_html_in_thread(text: str) -> str:
    return await asyncio.get_running_loop().run_in_executor(
        _RENDER_EXECUTOR, _render_markdown, text
    )


@strawberry.type(
    description="Alternatives are the messages of different branches that share one position in "
    "a conversation. They are ordered oldest first."
)
class Alternatives:
    position: int = field(
        "This is the one-based index of the alternative that is on the active branch."
    )
    count: int = field("Counts the alternatives, including the active one.")
    previous: BranchType | None = field(
        "Returns the branch that begins with the previous alternative."
    )
    next: BranchType | None = field("Returns the branch that begins with the next alternative.")


@strawberry.type(
    description="A message is one entry in a conversation, or a summary of several messages."
)
class Message(Node):
    conversation: ConversationType = field(
        "Returns the conversation that this object belongs to.", resolver=links.resolve_conversation
    )
    role: MessageRole = field("Identifies the author of the message.")
    content: str = field("This is the message's text, without images or tool calls.")

    @field("Renders the text's Markdown as sanitised HTML.")
    @staticmethod
    async def html(root: records.Message) -> str:
        return await render_html_in_thread(root.content)

    chat_body: ChatMessage = field(
        "Returns the whole message in the OpenAI Chat Completions format. A message that was "
        "appended in that format is returned unchanged.",
        name="chatMessage",
    )
    format: MessageFormat = field("The message was appended in this format.")
    body: JSON = field(
        "Returns the message as it was appended, in its own `format`. Each Anthropic "
        "`tool_result` block is stored as a separate message.",
        name="item",
    )
    version: str = create_version_field()
    status: records.MessageStatus = field(
        "Shows whether the message is complete, streaming or failed."
    )
    finish_reason: str | None = field(
        'Explains why a reply ended. The value is "stop", "length", "tool_calls", or "stopped" '
        "if a client stopped the reply."
    )
    error: Failure | None = field("Explains why a reply failed.")
    usage: ModelUsage | None = field(
        "Reports a reply's token usage. If the provider reported none, or the reply did not "
        "finish, this is an estimate that excludes hidden reasoning tokens."
    )
    pinned: bool = field(
        "This is true if every prompt includes the message, even when it is outside the window."
    )
    tokens: int = field(
        "Counts the tokens that this object adds to a prompt, including formatting overhead."
    )
    metadata: JSON | None = field(
        "Holds arbitrary JSON that your application stored. It is never sent to a model."
    )
    created_at: DateTime = field(
        "This is the `created_at` value of the input message or, by default, the time when it "
        "was appended."
    )
    summary_of: CompactionType | None = field(
        "If the message is a summary, this is the compaction that generated it.",
        resolver=links.resolve_summary_of,
    )
    folded_by: CompactionType | None = field(
        "If a summary replaces the message in the prompt, this is that summary's compaction.",
        resolver=links.resolve_folded_by,
    )
    branch: BranchType | None = field(
        "If the message is inactive, this is the branch that contains it.",
        resolver=links.resolve_branch,
    )

    @field(
        "If the message is active and inactive branches begin at the same position, this "
        "describes those alternatives.",
        graphql_type=Alternatives | None,
    )
    @staticmethod
    def alternatives(
        root: records.Message, info: Info
    ) -> Awaitable[relations.Alternatives | None] | None:
        if root.branch or root.summary_of:
            return None
        return info.context.load_batched(
            relations.load_alternatives, (root.conversation_key, root.seq)
        )

    @classmethod
    def is_type_of(cls, record: Any, _: Any) -> bool:
        return isinstance(record, records.Message)


@strawberry.type(
    description="A context block is reference text that every prompt includes before the messages."
)
class ContextBlock(Node):
    conversation: ConversationType = field(
        "Returns the conversation that this object belongs to.", resolver=links.resolve_conversation
    )
    kind: records.BlockKind = field("Identifies where the block's text comes from.")
    title: str = field("The title is sent to the model with the text.")
    content: str = field(
        "This is the block's text. For a live block, it comes from the last successful fetch."
    )
    version: str = create_version_field()
    source: str | None = field("A live block is fetched from this URL.")
    last_read: DateTime | None = field(
        "The last attempt to fetch a live block was made at this time.", name="readAt"
    )
    error: str | None = field("Explains why the last fetch of a live block failed.")
    enabled: bool = field("This is true if prompts include the block.")
    compactable: bool = field("This is true if blocks of this kind can be compacted.")
    tokens: int = field(
        "Counts the tokens that this object adds to a prompt, including formatting overhead."
    )
    created_at: DateTime = field("The block was added at this time.")
    summary_of: CompactionType | None = field(
        "If the block is a summary, this is the compaction that generated it.",
        resolver=links.resolve_summary_of,
    )

    @classmethod
    def is_type_of(cls, record: Any, _: Any) -> bool:
        return isinstance(record, records.Block)


@strawberry.type(description="A chunk is one increment of a streaming reply.")
class ReplyChunk:
    text: str = field(
        "This is the text generated since the previous chunk. The first chunk has all the text "
        "generated before it."
    )
    message: Message = field("Returns the reply in its current state.")
