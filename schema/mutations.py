"""The Mutation root type."""

from collections.abc import Awaitable
from typing import Annotated, Any

import strawberry

from ..core.formats.items import MessageFormat
from ..core.records import CompactionSize, WindowSize
from ..domain.compaction import planning
from ..resolvers import blocks, branches, compactions, conversations, imports, messages, replies
from ..resolvers.messages import append_messages, sync_messages
from . import inputs
from .common import ChatMessage, argument, field
from .compactions import Compaction
from .conversations import AppendResult, Conversation, ConversationWithPrompt, ImportResult
from .engine.operation import Info, is_field_selected
from .messages import ContextBlock, Message
from .queries import CompactionId, ConversationId, MessageId

BranchId = Annotated[strawberry.ID, argument("Identifies the branch.")]
BlockId = Annotated[strawberry.ID, argument("Identifies the block.")]
IdempotencyKey = Annotated[
    str | None,
    argument(
        "Makes the request safe to retry. A request that repeats a key returns the first result "
        "and adds nothing."
    ),
]
IfVersion = Annotated[
    str | None,
    argument(
        "Provide the `version` that you last read. The mutation fails with CONFLICT if the "
        "version has changed."
    ),
]
PendingResult = Awaitable[Any]
_EMPTY_INPUT: Any = {}
Format = Annotated[MessageFormat, argument("Names the format of `messages`.")]


def _declare_mutation(return_type: Any, description: str) -> Any:
    return field(description, graphql_type=return_type)


def _is_prompt_selected(info: Info) -> bool:
    return is_field_selected(info, "conversation", "context")


async def _attach_prompt(pending_append: Awaitable[messages.AppendResult]) -> messages.AppendResult:
    appended = await pending_append
    if appended.prompt is None:
        return appended
    conversation = ConversationWithPrompt._make(appended.conversation)
    conversation.prompt = appended.prompt
    return messages.AppendResult(appended.messages, conversation)


