"""The Query and Subscription root types."""

from collections.abc import AsyncGenerator, Awaitable
from typing import Annotated

import strawberry

from ..core import ids, pagination, records
from ..core.prompt.assembly import Prompt
from ..domain import access
from ..resolvers import conversations, subscriptions
from ..resolvers.prompts import count_tokens
from ..resolvers.search import search_all_messages
from .common import After, Connection, First, Node, ResultLimit, argument, field
from .compactions import Compaction, CompactionProgress
from .conversations import Conversation, ConversationChange
from .engine.operation import Info
from .inputs import CreateConversationInput
from .messages import Message, ReplyChunk
from .prompts import PromptContext

ConversationId = Annotated[strawberry.ID, argument("Identifies the conversation.")]
MessageId = Annotated[strawberry.ID, argument("Identifies the message.")]
CompactionId = Annotated[strawberry.ID, argument("Identifies the compaction.")]


def _find_node(info: Info, id: str, kind: ids.Kind | None = None) -> Awaitable[access.Node | None]:
    return info.context.read(access.find_node, info.context.actor, id, kind)


@strawberry.type(
    description="Queries read the data of the caller's group. An id that is unknown, or that "
    "belongs to another group, returns null."
)
class Query:
    @field("Fetches an object of any type by its id.", graphql_type=Node | None)
    def node(
        self, info: Info, id: Annotated[strawberry.ID, argument("Identifies the object.")]
    ) -> Awaitable[access.Node | None]:
        return _find_node(info, id)

    @field("Fetches a conversation by its id.", graphql_type=Conversation | None)
    def conversation(self, info: Info, id: ConversationId) -> Awaitable[access.Node | None]:
        return _find_node(info, id, ids.Kind.CONVERSATION)

    @field(
        "Fetches the conversation that `openConversation` would return, or null if it does not "
        "exist. This query creates nothing.",
        graphql_type=Conversation | None,
    )
    def conversation_by_external_id(
        self,
        info: Info,
        external_id: Annotated[
            str, argument("Provide your application's id for the conversation.")
        ],
        owner: Annotated[
            str | None,
            argument(
                "Identifies the conversation's owner. The default is the subject of a user JWT, "
                "or no owner with an API key."
            ),
        ] = None,
    ) -> Awaitable[records.Conversation | None]:
        return conversations.find_by_external_id(info.context, external_id, owner)

    @field(
        "Builds the prompt that a new conversation with these settings would have. This query "
        "creates nothing.",
        graphql_type=PromptContext,
    )
    def initial_context(
        self,
        info: Info,
        input: Annotated[
            CreateConversationInput, argument("Provide the settings of the conversation.")
        ],
    ) -> Awaitable[Prompt]:
        return conversations.build_initial_prompt(info.context, input.to_settings())

    @field(
        "Lists conversations, starting with the most recently active.",
        graphql_type=Connection[Conversation],
    )
    def conversations(
        self,
        info: Info,
        first: First = None,
        after: After = None,
        search: Annotated[
            str | None,
            argument("Returns only conversations whose title contains this text, ignoring case."),
        ] = None,
        owner: Annotated[
            str | None, argument("Restricts the results to this owner's conversations.")
        ] = None,
        external_id: Annotated[
            str | None, argument("Returns only conversations that have this external id.")
        ] = None,
    ) -> Awaitable[pagination.Page[records.Conversation]]:
        return conversations.list_conversations(
            info.context, first, after, search, owner, external_id
        )

    @field(
        "Searches the messages of all conversations that the caller can access, and returns the "
        "best match first.",
        graphql_type=list[Message],
    )
    def search_messages(
        self,
        info: Info,
        query: Annotated[
            str, argument("Provide plain text to search for. There is no query syntax.")
        ],
        owner: Annotated[
            str | None, argument("Restricts the results to this owner's conversations.")
        ] = None,
        first: ResultLimit = 10,
    ) -> Awaitable[list[records.Message]]:
        return search_all_messages(info.context, query, owner, first)

    @field("Fetches a compaction by its id.", graphql_type=Compaction | None)
    def compaction(self, info: Info, id: CompactionId) -> Awaitable[access.Node | None]:
        return _find_node(info, id, ids.Kind.COMPACTION)

    @field("Returns the name of the group that the caller's API key or user JWT belongs to.")
    def group(self, info: Info) -> str:
        return info.context.actor.group

    @field("Lists the models that the server is configured to call, starting with its default.")
    def models(self, info: Info) -> list[str]:
        return info.context.app.models.names

    @field(
        "Counts the tokens in a text. For example, count your tool definitions to choose "
        "`reservedTokens`.",
        graphql_type=int,
    )
    def token_count(
        self, text: Annotated[str, argument("Provide at most 1,000,000 characters.")]
    ) -> Awaitable[int]:
        return count_tokens(text)

    @field(
        "Returns the size of a model's context window in tokens. It is null for an unknown "
        "model, whose default token budget is only an estimate."
    )
    def model_window(
        self, info: Info, model: Annotated[str, argument("Provide the model's LiteLLM name.")]
    ) -> int | None:
        return info.context.app.models.get_context_window(model)


@strawberry.type(
    description="Every subscription sends the current state first, so a client that reconnects "
    "misses no changes."
)
class Subscription:
    @strawberry.subscription(
        description="Sends a compaction's current progress and then each update. It completes "
        "when the compaction stops running.",
        graphql_type=CompactionProgress,
    )
    def compaction_progress(
        self, info: Info, id: CompactionId
    ) -> AsyncGenerator[subscriptions.ProgressEvent]:
        return subscriptions.stream_compaction_progress(info.context, id)

    @strawberry.subscription(
        description="Sends a reply's text so far and then each new chunk. It completes when the "
        "reply ends.",
        graphql_type=ReplyChunk,
    )
    def reply_stream(
        self, info: Info, id: MessageId
    ) -> AsyncGenerator[subscriptions.ReplyChunkEvent]:
        return subscriptions.stream_reply(info.context, id)

    @strawberry.subscription(
        description="Sends a CONVERSATION_UPDATED event with the current state and then an event "
        "for each change.",
        graphql_type=ConversationChange,
    )
    def conversation_changed(
        self, info: Info, id: ConversationId
    ) -> AsyncGenerator[subscriptions.ChangeEvent]:
        return subscriptions.stream_conversation_changes(info.context, id)
