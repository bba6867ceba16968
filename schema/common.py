"""The scalars, enums and small types that the other schema modules share.

Objects are resolved from the records in `core`, so a field with no resolver reads the record's
attribute of the same name.
"""

from enum import Enum, StrEnum
from typing import Annotated, Any, NewType

import orjson
import strawberry

from ..core import errors, records, versions
from ..core.formats.items import MessageFormat
from ..core.values import to_datetime
from ..domain.import_export.exports import ExportFormat

JSON = NewType("JSON", object)
ChatMessage = NewType("ChatMessage", object)
DateTime = NewType("DateTime", int)


def _format_timestamp(microseconds: int) -> str:
    return to_datetime(microseconds).isoformat()


# JSON is stored as text and is copied into the response without being parsed.
SCALARS: dict[object, Any] = {
    JSON: strawberry.scalar(
        name="JSON", description="This scalar holds any JSON value.", serialize=orjson.Fragment
    ),
    ChatMessage: strawberry.scalar(
        name="ChatMessage",
        description="A message is a JSON object in the OpenAI Chat Completions format or, on "
        "input, in the format that the `format` argument names. Content parts, tool "
        "calls and provider fields are returned unchanged, except that the role is "
        "converted to lower case, and NUL characters and unpaired surrogates become "
        "U+FFFD. An input message may also have `created_at` (ISO 8601) and "
        "`metadata`, which are stored but never sent to a model.",
        serialize=orjson.Fragment,
    ),
    DateTime: strawberry.scalar(
        name="DateTime",
        description="A timestamp is an ISO 8601 string in UTC.",
        serialize=_format_timestamp,
    ),
}


def field(description: str, **options: Any) -> Any:
    return strawberry.field(description=description, **options)


def argument(description: str, **options: Any) -> Any:
    return strawberry.argument(description=description, **options)


ResultLimit = Annotated[int, argument("Returns at most this many results. The maximum is 500.")]
First = Annotated[
    int | None,
    argument("Returns at most this many items. The default is 50, and the maximum is 500."),
]
After = Annotated[str | None, argument("Returns only the items after this cursor.")]


def create_version_field() -> Any:
    return field(
        "This opaque value changes whenever the text changes. Pass it as `ifVersion` to avoid "
        "overwriting a concurrent edit.",
        resolver=lambda root: versions.compute_version(root),
    )


def _register_enum(enum: type[Enum], description: str, **value_descriptions: str) -> None:
    for value in strawberry.enum(enum, description=description).__strawberry_definition__.values:  # pyright: ignore[reportAttributeAccessIssue]
        value.description = value_descriptions[value.name]


class MessageRole(StrEnum):
    SYSTEM = "system"
    DEVELOPER = "developer"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


