"""Finds statements that a later statement probably changes, by shared terms and numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

from ...text.blocks import BlockType
from ...text.changes import may_change
from ...text.words import CHANGE, NEGATION, NUMBER, NUMBER_PREFIX, QUESTION, TIME, VALUE
from .records import Segment, SpeakerRole

# How many of each term's most recent occurrences are compared.
_LOOKBACK = 3
# The topic overlap that a restatement needs if it has no change cue.
_MIN_RESTATEMENT_OVERLAP = 0.6
# Term counts up to which one shared term can be enough.
_MAX_MINIMAL_TERMS, _MAX_SHORT_TERMS = 3, 6
_MAX_SHORT_NUMBER_LENGTH = 3


def find_changes(segments: list[Segment]) -> Iterator[tuple[Segment, Segment]]:
    return chain(_find_restatements(segments), _find_repeated_numbers(segments))


def _find_restatements(segments: list[Segment]) -> Iterator[tuple[Segment, Segment]]:
    """Yield pairs of statements on one topic in which the later changes a value or negates."""
    occurrences: defaultdict[str, list[Segment]] = defaultdict(list)
    topic_sizes: dict[Segment, int] = {}
    for segment in segments:
        if not _is_statement(segment):
            continue
        topic = [term for term in segment.terms if term[0] != NUMBER_PREFIX]
        topic_sizes[segment] = len(topic)
        is_advice = (
            segment.turn.role is SpeakerRole.ASSISTANT and segment.block_type is not BlockType.PROSE
        )
        if segment.cues & (VALUE | NEGATION | CHANGE) and not is_advice:
            shared = Counter(chain.from_iterable(occurrences[term][-_LOOKBACK:] for term in topic))
            is_short = len(segment.terms) <= _MAX_SHORT_TERMS
            for earlier, shared_count in shared.items():
                # One shared term is weak evidence, unless the statement is short or has a change
                # cue.
                if shared_count == 1 and not (is_short or segment.cues & CHANGE):
                    continue
                overlap = shared_count / min(topic_sizes[earlier], len(topic))
                is_candidate = (
                    segment.cues & CHANGE or overlap >= _MIN_RESTATEMENT_OVERLAP
                ) and may_change(_get_role(earlier), _get_role(segment), overlap)
                if (
                    is_candidate and _has_conflict(earlier, segment, shared_count)
                ) or _is_short_update(earlier, segment):
                    yield earlier, segment
        for term in topic:
            occurrences[term].append(segment)


def _find_repeated_numbers(segments: list[Segment]) -> Iterator[tuple[Segment, Segment]]:
    """Yield pairs of assistant statements that share a long number, which identifies a topic."""
    latest: dict[str, Segment] = {}
    for segment in segments:
        if (
            segment.turn.role is SpeakerRole.ASSISTANT
            and segment.block_type is BlockType.PROSE
            and segment.cues & NUMBER
        ):
            for term in segment.terms:
                if term[0] == NUMBER_PREFIX and len(term) > _MAX_SHORT_NUMBER_LENGTH:
                    yield latest.get(term, segment), segment
                    latest[term] = segment


def _is_statement(segment: Segment) -> bool:
    if segment.block_type is BlockType.CODE or segment.turn.role is SpeakerRole.TOOL:
        return False
    if segment.cues & (QUESTION | CHANGE) == QUESTION:
        return False
    # Transcribed speech has many negations and fragments that change nothing.
    return not segment.turn.is_transcript or bool(segment.cues & (NUMBER | CHANGE))


def _is_short_update(earlier: Segment, later: Segment) -> bool:
    """Return whether two short user statements both contain a number, or both a time."""
    return (
        earlier.turn.speaker == later.turn.speaker == "user"
        and earlier.turn is not later.turn
        and bool(earlier.cues & later.cues & (NUMBER | TIME))
        and max(len(earlier.terms), len(later.terms)) <= _MAX_SHORT_TERMS
    )


def _get_role(segment: Segment) -> str:
    """Return "assistant" for an assistant's segment, and "user" for any other segment."""
    return "assistant" if segment.turn.role is SpeakerRole.ASSISTANT else "user"


def _has_conflict(earlier: Segment, later: Segment, shared_count: int) -> bool:
    if earlier.turn is later.turn and not later.cues & CHANGE:
        return False
    if later.terms.keys() <= earlier.terms.keys():
        return shared_count > 1 and bool((earlier.cues ^ later.cues) & NEGATION)
    if earlier.cues & later.cues & VALUE:
        return (
            shared_count > 1 or bool(later.cues & CHANGE) or len(later.terms) <= _MAX_MINIMAL_TERMS
        )
    return shared_count > 1 and bool(later.cues & CHANGE or (earlier.cues ^ later.cues) & NEGATION)
