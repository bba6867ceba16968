"""Determines which segments are candidates for selection, and which candidates have priority."""

from collections import Counter
from statistics import fmean

from ...text.blocks import BlockType
from ...text.punctuation import TERMINATORS
from ...text.words import NEGATION, QUESTION, RULE, SUBSTANTIVE, TASK, THANKS, VALUE
from ..request import Background
from .features import MAX_SHORT_TOKENS, is_short, is_transient
from .records import Segment, SpeakerRole, Turn

_MAX_BACKGROUND_LENGTH = 20_000
# Shorter text can occur in a pin by coincidence.
_MIN_PINNED_LENGTH = 25
# In tokens: the maximum mean message size of a terse user, and the size above which a message is
# treated as pasted.
_MAX_TERSE_TOKENS, _MAX_TYPED_TOKENS = 32, 100
_MAX_TRANSIENT_FRACTION = 0.5
_LIST_TYPES = (BlockType.ITEM, BlockType.ROW)


def list_candidates(turns: list[list[Segment]], background: Background) -> list[Segment]:
    """Return the candidate segments, in order.

    Greetings and thanks, pinned text and earlier duplicates are excluded. Labels and answers such
    as "yes" are also excluded, because they are selected only as dependencies.
    """
    background_text = "\n".join([*background.pins, background.system_prompt])[
        :_MAX_BACKGROUND_LENGTH
    ]
    latest: dict[tuple[str, str, int | None], Segment] = {}
    for turn in turns:
        is_reply = turn[0].turn.role is SpeakerRole.PERSON and is_short(turn)
        parent_indexes = {
            segment.parent_index
            for segment in turn
            if segment.terms and segment.turn.role is not SpeakerRole.TOOL
        }
        for segment in turn:
            has_content = segment.terms or segment.cues & (NEGATION | SUBSTANTIVE * is_reply)
            is_label = segment.index in parent_indexes and (
                segment.is_label or segment.text[-1] not in TERMINATORS
            )
            is_pinned = len(segment.text) >= _MIN_PINNED_LENGTH and segment.text in background_text
            if has_content and not (
                is_label or is_pinned or segment.block_type is BlockType.HEADING
            ):
                # A bare "No" or a list item depends on its context, so repeats are distinct.
                needs_context = (
                    is_reply and len(segment.terms) < 2
                ) or segment.block_type in _LIST_TYPES
                latest[
                    segment.turn.speaker, segment.text, segment.index if needs_context else None
                ] = segment
    return sorted(latest.values(), key=lambda segment: segment.index)


def find_open_request(turns: list[list[Segment]]) -> list[Segment]:
    """Return the user's last request, or an empty list if the assistant has answered it.

    Text that accompanies tool results is usually injected by a framework, so it is only a fallback.
    """
    fallback: list[Segment] = []
    for turn in reversed(turns):
        role = turn[0].turn.role
        if role is SpeakerRole.PERSON and not all(map(_is_filler_segment, turn)):
            if not turn[0].turn.is_beside_results:
                return turn
            fallback = fallback or turn
        # The assistant may be calling tools, promising to start, or asking a question.
        is_in_progress = turn[0].turn.call_text or (
            is_short(turn) and not any(map(_is_outcome, turn))
        )
        if role is SpeakerRole.ASSISTANT and not is_in_progress:
            break
    return fallback


def _is_filler_segment(segment: Segment) -> bool:
    return segment.block_type is BlockType.PROSE and (
        not segment.cues & SUBSTANTIVE or (bool(segment.cues & THANKS) and len(segment.terms) < 2)
    )


def _is_outcome(segment: Segment) -> bool:
    return bool(segment.terms) and not segment.cues & (TASK | QUESTION)


def is_irreplaceable(segment: Segment) -> bool:
    """Return whether `segment` is a user's prose, or unattributed prose of an earlier summary."""
    turn = segment.turn
    is_summary_prose = turn.role is SpeakerRole.NONE and turn.is_from_summary
    return (
        turn.role is SpeakerRole.PERSON or is_summary_prose
    ) and segment.block_type is not BlockType.CODE


def has_short_user_messages(segments: list[Segment]) -> bool:
    """Return whether the user writes short commands that do not name their subject.

    Long messages usually name their subject, and questions rarely change an earlier statement.
    """
    # An earlier summary's lines are shorter than their source messages, so they are not counted.
    new = [segment for segment in segments if not segment.turn.is_from_summary]
    sizes = _count_turn_tokens(new).values()
    transient_tokens = sum(segment.tokens for segment in new if is_transient(segment))
    mean_tokens = fmean([min(size, _MAX_TYPED_TOKENS) for size in sizes] or [_MAX_TYPED_TOKENS])
    return mean_tokens <= _MAX_TERSE_TOKENS and transient_tokens < _MAX_TRANSIENT_FRACTION * sum(
        sizes
    )


def list_possible_updates(segments: list[Segment], *, is_terse: bool) -> list[Segment]:
    """Return the short statements, which may revoke earlier statements without sharing a term."""
    sizes, max_tokens = (
        _count_turn_tokens(segments),
        _MAX_TYPED_TOKENS if is_terse else MAX_SHORT_TOKENS,
    )
    return [
        segment
        for segment in segments
        if sizes[segment.turn] <= max_tokens and not is_transient(segment)
    ]


def _count_turn_tokens(segments: list[Segment]) -> Counter[Turn]:
    sizes: Counter[Turn] = Counter()
    for segment in segments:
        sizes[segment.turn] += segment.tokens
    return sizes


def is_assistant_note(segment: Segment) -> bool:
    return (
        segment.turn.role is SpeakerRole.ASSISTANT
        and segment.block_type is not BlockType.CODE
        and bool(segment.novel_terms)
    )


def is_persistent_rule(segment: Segment, *, has_assistant: bool) -> bool:
    """Return whether `segment` is a persistent rule.

    A user's statement counts as a rule only if `has_assistant` is true.
    """
    if not segment.cues & RULE or is_transient(segment):
        return False
    return segment.turn.role is SpeakerRole.NONE or (
        has_assistant and segment.turn.role is SpeakerRole.PERSON
    )


def adds_information(summary_terms: set[str], segment: Segment) -> bool:
    """Return whether `segment` adds information to a summary that has `summary_terms`."""
    if segment.turn.role is SpeakerRole.TOOL or segment.block_type is BlockType.CODE:
        return False
    has_details = segment.block_type is BlockType.PROSE and segment.cues & VALUE
    if segment.turn.role is SpeakerRole.ASSISTANT and not has_details:
        return False
    return not summary_terms.issuperset(segment.novel_terms)
