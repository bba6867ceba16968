"""The input of a summariser."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

# The start and end offsets of a part of a text.
type Span = tuple[int, int]


class SourceToolCall(NamedTuple):
    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Source:
    """A message or block that the summary replaces."""

    seq: int
    # A "summary" is an earlier summary, and a "document" is a context block.
    kind: Literal["user", "assistant", "tool", "summary", "document"]
    # The message's name, or else its role. For a block, its title.
    speaker: str
    # Includes the tool calls, one per line, as name(arguments).
    text: str
    created_at: datetime | None = None
    calls: tuple[SourceToolCall, ...] = ()
    # For a tool's result, the id of its call.
    tool_call_id: str | None = None
    # For an earlier summary, the parts of `text` that a person wrote.
    manual_spans: Sequence[Span] = ()
    # For a user message, false if it is text that was sent together with tool results.
    starts_turn: bool = True

    @property
    def text_without_calls(self) -> str:
        """The source's `text`, excluding its tool calls."""
        call_lines = "\n".join(f"{call.name}({call.arguments})" for call in self.calls)
        return self.text.removesuffix(call_lines)


@dataclass(frozen=True, slots=True)
class Background:
    """Content that remains in the prompt, and is given to the summariser only as context."""

    title: str = ""
    system_prompt: str = ""
    pins: Sequence[str] = ()
    block_titles: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class SummaryRequest:
    sources: Sequence[Source]
    max_tokens: int
    instructions: str | None = None
    background: Background = Background()
    # Manual text may take a summary past `max_tokens`, up to this limit.
    hard_max_tokens: int = 0
