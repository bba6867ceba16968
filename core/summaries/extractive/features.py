"""Feature extraction: each segment's terms, cues and token count, which weights.py scores."""

import re
from collections import Counter
from itertools import filterfalse, pairwise

from ...text.blocks import LIST_MARKER, BlockType
from ...text.rules import contains_rule
from ...text.words import (
    ANSWER,
    CHANGE,
    FIRST_PERSON,
    NAME,
    NEGATION,
    NUMBER,
    PAST,
    PRONOUN,
    QUESTION,
    RULE,
    THANKS,
    TIME,
    WordFeatures,
    analyze_word,
)
from .records import ProgressCallback, Segment, SpeakerRole, Turn
from .segmentation import segment_turn

_PROGRESS_INTERVAL = 200
_QUESTION_END = re.compile(r"[?？؟]\W{0,3}$|か。?$")
_REQUEST = re.compile(r"(?:\w+ )?(?:can|could|would) you\b", re.IGNORECASE)
_PROHIBITION = re.compile(
    r"\b(?:(?:and|but|also) (?:don['’]?t|do not)|(?:may|shall) not|not (?:allowed|permitted))\b",
    re.IGNORECASE,
)
_ANNOUNCEMENT = re.compile(
    r"(?:\w+,? )?(?:let['’]s|let me|I['’]ll|I will|I (?:need|want) to) "
    r"(?!.*\b(?:because|since|that|after|later|once)\b)[^,;]{1,80}$",
    re.IGNORECASE,
)
# A term is boilerplate if the agent has used it before this many tool calls.
_MIN_BOILERPLATE_COUNT = 3
_TOOL_STEP_ROLES = (SpeakerRole.ASSISTANT, SpeakerRole.TOOL)
_ANSWER_SEGMENT_COUNT = 2
# A turn of up to this many tokens is short.
MAX_SHORT_TOKENS = 16
_MAX_SHORT_QUESTION_TOKENS = 12
_OBJECT_PRONOUNS = ("it", "them", "him")
_LIST_MARKER_TOKENS = 3


def extract_features(turns: list[Turn], report_progress: ProgressCallback) -> list[list[Segment]]:
    """Return the segments of each nonempty turn, with their features set."""
    speakers = {turn.speaker.lower() for turn in turns if turn.role is SpeakerRole.PERSON} - {
        "user"
    }
    segmented: list[list[Segment]] = []
    segment_count = 0
    for position, turn in enumerate(turns):
        if not (segments := segment_turn(turn, segment_count)):
            continue
        previous = segmented[-1] if segmented else []
        is_reply = (
            turn.role is SpeakerRole.ASSISTANT
            and previous
            and previous[0].turn.role is SpeakerRole.PERSON
        )
        prompt_terms = (
            {term for segment in previous for term in segment.terms} if is_reply else set()
        )
        for segment in segments:
            if segment.index % _PROGRESS_INTERVAL == 0:
                report_progress(position / len(turns))
            _set_features(segment, speakers, set() if turn.is_from_summary else prompt_terms)
            if segment.parent_index is not None:
                _inherit_cues(segment, segments[segment.parent_index - segment_count])
        if any(segment.cues & QUESTION for segment in previous[-_ANSWER_SEGMENT_COUNT:]):
            for segment in segments[:_ANSWER_SEGMENT_COUNT]:
                segment.cues |= ANSWER
        segmented.append(segments)
        segment_count += len(segments)
    _clear_tool_preamble_features(segmented)
    return segmented


def is_short(turn: list[Segment]) -> bool:
    return (
        len(turn) <= MAX_SHORT_TOKENS
        and sum(segment.tokens for segment in turn) <= MAX_SHORT_TOKENS
    )


def is_bare_answer(turn: list[Segment]) -> bool:
    """Return whether `turn` is an answer such as "Yes" or "8443", which depends on its question."""
    term_count = sum(len(segment.terms) for segment in turn)
    return term_count <= 1 and is_short(turn) and not turn[0].cues & QUESTION


def is_transient(segment: Segment) -> bool:
    """Return whether `segment` only expresses thanks, or is a question that an answer obsoletes.

    A question such as "Can we make it Friday?" is a change, so it is not transient.
    """
    if segment.cues & QUESTION:
        value_cues = TIME | NUMBER if segment.tokens <= _MAX_SHORT_QUESTION_TOKENS else 0
        return not segment.cues & (CHANGE | NEGATION | value_cues)
    return segment.cues & (THANKS | NEGATION) == THANKS


