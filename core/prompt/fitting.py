"""Selecting the content of a prompt within its budget."""

from dataclasses import replace

from ..records import RecallScope, WindowSize
from . import budget, instructions, thinking, window
from .assembly import Prompt, PromptOptions
from .budget import Selection
from .recall import RecallResult
from .window import PromptInputs


class PromptFitter:
    """Selects the units of `inputs` that fit the budget left after recall and normalization."""

    def __init__(self, inputs: PromptInputs, options: PromptOptions) -> None:
        self.inputs = inputs = instructions.remove_expired_instructions(inputs)
        self.leading_entries = window.build_leading_entries(inputs)
        self._options = options
        self._available_tokens = options.token_budget - inputs.leading_tokens
        # All the units that can be sent if the token budget allows.
        self._candidates = budget.fit_request_limits(
            Selection(window.build_units(inputs), inputs.is_window_truncated), self.leading_entries
        )
        if thinking.has_signed_blocks(self._candidates.large_entries):
            self._remove_invalid_thinking()

    def select_units(self, recall_tokens: int = 0) -> Selection:
        """Return the units that fit together with `recall_tokens` of recalled text."""
        return budget.fit_token_budget(
            self._candidates, self._available_tokens - recall_tokens, self._options.token_budget
        )

    def compute_recall_budget(self) -> int:
        """Return the maximum tokens of recalled text.

        Recall is allocated the tokens that the window does not use. Unless the window is SHORT,
        recall can also take up to half of the tokens that remain after the required units.
        """
        units, options = self._candidates.units, self._options
        sizes = budget.compute_min_unit_tokens(units, self._available_tokens, options.token_budget)
        free_tokens = self._available_tokens - sum(sizes)
        if options.window_size != WindowSize.SHORT:
            required_tokens = sum(
                size for size, unit in zip(sizes, units, strict=True) if unit.is_required
            )
            free_tokens = max(free_tokens, (self._available_tokens - required_tokens) // 2)
        return min(options.recall_tokens, free_tokens)

    def select_with_recall(self, recall: RecallResult | None, recall_budget: int) -> Selection:
        """Select the units that fit together with `recall`.

        If `recall` quotes a selected message, select again with all of `recall_budget` reserved.
        """
        selection = self.select_units(recall.entry.tokens if recall else 0)
        if recall:
            addresses = {(row.conversation_key, row.seq) for row in selection.messages}
            if not addresses.isdisjoint(recall.addresses):
                selection = self.select_units(recall_budget)
        is_reduced = (
            recall_budget < self._options.recall_tokens
            and self._candidates.unit_tokens + recall_budget >= self._available_tokens
        )
        return replace(selection, recall=recall, is_recall_reduced=is_reduced)

    def reserve_normalization_tokens(self, prompt: Prompt) -> bool:
        """Reserve the tokens that normalization added, if `prompt` exceeds its budget as a result.

        Return whether the caller must repeat the selection.
        """
        if prompt.tokens <= prompt.token_budget:
            return False
        overhead = sum(prompt.normalization_tokens.values()) + self.inputs.leading_tokens
        if prompt.tokens - overhead > self._available_tokens:
            return False
        self._available_tokens = prompt.token_budget - overhead
        # The next selection drops content that the thinking signatures cover.
        thinking.remove_signed_blocks(self._candidates.units)
        return True

    def _remove_invalid_thinking(self) -> None:
        """Remove the thinking blocks whose signatures are bound to a different prompt prefix."""
        inputs, options, candidates = self.inputs, self._options, self._candidates
        units, changed_seq = candidates.units, inputs.conversation.rewritten_seq
        if omitted_count := window.count_omitted_messages(inputs, units):
            slide_seq = window.find_last_slide_seq(inputs.window, options.window_size)
            changed_seq = max(changed_seq, slide_seq)
        thinking.remove_signed_blocks(units, thinking.find_last_invalid_seq(units, changed_seq))
        if digest := options.tools_digest:
            thinking.remove_signed_blocks(units, thinking.find_last_tools_change(units, digest))
        # Recalled text changes on every turn, once there is any message to recall.
        can_recall = options.recall_tokens and (
            omitted_count
            or inputs.conversation.recall_scope == RecallScope.OWNER
            or any(unit.head.summary_of for unit in units)
        )
        is_reduced = candidates.is_window_truncated or candidates.is_media_removed
        if can_recall or is_reduced or candidates.unit_tokens > self._available_tokens:
            thinking.remove_signed_blocks(units)
