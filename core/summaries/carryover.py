"""Copying manual text from earlier summaries into a new summary, without rewriting the text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import ContextOverflow
from ..tokens import count_tokens
from .extractive.embedded import remove_quote_headings
from .fidelity.changes import find_value_changes
from .fidelity.statements import (
    format_quote,
    split_source_turns,
    split_statements,
    split_summary_turns,
)
from .manual_edits import split_summary
from .request import Source, Span, SummaryRequest

_SEPARATOR = "\n\n"
# The separator, and a margin because joined texts can tokenize differently.
_SEPARATOR_TOKENS = 2
# If manual text leaves less than this fraction of `max_tokens`, the summary exceeds that limit.
_MIN_GENERATED_FRACTION = 0.25
# The fraction of the generated text's tokens that updates to manual text may take.
_MAX_UPDATE_FRACTION = 0.5


@dataclass(frozen=True, slots=True)
class Carryover:
    # The summariser's input, without the manual text and with `max_tokens` reduced to leave space.
    request: SummaryRequest
    manual_text: str = ""
    # Later statements that change something in `manual_text`, each as (its text, its quote).
    updates: Sequence[tuple[str, str]] = ()

    @property
    def manual_spans(self) -> list[Span]:
        return [(0, len(self.manual_text))] if self.manual_text else []

    def build_summary(self, generated_text: str) -> str:
        quotes = [quote for text, quote in self.updates if text not in generated_text]
        return _SEPARATOR.join(filter(None, [self.manual_text, *quotes, generated_text]))


def plan_carryover(request: SummaryRequest) -> Carryover:
    passages, sources = list[str](), list[Source]()
    for source in request.sources:
        manual, generated = split_summary(source.text, source.manual_spans)
        if source.kind == "summary":
            generated = remove_quote_headings(generated)
        passages += manual
        sources.append(replace(source, text=generated, manual_spans=()))
    if not passages:
        return Carryover(replace(request, sources=sources))

    manual_text = _SEPARATOR.join(passages)
    max_tokens = _compute_max_generated_tokens(
        request, count_tokens(manual_text) + _SEPARATOR_TOKENS
    )
    updates, min_generated_tokens = list[tuple[str, str]](), max_tokens * (1 - _MAX_UPDATE_FRACTION)
    for text, quote in dict(_find_updates(manual_text, sources)).items():
        if (
            remaining := max_tokens - count_tokens(quote) - _SEPARATOR_TOKENS
        ) >= min_generated_tokens:
            updates.append((text, quote))
            max_tokens = remaining
    # Like a pin, manual text is context for the sources and need not be repeated.
    background = replace(request.background, pins=[manual_text, *request.background.pins])
    reduced = replace(request, sources=sources, max_tokens=max_tokens, background=background)
    return Carryover(reduced, manual_text, updates)


def _compute_max_generated_tokens(request: SummaryRequest, manual_tokens: int) -> int:
    remaining = request.max_tokens - manual_tokens
    if remaining > request.max_tokens * _MIN_GENERATED_FRACTION:
        return remaining
    hard_max_tokens = max(request.hard_max_tokens, request.max_tokens)
    if manual_tokens >= hard_max_tokens:
        raise ContextOverflow(
            f"The manual edits of the earlier summary take {manual_tokens:,} tokens, and at most "
            f"{hard_max_tokens:,} are available for the new summary. Shorten the edits, or raise "
            "`tokenBudget`."
        )
    return min(request.max_tokens // 2 + 1, hard_max_tokens - manual_tokens)


def _find_updates(manual_text: str, sources: Sequence[Source]) -> Iterator[tuple[str, str]]:
    """Yield the text and quote of each later statement that changes part of `manual_text`.

    Manual text is never dropped, so the summary must also include these updates.
    """
    manual = [
        statement
        for turn in split_summary_turns(manual_text, sources)
        for statement in split_statements(turn if turn.speaker else replace(turn, kind="user"))
    ]
    others = [other for turn in split_source_turns(sources) for other in split_statements(turn)]
    changes = find_value_changes([*manual, *others])
    for statement in manual:
        if (update := changes.find_last_update(statement)) and update.text not in manual_text:
            yield update.text, format_quote([(update.turn, update.text)])
