"""The request and the result of a model call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

from .errors import ModelFailed
from .formats.chat import ChatMessage
from .usage import Usage
from .values import to_json


@dataclass(frozen=True, slots=True)
class CompletionRequest:
    model: str
    messages: list[ChatMessage]
    max_tokens: int
    # Tools, sampling and the like, as Chat Completions names them.
    parameters: Mapping[str, Any] = field(default_factory=dict)


def hash_tools(parameters: Mapping[str, Any]) -> str:
    """Return a digest of the `tools` parameter, to which Claude binds its thinking blocks."""
    tools = [
        {name: value for name, value in tool.items() if name != "cache_control"}
        for tool in parameters.get("tools", ())
    ]
    return sha256(to_json(tools, sort_keys=True).encode()).hexdigest()[:16]


class PartialCompletion(NamedTuple):
    """A reply that is still streaming."""

    text: str = ""
    reasoning: str = ""
    # The tokens so far by the server's own count, including tool calls.
    tokens: int = 0

    @property
    def message(self) -> ChatMessage:
        reasoning = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": "assistant", "content": self.text, **reasoning}


@dataclass(frozen=True, slots=True)
class Completion:
    # The assistant message to store, with its reasoning and its tool calls.
    message: ChatMessage
    text: str
    finish_reason: str
    usage: Usage
    # Cached and reasoning tokens, as Chat Completions reports them.
    usage_details: Mapping[str, Any] = field(default_factory=dict)
    # The call's model and tools. They determine whether the signatures are valid in a later call.
    model: str | None = None
    tools_digest: str | None = None

    @property
    def is_truncated(self) -> bool:
        return self.finish_reason == "length"

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.message.get("tool_calls"))


class CallFailed(ModelFailed):
    """Raised when a call fails at the provider."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        # The HTTP status with which the chat endpoint reports this failure.
        self.status = status
        # The provider's own `code`, `type` and `param`, which hold no secret.
        self.labels: dict[str, str] = {}

    def __str__(self) -> str:
        labels = ", ".join(f"{name} {value}" for name, value in self.labels.items())
        return super().__str__() + (f" The provider gave {labels}." if labels else "")


class WindowExceeded(CallFailed):
    """Raised when the prompt exceeds the model's context window. A shorter prompt can succeed."""
