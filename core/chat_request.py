"""A validated request to the chat endpoint."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from .formats import chat
from .formats.items import ValidatedItem


class History(NamedTuple):
    """A client's message history, to which a conversation is synced."""

    # The text of the leading system messages, or None if there are none.
    system_prompt: str | None
    # The remaining messages, which are validated but whose tokens are not counted yet.
    messages: Sequence[ValidatedItem]
    # The seq of the stored message that `messages` follow, if they are only a suffix.
    after_seq: int = 0
    # A chat client rewrites some old messages in every request, which must not start a branch.
    allows_rewrites: bool = False

    @classmethod
    def from_messages(cls, messages: Sequence[ValidatedItem]) -> History:
        leading = list(takewhile(lambda message: message.role in chat.INSTRUCTION_ROLES, messages))
        texts = [chat.extract_text(message.chat_message) for message in leading]
        return cls("\n\n".join(texts) if leading else None, messages[len(leading) :])


class RequestTraits(NamedTuple):
    """The API features of a request. A side request typically uses fewer features than a turn."""

    offers_tools: bool
    streams: bool

    def is_strict_subset_of(self, other: RequestTraits) -> bool:
        return self != other and all(a <= b for a, b in zip(self, other, strict=True))


class ModelParameters(NamedTuple):
    """The client's parameters for a model call. The defaults apply to server-initiated replies."""

    # The history as the client sent it, without its leading system messages.
    client_messages: Sequence[chat.ChatMessage] = ()
    max_tokens: int | None = None
    # Tools, sampling parameters and the like, under their Chat Completions names.
    values: Mapping[str, Any] = {}
    # The tokens that `tools` and `response_format` add to the prompt.
    token_count: int = 0


class ChatRequest(NamedTuple):
    model: str
    history: History
    parameters: ModelParameters
    traits: RequestTraits
    # The client's own ids for the chat and the user.
    chat_id: str | None = None
    owner: str | None = None
    # The client has declared that this is a side request, such as for a title.
    is_task: bool = False
    includes_usage: bool = False
