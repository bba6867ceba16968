"""Encoding a prompt in a provider's request format.

Each function raises `ContextOverflow` if the prompt does not fit.
"""

import json
from collections.abc import Callable, Sequence

from ..errors import ContextOverflow
from ..formats import anthropic, cache_breakpoints, responses
from ..formats.chat import ChatMessage
from ..formats.items import ANTHROPIC, CHAT, RESPONSES, Item
from ..values import to_json
from .accounting import describe_overflow
from .assembly import Prompt
from .caching import add_cache_breakpoints
from .entries import PromptEntry
from .instructions import order_instructions
from .normalization import Normalizer
from .window import will_slide_next_turn


def serialize_chat_messages(prompt: Prompt) -> list[str]:
    """Return each chat message as JSON."""
    _check_fit(prompt)
    return _serialize_entries(prompt.chat_entries)


def serialize_request(prompt: Prompt, format: str) -> str:
    """Return the arguments for the provider's SDK as a JSON object."""
    if format == CHAT:
        return f'{{"messages":[{",".join(serialize_chat_messages(prompt))}]}}'

    def convert_entry(
        entry: PromptEntry, from_chat: Callable[[ChatMessage], list[Item]]
    ) -> list[Item]:
        return [entry.item] if entry.format == format else from_chat(entry.chat_message)

    entries = _normalize_for_format(prompt, format, with_breakpoints=format == ANTHROPIC)
    if format == RESPONSES:
        return responses.build_request(
            item for entry in entries for item in convert_entry(entry, responses.from_chat)
        )
    return anthropic.build_request(
        (item, bool(entry.message and entry.message.continues), entry.has_cache_breakpoint)
        for entry in entries
        for item in convert_entry(entry, anthropic.from_chat)
    )


def build_litellm_messages(prompt: Prompt) -> list[ChatMessage]:
    """Return the chat messages, with cache breakpoints if the model family requires them."""
    if not prompt.options.family.requires_cache_breakpoints:
        return json.loads(f"[{','.join(serialize_chat_messages(prompt))}]")
    entries = _normalize_for_format(prompt, CHAT, with_breakpoints=True)
    messages = list(map(json.loads, _serialize_entries(entries)))
    pairs = zip(messages, entries, strict=True)
    cache_breakpoints.add_breakpoints(
        messages, [message for message, entry in pairs if entry.has_cache_breakpoint]
    )
    return messages


def _check_fit(prompt: Prompt) -> None:
    if not prompt.fits:
        raise ContextOverflow(describe_overflow(prompt))


def _serialize_entries(entries: Sequence[PromptEntry]) -> list[str]:
    return [
        entry.body if entry.format == CHAT else to_json(entry.chat_message) for entry in entries
    ]


def _normalize_for_format(
    prompt: Prompt, format: str, *, with_breakpoints: bool
) -> list[PromptEntry]:
    _check_fit(prompt)
    options = prompt.options
    entries = order_instructions(prompt.entries, options.family, format)
    if with_breakpoints:
        will_slide = prompt.selection.is_window_truncated or will_slide_next_turn(
            prompt.inputs.conversation, options.window_size
        )
        entries = add_cache_breakpoints(entries, will_window_slide=will_slide)
    return Normalizer(options.family, format).normalize_entries(entries, options.for_reply)
