"""Replacing stored assistant messages in a prompt with the copies that a chat client resends."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from .drafts import derive_content
from .formats import chat, reasoning
from .formats.canonical import canonicalize_client_copy
from .formats.chat import ChatMessage
from .formats.items import CHAT
from .prompt.entries import ShortMessage
from .prompt.families import ModelFamily, get_model_family
from .prompt.window import PromptInputs
from .records import Message


class ClientHistory(NamedTuple):
    model: str
    messages: Sequence[ChatMessage]


def apply_client_history(
    inputs: PromptInputs,
    history: ClientHistory,
    read_bodies: Callable[[list[int]], Mapping[int, str]],
) -> tuple[PromptInputs, dict[int, str]]:
    """Return `inputs` with the client's messages, and the replaced rows' bodies by seq."""
    all_rows = (*inputs.always_sent, *inputs.exchanges, *inputs.window)
    rows = {row.seq: row for row in all_rows if row.role == "assistant" and row.format == CHAT}
    if not rows:
        return inputs, {}
    shortened_seqs = [seq for seq, row in rows.items() if row.short_body]
    full_bodies = read_bodies(shortened_seqs) if shortened_seqs else {}
    client_messages: dict[Hashable, list[ChatMessage]] = defaultdict(list)
    for message in history.messages:
        if message["role"] == "assistant":
            client_messages[canonicalize_client_copy(message)].append(message)

    replacements: dict[int, Message] = {}
    in_tool_loop = True
    # Newest first, so that repeated texts and call ids are paired in order.
    for seq, row in sorted(rows.items(), reverse=True):
        stored = json.loads(full_bodies.get(seq, row.body))
        in_tool_loop = in_tool_loop and bool(stored.get("tool_calls"))
        if not (candidates := client_messages.get(canonicalize_client_copy(stored))):
            continue
        message = _remove_null_fields(candidates.pop())
        if (
            message != stored
            and message.get("tool_calls")
            and row.reply.model in (None, history.model)
        ):
            message = _restore_required_fields(message, stored, history.model, in_tool_loop)
        if message != stored:
            replacements[seq] = row._replace(**derive_content(message)._asdict())

    short_rows = {seq: ShortMessage.from_message(row) for seq, row in replacements.items()}

    def replace_rows(old_rows: Sequence[ShortMessage]) -> list[ShortMessage]:
        return [short_rows.get(row.seq, row) for row in old_rows]

    inputs = inputs._replace(
        window=replace_rows(inputs.window),
        always_sent=replace_rows(inputs.always_sent),
        exchanges=replace_rows(inputs.exchanges),
    )
    return inputs, {seq: row.body for seq, row in replacements.items()}


def _remove_null_fields(message: ChatMessage) -> ChatMessage:
    """Remove the null values that SDKs serialize for unset fields."""
    return {
        name: value for name, value in message.items() if value is not None or name == "content"
    }


def _restore_required_fields(
    message: ChatMessage, stored: ChatMessage, model: str, in_tool_loop: bool
) -> ChatMessage:
    """Return `message` with the signatures and reasoning of `stored` that providers require.

    Prompt fitting later removes any thinking blocks that are no longer valid.
    """
    message = reasoning.restore_signatures(message, stored)
    if in_tool_loop:
        message = reasoning.restore_signed_thinking(message, stored)
    if get_model_family(model).requires_reasoning:
        message = reasoning.restore_reasoning_text(message, stored)
    return message


def is_accepted_prefill(
    message: ChatMessage, family: ModelFamily, parameters: Mapping[str, object]
) -> bool:
    """Return whether the model accepts `message` as a prefill at the end of the prompt."""
    if message["role"] != "assistant" or not chat.extract_text(message).strip():
        return False
    if parameters.get("continue_final_message") or (
        family.uses_mistral_rules and message.get("prefix")
    ):
        return True
    thinking = parameters.get("thinking") or parameters.get("reasoning_effort")
    # No Claude model takes a prefill while it thinks.
    is_thinking_claude = family.requires_cache_breakpoints and thinking not in (
        None,
        "none",
        {"type": "disabled"},
    )
    return family.accepts_prefill and not is_thinking_claude
