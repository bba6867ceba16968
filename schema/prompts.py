"""The prompt and its token counts."""

from typing import Annotated, Any

import strawberry

from ..core import records
from ..core.formats.items import MessageFormat
from ..core.prompt import accounting, serialization
from ..core.prompt.assembly import Prompt
from ..domain.searching import read_messages
from ..resolvers import prompts
from .common import JSON, ChatMessage, argument, field
from .engine.operation import Info
from .messages import Message


@strawberry.type(
    description="A token breakdown divides `PromptContext.tokens` among the parts of a prompt."
)
class TokenBreakdown:
    system_prompt: int = field(
        "Counts the tokens of the system prompt and of system and developer messages."
    )
    blocks: int = field("Counts the tokens of the enabled context blocks.")
    pins: int = field("Counts the tokens of the pinned messages.")
    summary: int = field("Counts the tokens of the summary.")
    window: int = field("Counts the tokens of all other messages.")
    recall: int = field("Counts the tokens of the recalled text.")


@strawberry.type(
    description="A prompt context is the prompt to send to the model next, with its token counts."
)
class PromptContext:
    chat_messages: list[ChatMessage] | None = field(
        "Lists the prompt's messages in the OpenAI Chat Completions format. If `fits` is false, "
        "this field is null and has a CONTEXT_OVERFLOW error.",
        resolver=lambda root: serialization.serialize_chat_messages(root),
    )

    @field(
        "Returns the prompt as arguments for a provider's SDK: `messages` (CHAT), `input` "
        "(RESPONSES), or `system` and `messages` (ANTHROPIC). It is null if `fits` is false.",
        graphql_type=JSON | None,
    )
    @staticmethod
    def request(
        root: Prompt,
        format: Annotated[
            MessageFormat, argument("Selects the provider's message format.")
        ] = MessageFormat.CHAT,
    ) -> Any:
        return prompts.serialize_request(root, format.value)

    @field(
        "Lists the prompt's summary, pinned messages and window messages, in order.",
        graphql_type=list[Message],
    )
    @staticmethod
    def messages(root: Prompt, info: Info) -> Any:
        return prompts.read_full_messages(info.context, root.messages)

    @field("Returns the oldest message in the window.", graphql_type=Message | None)
    @staticmethod
    def window_start(root: Prompt, info: Info) -> Any:
        return prompts.read_full_message(info.context, root.window_start)

    @field(
        "Returns the user message that the prompt includes from before the window, if there is "
        "one.",
        graphql_type=Message | None,
    )
    @staticmethod
    def task(root: Prompt, info: Info) -> Any:
        return prompts.read_full_message(info.context, root.task)

    @field(
        "Lists the complete messages that the recalled text quotes, in the order quoted.",
        graphql_type=list[Message],
    )
    @staticmethod
    async def recalled(root: Prompt, info: Info) -> list[records.Message]:
        # The messages are read only when this field is selected, because they may be very large.
        recall = root.selection.recall
        return await info.context.read(read_messages, recall.addresses) if recall else []

    tokens: int = field("Counts the tokens in the prompt.")
    token_budget: int = field("This is the effective token budget minus the reserved tokens.")
    fits: bool = field(
        "This is true if the content that every prompt must include fits the budget."
    )
    utilization: float = field(
        "This is `tokens` divided by `tokenBudget`.",
        resolver=lambda root: root.tokens / root.token_budget,
    )
    breakdown: TokenBreakdown = field(
        "Counts the tokens in each part of the prompt.",
        resolver=lambda root: accounting.compute_breakdown(root),
    )
    omitted_messages: int = field(
        "Counts the messages that the window or the budget excludes and that no summary replaces."
    )
    unfolded_tokens: int = field(
        "Counts the tokens that the prompt would have if it also included the `omittedMessages`.",
        resolver=lambda root: accounting.count_unfolded_tokens(root),
    )
    should_compact: bool = field(
        "This is true if `unfoldedTokens` has reached the auto-compaction threshold, or 75% of "
        "the budget if auto-compaction is disabled.",
        resolver=lambda root: accounting.should_compact(root),
    )
    compaction_can_help: bool = field(
        "This is false if the system prompt, blocks and pins alone reach the compaction threshold.",
        resolver=lambda root: accounting.can_compaction_help(root),
    )
    estimated_cost: float | None = field(
        "Estimates the prompt's cost in US dollars, if LiteLLM knows the model's input price. "
        "The estimate adjusts for the model's tokenizer, but not for cache discounts.",
        resolver=lambda root: accounting.estimate_cost(root),
    )
    warnings: list[str] = field(
        "Lists warnings about content that was truncated, dropped or is out of date.",
        resolver=lambda root: accounting.list_warnings(root),
    )
