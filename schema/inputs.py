"""The GraphQL input types."""

from typing import Any

import strawberry
from strawberry import UNSET

from ..core import records
from ..core.records import BlockKind, CompactionSize, RecallScope, WindowMode, WindowSize
from ..resolvers.blocks import UploadedFile
from .common import JSON, field


def _create_setting_field(description: str) -> Any:
    return field(description, default=UNSET)


def _create_optional_field(description: str) -> Any:
    return field(description, default=None)


@strawberry.input(
    description="These settings control when and how a conversation is compacted automatically."
)
class AutoCompactionInput:
    threshold: float = field(
        "Compaction starts when `unfoldedTokens` reaches this fraction of the token budget.",
        default=0.75,
    )
    size: CompactionSize = field(
        "Sets the size of the automatic summaries.", default=CompactionSize.MEDIUM
    )
    keep_recent: int = field(
        "Excludes this many of the most recent messages from compaction.", default=10
    )


@strawberry.input(
    description="This input changes a conversation's settings. An omitted field keeps its value, "
    "and null restores the default."
)
class UpdateConversationInput:
    title: str | None = _create_setting_field(
        "Sets the title. The default is the beginning of the first user message."
    )
    system_prompt: str | None = _create_setting_field(
        "Sets the system prompt, which comes first in every prompt."
    )
    model: str | None = _create_setting_field(
        "Sets the model, by its LiteLLM name. The default is the server's default model."
    )
    window_size: WindowSize | None = _create_setting_field(
        "Sets how many recent messages a prompt includes. The default is MEDIUM, or FULL for a "
        "conversation that is created with auto-compaction."
    )
    window_mode: WindowMode | None = _create_setting_field(
        "Sets how the start of the window advances. The default is SLIDING."
    )
    token_budget: int | None = _create_setting_field(
        "Sets the maximum number of tokens in a prompt. The default is the model's context "
        "window minus an allowance for the reply."
    )
    reserved_tokens: int | None = _create_setting_field(
        "Subtracts this many tokens from the budget, for content that your application adds to "
        "the prompt."
    )
    recall_tokens: int | None = _create_setting_field(
        "Sets the maximum number of tokens of relevant older text to recall into a prompt. "
        "Recall is disabled by default."
    )
    recall_scope: RecallScope | None = _create_setting_field(
        "Sets which conversations recall searches. The default is CONVERSATION."
    )
    auto_compaction: AutoCompactionInput | None = _create_setting_field(
        "Enables automatic compaction, which is disabled by default."
    )
    metadata: JSON | None = _create_setting_field("Stores arbitrary JSON for your application.")

    def to_settings(self) -> dict[str, Any]:
        """Return the fields that the request specified, including explicit nulls."""
        settings = {name: value for name, value in vars(self).items() if value is not UNSET}
        if auto_compaction := settings.get("auto_compaction"):
            settings["auto_compaction"] = records.AutoCompaction(**vars(auto_compaction))
        return settings


@strawberry.input(
    description="This input holds the settings of a new conversation. Every field is optional."
)
class CreateConversationInput(UpdateConversationInput):
    owner: str | None = _create_setting_field(
        "Sets the owner, which is your application's id for the conversation's user."
    )


@strawberry.input(description="This input uploads a file as part of the request.")
class FileInput:
    name: str = field("Provide the file's name, including its extension.")
    base64: str = field("Provide the file's bytes, encoded as base64.")
    encoding: str | None = _create_optional_field(
        "Names the encoding of a text file that is not Unicode, such as windows-1252."
    )

    def to_file(self) -> UploadedFile:
        return UploadedFile(self.name, self.base64, self.encoding)


@strawberry.input(
    description="This input defines a new context block. TEXT requires `content`, DOCUMENT "
    "requires `file` or `content`, and the live kinds require `source`."
)
class AddContextBlockInput:
    kind: BlockKind = field("Selects where the block's text comes from.", default=BlockKind.TEXT)
    title: str | None = _create_optional_field(
        "Sets the title. By default, it is derived from the text, file or source."
    )
    content: str | None = _create_optional_field("Provide the text of a TEXT or DOCUMENT block.")
    file: FileInput | None = _create_optional_field("Provide the file of a DOCUMENT block.")
    source: str | None = _create_optional_field(
        "Provide the URL of a live block, as a browser displays it."
    )


@strawberry.input(
    description="This input changes a context block. An omitted field keeps its value."
)
class UpdateContextBlockInput:
    title: str | None = _create_optional_field("Replaces the title.")
    content: str | None = _create_optional_field(
        "Replaces the text. The text of a live block cannot be replaced."
    )
    enabled: bool | None = _create_optional_field("Sets whether prompts include the block.")


@strawberry.input(description="This input selects what to compact and how to summarise it.")
class CompactionInput:
    size: CompactionSize = field(
        "Sets the summary's size relative to its sources.", default=CompactionSize.MEDIUM
    )
    max_tokens: int | None = _create_optional_field(
        "Sets the maximum number of tokens in the summary, overriding `size`."
    )
    instructions: str | None = _create_optional_field(
        "Tells the summariser what to prioritise or omit."
    )
    keep_recent: int = field(
        "Excludes this many of the most recent messages from compaction.", default=0
    )
    block_ids: list[strawberry.ID] | None = _create_optional_field(
        "Compacts these context blocks instead of the messages."
    )
    model: str | None = _create_optional_field(
        'Selects one of the server\'s `models`, or "embedded" for the built-in summariser.'
    )
    auto_confirm: bool = field(
        "If this is true, the summary is applied as soon as it is ready.", default=False
    )