def _set_features(segment: Segment, speakers: set[str], prompt_terms: set[str]) -> None:
    """Set the features of `segment`.

    `prompt_terms` are the terms of the message that the assistant answers. Assistants tend to
    repeat those terms.
    """
    text = segment.text
    if segment.block_type is BlockType.ITEM and (marker := LIST_MARKER.match(text)):
        text, segment.tokens = text[marker.end() :], _LIST_MARKER_TOKENS
    words = list(map(analyze_word, text.split()))
    terms, cues = segment.terms, 0
    # Capitalisation of the first word does not indicate a name.
    cue_mask = ~NAME
    for normalized, word_terms, word_cues, tokens in words:
        segment.tokens += tokens
        if normalized not in speakers:
            if word_terms:
                terms |= word_terms
            if not (
                prompt_terms
                and word_cues & (NAME | TIME | NUMBER)
                and prompt_terms.issuperset(word_terms)
            ):
                cues |= word_cues & cue_mask
        cue_mask = ~0
    # "The keys are rotated" repeats the request's terms, but reports that the task is done.
    is_outcome = cues & PAST and segment.tokens <= MAX_SHORT_TOKENS
    segment.novel_terms = list(
        terms if is_outcome or not prompt_terms else filterfalse(prompt_terms.__contains__, terms)
    )
    if segment.block_type is BlockType.CODE:
        segment.tokens += 2 * text.count("\n") + 1
    elif segment.turn.role is not SpeakerRole.TOOL:
        segment.cues = cues & ~PRONOUN | _detect_sentence_cues(text, words, cues)
        segment.cues |= RULE * (
            segment.turn.role is not SpeakerRole.ASSISTANT and contains_rule(text)
        )


def _detect_sentence_cues(text: str, words: list[WordFeatures], cues: int) -> int:
    is_question = _QUESTION_END.search(text, len(text) - 4) or _REQUEST.match(text)
    prohibits = cues & NEGATION and _PROHIBITION.search(text)
    refers_back = cues & PRONOUN and (_has_anaphora(words) or " do that" in text)
    return QUESTION * bool(is_question) | RULE * bool(prohibits) | PRONOUN * bool(refers_back)


def _has_anaphora(words: list[WordFeatures]) -> bool:
    """Return whether a pronoun precedes every possible antecedent in its sentence."""
    for position, features in enumerate(words):
        is_alone = features.normalized == "this" and not any(
            w.terms for w in words[position + 1 : position + 2]
        )
        if features.cues & PRONOUN and (
            position == 0 or features.normalized in _OBJECT_PRONOUNS or is_alone
        ):
            return True
        if features.terms and not features.cues & (TIME | PAST):
            break
    return False


def _inherit_cues(segment: Segment, parent: Segment) -> None:
    # An item under "Never do these:" is also a rule.
    if segment.block_type is BlockType.ITEM:
        segment.cues |= parent.cues & RULE
    # Under a heading, an assistant's "I" belongs to a draft that it wrote for someone else.
    if segment.turn.role is SpeakerRole.ASSISTANT and parent.block_type is BlockType.HEADING:
        segment.cues &= ~FIRST_PERSON


def _clear_tool_preamble_features(turns: list[list[Segment]]) -> None:
    """Clear the features of text such as "Let me open app.py", which only announces a call."""
    calling_turns = [
        (turn, turn[0].turn.call_text or following[0].text)
        for turn, following in pairwise(turns)
        if turn[0].turn.call_text or (turn[0].turn.role, following[0].turn.role) == _TOOL_STEP_ROLES
    ]
    term_counts = Counter(term for turn, _ in calling_turns for term in turn[-1].terms)
    for turn, call in calling_turns:
        call_terms = {term for raw_word in call.split() for term in analyze_word(raw_word).terms}
        for segment in turn:
            extra_terms = segment.terms.keys() - call_terms
            is_boilerplate = (
                extra_terms
                and min(term_counts[term] for term in extra_terms) >= _MIN_BOILERPLATE_COUNT
            )
            is_boilerplate = (
                is_boilerplate
                and not segment.cues & (PAST | NUMBER)
                and segment.block_type is BlockType.PROSE
            )
            if (is_boilerplate or _ANNOUNCEMENT.match(segment.text)) and not segment.cues & (
                RULE | NEGATION
            ):
                segment.terms, segment.novel_terms, segment.cues = {}, [], 0
