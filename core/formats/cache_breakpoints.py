"""Cache breakpoints, which make Claude cache a prompt's prefix, in chat or Anthropic messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from . import parts

FIELD = "cache_control"
# Anthropic refuses a request with more.
MAX_BREAKPOINTS = 4


def find_breakpoints(value: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the objects in the message `value` that have a cache breakpoint, in order."""
    for field in ("content", "tool_calls"):
        for child in parts.filter_objects(value.get(field)):
            yield from find_breakpoints(child)
    if value.get(FIELD):
        yield value


def add_breakpoints(messages: Sequence[dict[str, Any]], targets: Sequence[dict[str, Any]]) -> None:
    """Add a breakpoint to each message in `targets`.

    Only the first breakpoint and the latest breakpoints are kept.
    """
    # Breakpoints are added only after the caller's last one, because a one-hour breakpoint must not
    # follow a five-minute one.
    for message in reversed(messages):
        if any(find_breakpoints(message)):
            break
        if any(message is other for other in targets):
            _add_breakpoint(message)
    breakpoints = [block for message in messages for block in find_breakpoints(message)]
    for block in breakpoints[1 : 1 - MAX_BREAKPOINTS]:
        del block[FIELD]


def _add_breakpoint(message: dict[str, Any]) -> None:
    # LiteLLM reads the breakpoint of a tool result from the message itself.
    blocks = [message] if message["role"] == "tool" else parts.to_part_list(message.get("content"))
    if eligible_blocks := [block for block in blocks if not parts.is_thinking(block)]:
        eligible_blocks[-1][FIELD] = {"type": "ephemeral"}
        if message["role"] != "tool":
            message["content"] = blocks
