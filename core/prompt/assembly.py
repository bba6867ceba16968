"""Assembling a `Prompt`, which `accounting.py` measures and `serialization.py` encodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..formats.items import CHAT
from ..records import Message
from ..values import to_json
from . import shortening
from .budget import Selection
from .entries import Category, PromptEntry, Unit
from .families import NO_MODEL, ModelFamily
from .instructions import order_instructions
from .normalization import Normalizer
from .window import PromptInputs, count_omitted_messages


class PromptOptions(NamedTuple):
    """The effective settings of one prompt."""

    window_size: str
    # Excludes `reserved_tokens`.
    token_budget: int
    recall_tokens: int = 0
    recall_query: str | None = None
    input_price: float | None = None
    family: ModelFamily = NO_MODEL
    reserved_tokens: int = 0
    # The server will request a reply, so the prompt must not end with an assistant message.
    for_reply: bool = False
    # The digest of the request's tool definitions, if they are known.
    tools_digest: str | None = None


@dataclass(slots=True)
class Prompt:
    """The assembled input of the next model call."""

    inputs: PromptInputs
    options: PromptOptions
    selection: Selection
    # The entries in conversation order, with their final bodies, before normalization.
    entries: Sequence[PromptEntry]
    # The entries after normalization for the chat format, and the tokens that this added.
    chat_entries: Sequence[PromptEntry]
    normalization_tokens: Mapping[Category, int]
    tokens: int

    @property
    def token_budget(self) -> int:
        return self.options.token_budget

    @property
    def fits(self) -> bool:
        return self.tokens <= self.token_budget and not self.selection.exceeds_request_limits

    @property
    def units(self) -> Sequence[Unit]:
        return self.selection.units

    @property
    def messages(self) -> list[Message]:
        """The stored messages of the prompt, each as a `ShortMessage`."""
        return self.selection.messages

    @property
    def omitted_messages(self) -> int:
        return count_omitted_messages(self.inputs, self.units)

    @property
    def drops_window_messages(self) -> bool:
        """Whether messages of the window were dropped to fit the budget."""
        return self.selection.is_window_truncated and bool(self.omitted_messages)

    @property
    def window_start(self) -> Message | None:
        window = self.inputs.window
        # An older call that is included only for its late result does not start the window.
        heads = (unit.head for unit in self.units if unit.in_window and unit.head.in_dialogue)
        return next(
            (row for row in heads if row.seq >= (window[0].exchange or window[0].seq)), None
        )

    @property
    def task(self) -> Message | None:
        """The latest unpinned user message that is included from before the window."""
        heads = (unit.head for unit in reversed(self.units) if not unit.in_window)
        return next((row for row in heads if row.starts_turn and not row.pinned), None)


def list_required_full_bodies(selection: Selection) -> list[int]:
    """Return the seqs of the messages in `selection` that need their full body loaded."""
    return [
        row.seq
        for entry in selection.large_entries
        if entry.has_short_form and (row := entry.message)
        if not entry.is_shortened or entry.tokens > row.short_tokens
    ]


def assemble_prompt(
    inputs: PromptInputs,
    options: PromptOptions,
    leading_entries: list[PromptEntry],
    selection: Selection,
    full_bodies: Mapping[int, str],
) -> Prompt:
    """Order and normalize the entries. `full_bodies` maps `list_required_full_bodies` to JSON."""
    entries = leading_entries + selection.entries
    if full_bodies:
        entries = [_apply_full_body(entry, full_bodies) for entry in entries]
    if selection.recall:
        entries.insert(_find_task_index(entries, inputs.latest_task), selection.recall.entry)
    normalizer = Normalizer(options.family, CHAT)
    ordered = order_instructions(entries, options.family, CHAT)
    chat_entries = normalizer.normalize_entries(ordered, options.for_reply)
    tokens = sum([entry.tokens for entry in entries]) + sum(normalizer.added_tokens.values())
    return Prompt(
        inputs, options, selection, entries, chat_entries, normalizer.added_tokens, tokens
    )


def _apply_full_body(entry: PromptEntry, full_bodies: Mapping[int, str]) -> PromptEntry:
    """Return `entry` with its full body, truncated to `entry.tokens` if it is shortened."""
    if not (row := entry.message) or row.seq not in full_bodies:
        return entry
    entry = entry.copy()
    entry.body = full_bodies[row.seq]
    if entry.is_shortened:
        item, entry.tokens = shortening.truncate_tool_result(
            entry.item, row.format, row.tokens, entry.tokens
        )
        entry.body = to_json(item)
    return entry


def _find_task_index(entries: list[PromptEntry], task: Message | None) -> int:
    """Return the index of `task` in `entries`, or `len(entries)` if `task` is absent."""
    indexes = (
        index
        for index, entry in enumerate(entries)
        if task and entry.message and entry.message.seq == task.seq
    )
    return next(indexes, len(entries))
