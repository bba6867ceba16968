"""The scoring model of the embedded summariser, with all of its weights."""

import math
from collections import Counter
from functools import cache
from itertools import chain
from statistics import fmean

from ...text import words
from ...text.blocks import BlockType
from . import tools
from .records import Segment, SpeakerRole

# The fractions of `max_tokens` that the selection may reach in each priority pass.
OPEN_REQUEST_LIMIT, LOW_LIMIT, NOTES_LIMIT, HIGH_LIMIT, HUMAN_TEXT_LIMIT = 0.5, 0.6, 0.7, 0.9, 0.95

# The remaining tokens are filled by score per token. A term's score is its rarity in the language
# times its inverse document frequency here. An identifier's score grows with its frequency instead,
# because a frequent identifier is central to the work.
FREQUENCY_EXPONENT = 0.5
EXACT_VALUE_SCORE = 1.5
# CJK bigrams overlap, and most are not words.
BIGRAM_RARITY = 0.1
# A term's score decays by these factors each time it is selected, down to a minimum fraction.
TERM_DECAY, IDENTIFIER_DECAY, MIN_DECAYED_FRACTION = 0.9, 0.5, 0.05
# Tokens added to every cost, so that a segment does not rank high only because it is short.
OVERHEAD_TOKENS = 5

# A segment's score is the sum of its terms' scores, times each factor that applies.
CUE_FACTORS = {
    words.FIRST_PERSON: 1.6,
    words.TIME: 1.6,
    words.NAME: 1.5,
    words.NUMBER: 1.5,
    words.ANSWER: 1.4,
    words.CHANGE: 1.3,
    words.PAST: 1.2,
    words.IDENTIFIER: 2.0,
    words.ADVICE: 0.7,
    words.QUESTION: 0.6,
    words.THANKS: 0.5,
}
# A model can regenerate a long explanation. Assistant text is divided by (mean reply tokens /
# `TERSE_REPLY_TOKENS`) to the power `VERBOSITY_EXPONENT`, which doubles for the oldest text, and by
# the segment's position in its reply to the power `POSITION_EXPONENT`.
TERSE_REPLY_TOKENS, VERBOSITY_EXPONENT, POSITION_EXPONENT = 35, 0.6, 0.3
# An assistant's lists and tables are mostly general advice, unlike its actions, its promises and
# the numbers in its answers.
ADVICE_FACTOR, ACTION_FACTOR, FACT_FACTOR = 0.3, 1.4, 2.0
# In a transcript, short turns and sentences are fragments, so scores grow with this power of both
# lengths.
TRANSCRIPT_EXPONENT = 0.5
# A failed call is more informative than a successful one.
FAILURE_FACTOR = 2.0
# Later code supersedes earlier code, so the factor grows from the first segment to the last.
FIRST_CODE_FACTOR, LAST_CODE_FACTOR = 0.15, 1.2
# An older user statement is more likely to be outdated, so it scores less. The first message is
# exempt, because it states the task.
OLDEST_USER_FACTOR = 0.8
EARLIER_SUMMARY_FACTOR = 1.3


def compute_term_scores(segments: list[Segment]) -> dict[str, float]:
    term_counts = Counter(chain.from_iterable(segment.terms for segment in segments))
    rarity = {term: value for segment in segments for term, value in segment.terms.items()}
    segment_count = len(segments)

    def score_term(term: str) -> float:
        if term[0] == words.IDENTIFIER_PREFIX:
            return EXACT_VALUE_SCORE * term_counts[term] ** FREQUENCY_EXPONENT
        if term[0] == words.NUMBER_PREFIX:
            return EXACT_VALUE_SCORE
        idf = math.log(1 + segment_count / term_counts[term]) / math.log(1 + segment_count)
        return idf * (BIGRAM_RARITY if term[0] == words.BIGRAM_PREFIX else rarity[term])

    return {term: score_term(term) for term in term_counts}


def get_decay(term: str) -> float:
    return IDENTIFIER_DECAY if term[0] == words.IDENTIFIER_PREFIX else TERM_DECAY


def compute_segment_factors(turns: list[list[Segment]]) -> list[float]:
    """Return, for each segment, the factor by which its term scores are multiplied."""
    reply_tokens = [
        sum(segment.tokens for segment in turn)
        for turn in turns
        if turn[0].turn.role is SpeakerRole.ASSISTANT and not turn[0].turn.is_from_summary
    ]
    assistant_factor = (
        TERSE_REPLY_TOKENS / max(fmean(reply_tokens or [0]), TERSE_REPLY_TOKENS)
    ) ** VERBOSITY_EXPONENT
    segment_count = sum(map(len, turns))
    factors: list[float] = []
    for turn in turns:
        term_count = sum(len(segment.terms) for segment in turn)
        for position, segment in enumerate(turn):
            if segment.turn.is_transcript:
                factor = (term_count * len(segment.terms)) ** TRANSCRIPT_EXPONENT
                factor *= _compute_cue_factor(segment.cues & words.QUESTION)
            else:
                age = 1 - segment.index / segment_count
                factor = _compute_cue_factor(segment.cues) * _compute_role_factor(
                    segment, position, assistant_factor ** (1 + age)
                )
                if segment.turn.speaker == "user" and turn is not turns[0]:
                    factor *= OLDEST_USER_FACTOR**age
            if segment.block_type is BlockType.CODE:
                factor *= FIRST_CODE_FACTOR * (LAST_CODE_FACTOR / FIRST_CODE_FACTOR) ** (
                    segment.index / segment_count
                )
            factors.append(factor * (EARLIER_SUMMARY_FACTOR if segment.turn.is_from_summary else 1))
    return factors


@cache
def _compute_cue_factor(cues: int) -> float:
    return math.prod(factor for cue, factor in CUE_FACTORS.items() if cues & cue)


def _compute_role_factor(segment: Segment, position: int, assistant_factor: float) -> float:
    match segment.turn.role:
        case SpeakerRole.ASSISTANT:
            assistant_factor /= (1 + position) ** POSITION_EXPONENT
            if segment.block_type is not BlockType.CODE and (
                segment.block_type is not BlockType.PROSE or segment.parent_index is not None
            ):
                return assistant_factor * ADVICE_FACTOR
            is_action = segment.cues & words.FIRST_PERSON and segment.cues & (
                words.PAST | words.TASK
            )
            is_fact = segment.cues & words.ANSWER and segment.cues & words.NUMBER
            return assistant_factor * (
                ACTION_FACTOR if is_action else FACT_FACTOR if is_fact else 1
            )
        case SpeakerRole.TOOL if tools.is_failure(segment.text):
            return FAILURE_FACTOR
        case _:
            return 1