_register_enum(
    MessageFormat,
    "A message format selects the provider API that input messages or a prompt conform to.",
    CHAT="Messages conform to the OpenAI Chat Completions API.",
    RESPONSES="Messages are items of the OpenAI Responses API.",
    ANTHROPIC="Messages conform to the Anthropic Messages API.",
)
_register_enum(
    MessageRole,
    "A role identifies the author of a message.",
    SYSTEM="The message is a system instruction, which every prompt includes.",
    DEVELOPER="The message is a developer instruction, which every prompt includes.",
    USER="The user wrote the message. Summaries also have this role.",
    ASSISTANT="The model wrote the message.",
    TOOL="The message is the result of a tool call.",
)
_register_enum(
    records.MessageStatus,
    "The status shows whether a message is complete. Prompts and summaries include only "
    "committed messages.",
    COMMITTED="The message is complete.",
    STREAMING="The message is a reply that the model is still generating.",
    FAILED="The message is a reply that failed. It keeps its partial text.",
)
_register_enum(
    records.WindowSize,
    "The window size sets how many of the most recent messages a prompt includes.",
    SHORT="The window holds the last 10 messages.",
    MEDIUM="The window holds the last 25 messages. This is the default.",
    LONG="The window holds the last 50 messages.",
    FULL="The window holds every message that fits the token budget.",
)
_register_enum(
    records.WindowMode,
    "The window mode sets how the start of the window advances as messages are appended.",
    SLIDING="The start advances with every message. This is the default.",
    STEPPED="The start advances several messages at a time, so that the provider's prompt cache "
    "stays valid between steps.",
)
_register_enum(
    records.RecallScope,
    "Recall adds relevant older messages to a prompt. Its scope sets which conversations it "
    "searches.",
    CONVERSATION="Recall searches only this conversation. This is the default.",
    OWNER="Recall also searches the other conversations of the same owner.",
)
_register_enum(
    records.BlockKind,
    "The kind identifies where a context block's text comes from. All kinds except TEXT and "
    "DOCUMENT are live, which means that the server fetches their text again when it builds a "
    "prompt.",
    TEXT="The block holds text that you provide.",
    DOCUMENT="The block holds the text of a PDF, DOCX, XLSX, PPTX, HTML, Markdown, CSV or plain "
    "text file.",
    REPOSITORY="The block is fetched from a GitHub repository, directory or file.",
    URL="The block is fetched from a public web page or document.",
    HUBSPOT="The block is fetched from a HubSpot CRM record.",
    SHAREPOINT="The block is fetched from a file in SharePoint or OneDrive.",
    GOOGLE_DRIVE="The block is fetched from a file in Google Drive.",
)
_register_enum(
    records.CompactionSize,
    "The compaction size sets a summary's length relative to the text that it replaces.",
    SMALL="The summary saves 70-90% of the tokens.",
    MEDIUM="The summary saves 50-75% of the tokens.",
    LARGE="The summary saves 30-60% of the tokens.",
)
_register_enum(
    records.CompactionStatus,
    "The status is the current state of a compaction's lifecycle.",
    RUNNING="The summary is being generated.",
    READY="The summary can be previewed, edited or confirmed. The prompt has not changed yet.",
    APPLIED="The summary replaces its source messages or blocks in the prompt.",
    UNDONE="The compaction was undone, and its source messages or blocks were restored.",
    CANCELLED="The compaction was cancelled before it was applied.",
    FAILED="No summary was generated. The `error` field gives the reason.",
)
_register_enum(
    records.CompactionStage,
    "The stage is the step that a running compaction has reached.",
    QUEUED="The compaction is waiting in the job queue.",
    READING="The source messages or blocks are being read.",
    SUMMARIZING="The summary is being generated.",
    CHECKING="The summary's exact details are being checked against its sources.",
    FINISHED="The compaction is no longer running. Its `status` gives the outcome.",
)
_register_enum(
    records.ChangeKind,
    "The kind identifies what changed in a conversation.",
    CONVERSATION_UPDATED="The conversation's settings changed. This is also the first event, and "
    "it follows any missed events, so refetch the data that you display.",
    CONVERSATION_DELETED="The conversation was deleted, and the subscription ends.",
    MESSAGES_ADDED="The `messages` were appended, or restored from an inactive branch.",
    MESSAGES_UPDATED="The `messages` were edited, pinned or unpinned, or finished streaming.",
    MESSAGES_DELETED="The messages in `removedIds` were deleted or moved to an inactive branch.",
    BLOCKS_CHANGED="The `block` was added or changed, and the blocks in `removedIds` are no "
    "longer in `contextBlocks`.",
    COMPACTION_CHANGED="The status or summary of the `compaction` changed.",
)
_register_enum(
    ExportFormat,
    "The export format selects the type of file that an export produces.",
    JSON="The export is lossless JSON, and importing it produces an identical prompt.",
    MARKDOWN="The export is a human-readable Markdown document.",
)
_register_enum(
    errors.ErrorCode,
    "An error code classifies a failure. GraphQL errors have one in `extensions.code`.",
    UNAUTHENTICATED="The request has no valid API key or user JWT.",
    FORBIDDEN="The operation requires an API key, but the request used a user JWT.",
    NOT_FOUND="No object that the caller can access has this id.",
    INVALID_INPUT="The request is malformed.",
    LIMIT_EXCEEDED="The request exceeds a documented limit.",
    PIN_LIMIT="The conversation already has the maximum of five pins.",
    CONTEXT_OVERFLOW="The content that every prompt must include exceeds the token budget.",
    NOTHING_TO_COMPACT="There are too few messages or blocks to compact, or a summary would save "
    "no tokens.",
    STALE_PREVIEW="A source message or block changed after the summary was generated.",
    CONFLICT="The operation conflicts with the object's current state.",
    NO_MODEL="The requested model is not configured on the server.",
    MODEL_FAILED="The request to the model failed.",
    SOURCE_FAILED="The source of a live block is not allowed or cannot be fetched.",
    UNAVAILABLE="The database is unavailable or full, or the server is shutting down. Retry the "
    "request.",
    INTERNAL="An unexpected error occurred. The server's log has the details.",
)


@strawberry.interface(description="A node is an object that the `node` query can fetch by its id.")
class Node:
    id: strawberry.ID = field("The id is opaque and is unique across all types.")


@strawberry.type(description="A failure explains why an operation did not succeed.")
class Failure:
    code: errors.ErrorCode = field("The code classifies the failure.")
    message: str = field("The message describes the cause and how to fix it.")


@strawberry.type(description="Usage is the token consumption that a model's provider reported.")
class ModelUsage:
    input_tokens: int = field("The model read this many tokens.")
    output_tokens: int = field("The model generated this many tokens.")
    cost: float | None = field(
        "The cost is in US dollars. It is null if the model's price is unknown."
    )


@strawberry.type(description="Page info holds the cursors and flags for requesting adjacent pages.")
class PageInfo:
    has_next_page: bool = field("This is true if there are items after this page.")
    has_previous_page: bool = field("This is true if there are items before this page.")
    start_cursor: str | None = field(
        "This is the cursor of the page's first item, or null if the page is empty."
    )
    end_cursor: str | None = field(
        "This is the cursor of the page's last item, or null if the page is empty."
    )


@strawberry.type(description="An edge pairs a list item with its cursor.")
class Edge[Item]:
    cursor: str = field("Pass this cursor as `after` or `before` to paginate from this item.")
    node: Item = field("This is the list item.")


@strawberry.type(description="A connection is one page of a list.")
class Connection[Item]:
    edges: list[Edge[Item]] = field("Lists the page's items with their cursors.")
    nodes: list[Item] = field("Lists the page's items without their cursors.")
    page_info: PageInfo = field("Returns the cursors and flags for requesting adjacent pages.")
    total_count: int = field("Counts the items on all pages of the list.")
