"""Messages, their order and their branches."""

import json
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import NamedTuple

from .. import ids
from ..errors import ErrorCode, Failure
from ..formats import chat, items
from ..usage import Usage
from ..values import to_json

# The difference between consecutive seqs, which leaves gaps for summaries.
SEQ_STEP = 2**16


def seq_to_number(seq: int) -> int:
    """Return the 1-based message number of `seq`. A summary has the preceding message's number."""
    return seq // SEQ_STEP


def number_to_seq(number: int) -> int:
    return number * SEQ_STEP


class MessageStatus(StrEnum):
    COMMITTED = "COMMITTED"
    STREAMING = "STREAMING"
    FAILED = "FAILED"


@dataclass(frozen=True, slots=True)
class Reply:
    """The generation details of a message that the server requested from a model."""

    # The id of the replica that is generating the reply.
    writer: str | None = None
    # The seq of the reply that this one replaces.
    replaces: int | None = None
    usage: Usage | None = None
    error: Failure | None = None
    finish_reason: str | None = None
    # The model and tools of the call that generated the reply, if known. See `Completion`.
    model: str | None = None
    tools_digest: str | None = None

    def encode(self) -> str:
        return to_json(asdict(self))

    @classmethod
    def decode(cls, text: str | None) -> Reply:
        fields = json.loads(text or "{}")
        usage, error = fields.pop("usage", None), fields.pop("error", None)
        failure = error and Failure(ErrorCode(error["code"]), error["message"])
        return cls(**fields, usage=usage and Usage(**usage), error=failure)


class Message(NamedTuple):
    conversation_key: int
    seq: int
    role: str
    tokens: int
    created_at: int
    body: str
    status: str = MessageStatus.COMMITTED
    # The seq of the first message of its exchange: a tool call with its results, or reasoning with
    # the following item. In this field and the next ones, 0 means none.
    exchange: int = 0
    pinned: bool = False
    # Whether the message is pinned, an instruction, or the current summary.
    always_sent: bool = False
    summary_of: int = 0
    folded_by: int = 0
    # The number of the message's inactive branch, or 0 on the active branch.
    branch: int = 0
    metadata: str | None = None
    encoded_reply: str | None = None
    # The format of `body`, which is the item as the caller sent it.
    format: str = items.CHAT
    # Whether the message and its predecessor are one Anthropic message, or one step of a response.
    continues: bool = False
    # The remaining fields are derived from `body`, so that a prompt need not parse it. `plain`
    # means that every model accepts the message without normalization.
    plain: bool = True
    # The size of `body` in bytes.
    size: int = 0
    images: int = 0
    # JSON: the ids of its tool calls, or of the call that it answers.
    encoded_call_ids: str | None = None
    # The short form: a clipped tool result, a user message without media, or a reply without
    # thinking.
    short_tokens: int = 0
    short_body: str | None = None

    @property
    def number(self) -> int:
        return seq_to_number(self.seq)

    @property
    def row_length(self) -> int:
        """The number of characters in `body` and `metadata`."""
        return len(self.body) + len(self.metadata or "")

    @property
    def holds_pin(self) -> bool:
        """Whether the message counts toward the pin limit. A tool exchange counts only once."""
        return bool(self.pinned) and self.exchange in (0, self.seq)

    @property
    def active(self) -> bool:
        return self.status == MessageStatus.COMMITTED and not (self.folded_by or self.branch)

    @property
    def id(self) -> str:
        id = ids.format_child_id(ids.Kind.MESSAGE, self.conversation_key, self.seq)
        # After an undo, another summary can reuse the seq.
        return f"{id}_{self.summary_of:x}" if self.summary_of else id

    @property
    def item(self) -> items.Item:
        return json.loads(self.body)

    @property
    def chat_message(self) -> chat.ChatMessage:
        return items.FORMATS[self.format].to_chat(self.item)

    @property
    def chat_body(self) -> str:
        return self.body if self.format == items.CHAT else to_json(self.chat_message)

    @property
    def has_signed_thinking(self) -> bool:
        """Whether the message has thinking blocks, which are signed for the preceding prompt."""
        return self.role == "assistant" and self.short_body is not None

    @property
    def clippable(self) -> bool:
        return self.role == "tool" and self.short_body is not None and not self.pinned

    @property
    def content(self) -> str:
        return chat.extract_text(self.chat_message)

    @property
    def from_user(self) -> bool:
        return self.role == "user" and not self.summary_of

    @property
    def starts_turn(self) -> bool:
        """Whether the message is a user's request, not text that accompanies tool results."""
        return self.from_user and not self.continues

    @property
    def in_dialogue(self) -> bool:
        return not self.summary_of and self.role not in chat.INSTRUCTION_ROLES

    @property
    def reply(self) -> Reply:
        return Reply.decode(self.encoded_reply)

    @property
    def usage(self) -> Usage | None:
        return self.reply.usage

    @property
    def error(self) -> Failure | None:
        return self.reply.error

    @property
    def finish_reason(self) -> str | None:
        return self.reply.finish_reason


class Branch(NamedTuple):
    """An inactive branch: a sequence of messages detached from the active branch together."""

    conversation_key: int
    number: int
    # The fork point: the seq of the preceding message on any branch, or 0 if there is none.
    after_seq: int
    created_at: int

    @property
    def id(self) -> str:
        return ids.format_child_id(ids.Kind.BRANCH, self.conversation_key, self.number)
