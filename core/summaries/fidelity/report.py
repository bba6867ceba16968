"""The fidelity report: the details that a summary omits, and those that no source supports."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..request import SummaryRequest
from .changes import ValueChanges, find_value_changes
from .details import ExactValue, extract_keys, is_common_word, is_supported
from .omissions import find_omitted_turns
from .statements import (
    SourceTurn,
    Statement,
    format_quote,
    split_source_turns,
    split_statements,
    split_summary_turns,
    truncate_around,
)

_MAX_LISTED_DETAILS = 500
# A detail's importance is the product of these weights, and grows with its number of turns.
_KIND_WEIGHTS = {"identifier": 3.0, "date": 3.0, "number": 2.5, "name": 2.0}
_ROLE_WEIGHTS = {"user": 4.0, "document": 2.0, "assistant": 1.0, "tool": 0.4}
_CODE_WEIGHT = 0.3
# In characters.
_MAX_OPENING_LENGTH, _MAX_SENTENCE_LENGTH, _MAX_MESSAGE_LENGTH = 80, 400, 1000


@dataclass(frozen=True, slots=True)
class Detail:
    text: str
    # The seq of the source that contains the detail, or None if no source does.
    seq: int | None = None
    speaker: str | None = None
    # The text to insert into the summary to restore the detail.
    quote: str | None = None


@dataclass(frozen=True, slots=True)
class Fidelity:
    total: int
    kept: int
    # Sorted by descending importance.
    missing: list[Detail]
    unsupported: list[Detail]
    # The first words of each user message that is omitted entirely, in order.
    omitted: list[Detail]
    omitted_count: int


class _Mention(NamedTuple):
    """The occurrence of a value that has the highest weight."""

    values: ExactValue
    statement: Statement
    weight: float


def check_fidelity(request: SummaryRequest, summary: str) -> Fidelity:
    turns, summary_turns = (
        list(split_source_turns(request.sources)),
        list(split_summary_turns(summary, request.sources)),
    )
    statements = [statement for turn in turns for statement in split_statements(turn)]
    changes = find_value_changes(statements)
    mentions, keys = _rank_mentions(statements, changes), extract_keys(summary)
    missing = [mention for mention in mentions if not is_supported(mention.values, keys)]
    omitted_turns = find_omitted_turns(
        [turn for turn in turns if turn.kind == "user"], summary_turns
    )
    changed = {old.turn: old for old in changes.successors}
    return Fidelity(
        total=len(mentions),
        kept=len(mentions) - len(missing),
        missing=[
            _describe_missing_value(mention.values, mention.statement, changes)
            for mention in missing[:_MAX_LISTED_DETAILS]
        ],
        unsupported=_find_unsupported(request, statements, summary_turns)[:_MAX_LISTED_DETAILS],
        omitted=[
            _describe_omitted_turn(turn, changed.get(turn), changes)
            for turn in omitted_turns[:_MAX_LISTED_DETAILS]
        ],
        omitted_count=len(omitted_turns),
    )


def _describe_missing_value(
    value: ExactValue, statement: Statement, changes: ValueChanges
) -> Detail:
    excerpt = truncate_around(statement.text, _MAX_SENTENCE_LENGTH, value.text)
    return _build_detail(value.text, statement.turn, excerpt, changes.find_last_update(statement))


def _describe_omitted_turn(
    turn: SourceTurn, changed: Statement | None, changes: ValueChanges
) -> Detail:
    opening = truncate_around(turn.text.strip().partition("\n")[0], _MAX_OPENING_LENGTH)
    excerpt = truncate_around(turn.text, _MAX_MESSAGE_LENGTH)
    return _build_detail(opening, turn, excerpt, changed and changes.find_last_update(changed))


def _build_detail(text: str, turn: SourceTurn, excerpt: str, update: Statement | None) -> Detail:
    excerpts = [(turn, excerpt)]
    if update and update.text not in excerpt:
        excerpts.append((update.turn, update.text))
    return Detail(text, turn.seq, turn.speaker or None, format_quote(excerpts))


def _rank_mentions(statements: Sequence[Statement], changes: ValueChanges) -> list[_Mention]:
    """Return one mention of each value that is still valid, by descending importance."""
    best: dict[str, _Mention] = {}
    turns: set[tuple[str, SourceTurn]] = set()
    for index, statement in enumerate(statements):
        weight = _ROLE_WEIGHTS[statement.turn.kind] * (1 if statement.is_prose else _CODE_WEIGHT)
        for value in statement.values:
            if changes.is_valid(value, index, statement):
                identity = value.identity
                turns.add((identity, statement.turn))
                if identity not in best or weight > best[identity].weight:
                    best[identity] = _Mention(value, statement, weight)
    turn_counts = Counter(identity for identity, _ in turns)

    def compute_importance(mention: _Mention) -> float:
        return (
            mention.weight
            * _KIND_WEIGHTS[mention.values.kind]
            * (1 + math.log(turn_counts[mention.values.identity]))
        )

    return sorted(best.values(), key=compute_importance, reverse=True)


def _find_unsupported(
    request: SummaryRequest, statements: Sequence[Statement], summary_turns: Iterable[SourceTurn]
) -> list[Detail]:
    source_keys = {value.key for statement in statements for value in statement.values}
    # A model may use a synonym for a unit, and capitalises its own labels.
    candidates = {
        value.key: value._replace(unit="")
        for turn in summary_turns
        for statement in split_statements(turn)
        for value in statement.values
        if value.key not in source_keys
        and not (value.kind == "name" and all(map(is_common_word, value.text.split())))
    }.values()
    background, sources = request.background, request.sources
    texts = {background.title, background.system_prompt, request.instructions or ""}
    texts.update(background.pins, background.block_titles, (source.speaker for source in sources))
    texts.update(str(source.created_at.date()) for source in sources if source.created_at)
    known_keys = extract_keys("\n".join(texts))
    if not all(is_supported(value, known_keys) for value in candidates):
        known_keys |= extract_keys("\n".join(source.text for source in sources))
    return [Detail(value.text) for value in candidates if not is_supported(value, known_keys)]