@strawberry.type(
    description="Unless its description says otherwise, a mutation is atomic. Its changes are "
    "durable when it returns."
)
class Mutation:
    @_declare_mutation(Conversation, "Creates a conversation.")
    def create_conversation(
        self,
        info: Info,
        input: Annotated[
            inputs.CreateConversationInput, argument("Provide the settings of the conversation.")
        ] = _EMPTY_INPUT,
    ) -> PendingResult:
        return conversations.create_conversation(info.context, input.to_settings())

    @_declare_mutation(
        Conversation,
        "Returns the owner's conversation with this external id, and creates it if it does not "
        "exist. Concurrent callers get the same conversation.",
    )
    def open_conversation(
        self,
        info: Info,
        external_id: Annotated[
            str, argument("Provide your application's id for the conversation.")
        ],
        input: Annotated[
            inputs.CreateConversationInput,
            argument(
                "Provide the owner and the settings. The settings apply only if the conversation "
                "is created."
            ),
        ] = _EMPTY_INPUT,
    ) -> PendingResult:
        return conversations.open_conversation(info.context, external_id, input.to_settings())

    @_declare_mutation(
        Conversation,
        "Changes a conversation's settings. An omitted field keeps its value, and null restores "
        "the default.",
    )
    def update_conversation(
        self,
        info: Info,
        id: ConversationId,
        input: Annotated[
            inputs.UpdateConversationInput, argument("Provide the settings to change.")
        ],
    ) -> PendingResult:
        return conversations.update_conversation(info.context, id, input.to_settings())

    @_declare_mutation(
        strawberry.ID, "Deletes a conversation and all data derived from it, and returns its id."
    )
    def delete_conversation(self, info: Info, id: ConversationId) -> PendingResult:
        return conversations.delete_conversation(info.context, id)

    @_declare_mutation(
        int,
        "Deletes all of an owner's conversations and returns their number. It deletes in "
        "batches, so it is not atomic.",
    )
    def delete_conversations(
        self,
        info: Info,
        owner: Annotated[str, argument("Provide your application's id for the user.")],
    ) -> PendingResult:
        return conversations.delete_owner_conversations(info.context, owner)

    @_declare_mutation(Conversation, "Sets how many of the most recent messages a prompt includes.")
    def set_window_size(
        self,
        info: Info,
        conversation_id: ConversationId,
        size: Annotated[WindowSize, argument("Provide the new window size.")],
    ) -> PendingResult:
        return conversations.update_conversation(
            info.context, conversation_id, {"window_size": size}
        )

    @_declare_mutation(
        AppendResult,
        "Appends messages to a conversation. If any message is invalid, none is added.",
    )
    def append_messages(
        self,
        info: Info,
        conversation_id: ConversationId,
        messages: Annotated[
            list[ChatMessage], argument("Provide at most 10,000 messages, oldest first.")
        ],
        idempotency_key: IdempotencyKey = None,
        format: Format = MessageFormat.CHAT,
    ) -> PendingResult:
        caller, key, with_prompt = info.context, idempotency_key, _is_prompt_selected(info)
        return _attach_prompt(
            append_messages(
                caller, conversation_id, messages, key, format=format.value, with_prompt=with_prompt
            )
        )

    @_declare_mutation(
        AppendResult,
        "Makes the active branch match a complete history. It rewinds to the first message that "
        "differs and appends the rest.",
    )
    def sync_messages(
        self,
        info: Info,
        conversation_id: ConversationId,
        messages: Annotated[
            list[ChatMessage], argument("Provide the complete history, of at most 10,000 messages.")
        ],
        format: Format = MessageFormat.CHAT,
        after: Annotated[
            strawberry.ID | None,
            argument(
                "Identifies a stored message. If this is set, `messages` holds only the history "
                "after that message."
            ),
        ] = None,
    ) -> PendingResult:
        with_prompt = _is_prompt_selected(info)
        return _attach_prompt(
            sync_messages(
                info.context,
                conversation_id,
                messages,
                format=format.value,
                after=after,
                with_prompt=with_prompt,
            )
        )

    @_declare_mutation(
        Conversation, "Moves every message that follows `after` to a new inactive branch."
    )
    def rewind_conversation(
        self,
        info: Info,
        id: ConversationId,
        after: Annotated[
            strawberry.ID | None,
            argument(
                "Identifies the last message to keep active. If this is null, all messages "
                "become inactive."
            ),
        ] = None,
    ) -> PendingResult:
        return branches.rewind_conversation(info.context, id, after)

    @_declare_mutation(
        Conversation,
        "Restores the active history that existed when this branch became inactive. The messages "
        "that it replaces move to an inactive branch.",
    )
    def switch_branch(self, info: Info, id: BranchId) -> PendingResult:
        return branches.switch_branch(info.context, id)

    @_declare_mutation(
        strawberry.ID,
        "Deletes a branch, except for messages that another branch continues from, and returns "
        "its id.",
    )
    def delete_branch(self, info: Info, id: BranchId) -> PendingResult:
        return branches.delete_branch(info.context, id)

    @_declare_mutation(
        Message, "Replaces a message's text. Images and other content parts are kept."
    )
    def edit_message(
        self,
        info: Info,
        id: MessageId,
        content: Annotated[str, argument("Provide the new text.")],
        if_version: IfVersion = None,
        as_branch: Annotated[
            bool,
            argument(
                "If this is true, the message and all later ones move to an inactive branch, and "
                "the edited message is appended. The message must be a user message."
            ),
        ] = False,
    ) -> PendingResult:
        return messages.edit_message(info.context, id, content, if_version, as_branch)

    @_declare_mutation(
        list[strawberry.ID],
        "Deletes a message and returns the ids of all deleted messages. A tool call and its "
        "results are deleted together.",
    )
    def delete_message(
        self,
        info: Info,
        id: MessageId,
        force: Annotated[
            bool,
            argument(
                "If this is true, the summaries that replace the message or were generated from "
                "it are first undone and erased."
            ),
        ] = False,
    ) -> PendingResult:
        return messages.delete_message(info.context, id, force)

    @_declare_mutation(
        Message,
        "Pins a message, so that every prompt includes it even when it is outside the window. A "
        "conversation can have 5 pins.",
    )
    def pin_message(self, info: Info, id: MessageId) -> PendingResult:
        return messages.set_pinned(info.context, id, True)

    @_declare_mutation(Message, "Removes a message's pin.")
    def unpin_message(self, info: Info, id: MessageId) -> PendingResult:
        return messages.set_pinned(info.context, id, False)

    @_declare_mutation(ContextBlock, "Adds a block of reference text, which every prompt includes.")
    def add_context_block(
        self,
        info: Info,
        conversation_id: ConversationId,
        input: Annotated[
            inputs.AddContextBlockInput,
            argument("Provide the block's kind and its content or source."),
        ],
    ) -> PendingResult:
        file = input.file and input.file.to_file()
        return blocks.add_block(
            info.context,
            conversation_id,
            input.kind,
            input.title,
            input.content,
            file,
            input.source,
        )

    @_declare_mutation(ContextBlock, "Edits, enables or disables a context block.")
    def update_context_block(
        self,
        info: Info,
        id: BlockId,
        input: Annotated[inputs.UpdateContextBlockInput, argument("Provide the fields to change.")],
        if_version: IfVersion = None,
    ) -> PendingResult:
        return blocks.update_block(
            info.context, id, input.title, input.content, input.enabled, if_version
        )

    @_declare_mutation(
        ContextBlock,
        "Fetches a live block's source immediately. A failure is reported in the block's `error` "
        "field.",
    )
    def refresh_context_block(self, info: Info, id: BlockId) -> PendingResult:
        return blocks.refresh_block(info.context, id)

    @_declare_mutation(strawberry.ID, "Deletes a context block and returns its id.")
    def delete_context_block(self, info: Info, id: BlockId) -> PendingResult:
        return blocks.delete_block(info.context, id)

    @_declare_mutation(
        Compaction,
        "Starts generating a summary and returns immediately. Subscribe to `compactionProgress` "
        "to follow it.",
    )
    def start_compaction(
        self,
        info: Info,
        conversation_id: ConversationId,
        input: Annotated[
            inputs.CompactionInput, argument("Selects what to compact and how to summarise it.")
        ] = _EMPTY_INPUT,
    ) -> PendingResult:
        settings = vars(input).copy()
        block_ids = settings.pop("block_ids")
        return compactions.start_compaction(
            info.context, conversation_id, planning.CompactionRequest(**settings), block_ids
        )

    @_declare_mutation(
        Compaction | None,
        "Starts auto-compaction if the conversation has reached its threshold. It returns the "
        "compaction that is still running after `waitSeconds`, or null if there is none.",
    )
    def auto_compact(
        self,
        info: Info,
        conversation_id: ConversationId,
        wait_seconds: Annotated[
            float, argument("Waits up to this many seconds, from 0 to 60, for the compaction.")
        ] = 0,
    ) -> PendingResult:
        return compactions.start_compaction_if_due(info.context, conversation_id, wait_seconds)

    @_declare_mutation(
        Compaction,
        "Replaces the summary of an unconfirmed compaction, and recomputes its token counts and "
        "fidelity report.",
    )
    def edit_compaction_summary(
        self,
        info: Info,
        id: CompactionId,
        summary: Annotated[str, argument("Provide the new summary.")],
        if_version: IfVersion = None,
    ) -> PendingResult:
        return compactions.edit_summary(info.context, id, summary, if_version)

    @_declare_mutation(
        Compaction,
        "Selects the sources again and generates a new summary. An omitted argument keeps its "
        "previous value.",
    )
    def regenerate_compaction(
        self,
        info: Info,
        id: CompactionId,
        size: Annotated[CompactionSize | None, argument("Replaces the summary size.")] = None,
        max_tokens: Annotated[
            int | None, argument("Replaces the maximum number of tokens in the summary.")
        ] = None,
        instructions: Annotated[
            str | None, argument("Replaces the instructions. An empty string removes them.")
        ] = None,
        model: Annotated[
            str | None, argument('Replaces the model. The built-in summariser is named "embedded".')
        ] = None,
        keep_recent: Annotated[
            int | None, argument("Replaces the number of recent messages to exclude.")
        ] = None,
    ) -> PendingResult:
        overrides = planning.AttemptOverrides(size, max_tokens, instructions, model, keep_recent)
        return compactions.regenerate_compaction(info.context, id, overrides)

    @_declare_mutation(
        Compaction, "Applies a compaction, so that its summary replaces its sources in the prompt."
    )
    def confirm_compaction(
        self, info: Info, id: CompactionId, if_version: IfVersion = None
    ) -> PendingResult:
        return compactions.confirm_compaction(info.context, id, if_version)

    @_declare_mutation(
        Compaction,
        "Stops generating the summary and restores the previous preview. If there is no previous "
        "preview, it cancels the compaction.",
    )
    def stop_compaction(self, info: Info, id: CompactionId) -> PendingResult:
        return compactions.stop_compaction(info.context, id)

    @_declare_mutation(Compaction, "Cancels a compaction that has not been applied.")
    def cancel_compaction(self, info: Info, id: CompactionId) -> PendingResult:
        return compactions.cancel_compaction(info.context, id)

    @_declare_mutation(
        Compaction,
        "Restores the sources of an applied compaction. Messages that were appended later are "
        "kept.",
    )
    def undo_compaction(self, info: Info, id: CompactionId) -> PendingResult:
        return compactions.undo_compaction(info.context, id)

    @_declare_mutation(
        Message,
        "Requests a reply from the model and returns it while it is still streaming. Subscribe "
        "to `replyStream` to receive the text.",
    )
    def send_message(
        self,
        info: Info,
        conversation_id: ConversationId,
        content: Annotated[
            str | None,
            argument("Appends a user message with this text before requesting the reply."),
        ] = None,
        idempotency_key: IdempotencyKey = None,
    ) -> PendingResult:
        return replies.send_message(info.context, conversation_id, content, idempotency_key)

    @_declare_mutation(
        Message,
        "Generates the latest reply again, or retries a failed reply. The previous reply moves "
        "to an inactive branch.",
    )
    def regenerate_reply(self, info: Info, id: MessageId) -> PendingResult:
        return replies.regenerate_reply(info.context, id)

    @_declare_mutation(Message, "Stops a streaming reply and keeps its partial text.")
    def stop_reply(self, info: Info, id: MessageId) -> PendingResult:
        return replies.stop_reply(info.context, id)

    @_declare_mutation(
        ImportResult,
        "Imports conversations from a chat product's export, a Threadfold export or a list of "
        "chat messages. A conversation that cannot be imported is skipped.",
    )
    def import_conversations(
        self,
        info: Info,
        file: Annotated[inputs.FileInput, argument("Provide a ZIP, JSON or JSON Lines file.")],
    ) -> PendingResult:
        return imports.import_file(info.context, file.to_file())
