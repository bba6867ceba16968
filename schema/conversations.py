"""The GraphQL types of a conversation, and the mutation results and events that contain one."""

from collections.abc import Awaitable
from typing import Annotated, Any

import strawberry

from ..core import pagination, records
from ..core.prompt.assembly import Prompt
from ..core.records import ChangeKind, CompactionSize, RecallScope, WindowMode, WindowSize
from ..domain import prompts
from ..domain.import_export import exports
from ..resolvers import branches, compactions, messages, relations, search
from ..resolvers.prompts import get_prompt
from .branches import Branch
from .common import (
    JSON,
    After,
    Connection,
    DateTime,
    Failure,
    First,
    Node,
    ResultLimit,
    argument,
    field,
)
from .compactions import Compaction
from .engine.operation import Info
from .inputs import UpdateConversationInput
from .messages import ContextBlock, Message
from .prompts import PromptContext


class ConversationWithPrompt(records.Conversation):
    """A conversation record that also holds the prompt built by an append or a sync."""

    prompt: Prompt


def _describe_override(field_name: str) -> Any:
    return argument(f"Overrides the conversation's `{field_name}` for this request.")


@strawberry.type(
    description="These settings control when and how a conversation is compacted automatically."
)
class AutoCompaction:
    threshold: float = field(
        "Compaction starts when `unfoldedTokens` reaches this fraction of the token budget."
    )
    size: CompactionSize = field("This is the size of the automatic summaries.")
    keep_recent: int = field("This many of the most recent messages are excluded from compaction.")


@strawberry.type(
    description="A conversation is a sequence of messages, with the settings that determine its "
    "prompt."
)
class Conversation(Node):
    title: str = field(
        "Until a title is set, the title is up to 60 characters of the first user message that "
        "has text. It is updated if that message is edited, deleted or rewound."
    )
    owner: str | None = field("The owner is your application's id for the conversation's user.")
    external_id: str | None = field("This is your application's id for the conversation.")
    system_prompt: str | None = field("The system prompt comes first in every prompt.")

    @field(
        "Names the model that prompts are built for. The model determines the default token "
        "budget and the estimated cost."
    )
    @staticmethod
    def model(root: records.Conversation, info: Info) -> str | None:
        return root.model or info.context.app.models.default

    window_size: WindowSize = field(
        "Determines how many of the most recent messages a prompt includes."
    )
    window_mode: WindowMode = field("Determines how the start of the window advances.")
    token_budget: int | None = field(
        "This is the maximum number of tokens in a prompt. If it is null, the model's default "
        "applies."
    )
    reserved_tokens: int = field(
        "This many tokens are subtracted from the budget, for content that your application adds "
        "to the prompt, such as tool definitions."
    )
    recall_tokens: int = field(
        "This is the maximum number of tokens of relevant older text to recall into a prompt. A "
        "value of 0 disables recall."
    )
    recall_scope: RecallScope = field("Determines which conversations recall searches.")
    auto_compaction: AutoCompaction | None = field(
        "Returns the auto-compaction settings, or null if auto-compaction is disabled."
    )
    metadata: JSON | None = field("Holds arbitrary JSON that your application stored.")
    created_at: DateTime = field("The conversation was created at this time.")
    updated_at: DateTime = field("The conversation was last active at this time.")
    pin_count: int = field(
        "Counts the pins, of which there can be five. A tool call and its results count as one pin."
    )

    @field(
        "Lists the messages of the active branch, oldest first. By default, it omits folded "
        "messages, which a summary has replaced.",
        graphql_type=Connection[Message],
    )
    @staticmethod
    def messages(
        root: records.Conversation,
        info: Info,
        first: First = None,
        after: After = None,
        last: Annotated[
            int | None, argument("Returns at most this many items from the end of the list.")
        ] = None,
        before: Annotated[
            str | None, argument("Returns only the items before this cursor.")
        ] = None,
        around: Annotated[
            strawberry.ID | None, argument("Centres the page on the message with this id.")
        ] = None,
        include_folded: Annotated[
            bool, argument("If this is true, the list includes folded messages.")
        ] = False,
    ) -> Awaitable[pagination.Page[records.Message]]:
        span = messages.MessagePageArguments(first, after, last, before, around, include_folded)
        return messages.get_message_page(info.context, root.id, span)

    @field(
        "Lists the pinned messages in order, including the tool calls and results that are "
        "pinned with them.",
        graphql_type=list[Message],
    )
    @staticmethod
    async def pinned_messages(root: records.Conversation, info: Info) -> list[records.Message]:
        return await info.context.load_batched(relations.load_pins, root.key)

    @field(
        "Lists the context blocks in order, except those that a summary has replaced.",
        graphql_type=list[ContextBlock],
    )
    @staticmethod
    async def context_blocks(root: records.Conversation, info: Info) -> list[records.Block]:
        return await info.context.load_batched(relations.load_blocks, root.key)

    @field("Lists the inactive branches, newest first.", graphql_type=Connection[Branch])
    @staticmethod
    def branches(
        root: records.Conversation, info: Info, first: First = None, after: After = None
    ) -> Awaitable[pagination.Page[records.Branch]]:
        return branches.list_branches(info.context, root.key, first, after)

    @field(
        "Returns the newest inactive branch that continues from the last active message, such as "
        "the branch that a rewind just created.",
        graphql_type=Branch | None,
    )
    @staticmethod
    def continuation(root: records.Conversation, info: Info) -> Awaitable[records.Branch | None]:
        return info.context.read(relations.find_continuation, root.key)

    @field("Lists the compactions, newest first.", graphql_type=Connection[Compaction])
    @staticmethod
    def compactions(
        root: records.Conversation, info: Info, first: First = None, after: After = None
    ) -> Awaitable[pagination.Page[records.Compaction]]:
        return compactions.list_compactions(info.context, root.key, first, after)

    @field(
        "Searches the conversation's messages, including folded ones, and returns the best match "
        "first.",
        graphql_type=list[Message],
    )
    @staticmethod
    def search_messages(
        root: records.Conversation,
        info: Info,
        query: Annotated[
            str, argument("Provide plain text to search for. There is no query syntax.")
        ],
        first: ResultLimit = 10,
    ) -> Awaitable[list[records.Message]]:
        return search.search_conversation_messages(info.context, root, query, first)

    @field(
        "Builds the prompt to send to the model next. The arguments override the conversation's "
        "settings for this request only.",
        graphql_type=PromptContext,
    )
    @staticmethod
    def context(
        root: records.Conversation,
        info: Info,
        window_size: Annotated[WindowSize | None, _describe_override("windowSize")] = None,
        token_budget: Annotated[int | None, _describe_override("tokenBudget")] = None,
        reserved_tokens: Annotated[int | None, _describe_override("reservedTokens")] = None,
        recall_tokens: Annotated[int | None, _describe_override("recallTokens")] = None,
        recall_query: Annotated[
            str | None,
            argument(
                "Recalls messages that are relevant to this text. The default is the latest user "
                "message."
            ),
        ] = None,
        settings: Annotated[
            UpdateConversationInput | None,
            argument("Builds the prompt with these settings, without saving them."),
        ] = None,
    ) -> Prompt | Awaitable[Prompt]:
        overrides = window_size, token_budget, reserved_tokens, recall_tokens, recall_query
        if (
            isinstance(root, ConversationWithPrompt)
            and overrides == prompts.SettingOverrides()
            and not settings
        ):
            return root.prompt
        return get_prompt(
            info.context,
            root,
            prompts.SettingOverrides(*overrides),
            settings and settings.to_settings(),
        )

    @field("Exports the whole conversation as the text of a file.", graphql_type=str)
    @staticmethod
    def export(
        root: records.Conversation,
        info: Info,
        format: Annotated[
            exports.ExportFormat, argument("Selects the file format.")
        ] = exports.ExportFormat.JSON,
    ) -> Awaitable[str]:
        return info.context.read(exports.export_conversation, info.context.actor, root.id, format)

    @classmethod
    def is_type_of(cls, record: Any, _: Any) -> bool:
        return isinstance(record, records.Conversation)


@strawberry.type(description="This is the result of appending or syncing messages.")
class AppendResult:
    messages: list[Message] = field("Lists the messages that were added.")
    conversation: Conversation = field(
        "Returns the updated conversation. Select its `context` to get the next prompt in the "
        "same request."
    )


@strawberry.type(description="This is the result of importing a file.")
class ImportResult:
    conversations: list[Conversation] = field(
        "Lists the conversations that were created or extended."
    )
    skipped: list[Failure] = field("Lists one failure for each conversation that was not imported.")


@strawberry.type(
    description="This event reports one change to a conversation. Its objects have their current "
    "state, which can include later changes."
)
class ConversationChange:
    kind: ChangeKind = field("Identifies what changed.")
    conversation: Conversation | None = field(
        "Returns the conversation, or null if it has been deleted."
    )
    messages: list[Message] = field("Lists the messages that were added or updated.")
    block: ContextBlock | None = field("Returns the block that was added or updated.")
    compaction: Compaction | None = field("Returns the compaction that changed.")
    removed_ids: list[strawberry.ID] = field("Lists the ids of the objects that were removed.")
