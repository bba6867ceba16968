"""The dependencies of each segment: its context, and later statements that supersede it."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, groupby, pairwise, product
from operator import attrgetter
from typing import NamedTuple

from ...text.blocks import BlockType
from ...text.words import (
    ANSWER,
    BIGRAM_PREFIX,
    CHANGE,
    NEGATION,
    NUMBER,
    NUMBER_PREFIX,
    PAST,
    PRONOUN,
    QUESTION,
    RULE,
    SUBSTANTIVE,
    THANKS,
    TIME,
    VALUE,
)
from .changes import find_changes
from .choices import find_selected_option
from .features import is_bare_answer, is_short, is_transient
from .records import Segment, SpeakerRole

# A segment introduces a topic if it has this many terms that occur at most this often.
_MIN_TOPIC_TERMS, _MAX_RARE_COUNT = 3, 5
# A segment of up to this many tokens rarely makes sense alone.
_MAX_FRAGMENT_TOKENS = 9
# A reply of up to this many tokens, such as "Hold off", is too short to state a new plan.
_MAX_CANCELLATION_TOKENS = 6
_MAX_SHORT_LIST_ITEMS = 6

# The first segment must not be shown without the second.
type Dependency = tuple[Segment, Segment]


class DependencyGraph(NamedTuple):
    """Adjacency lists, by segment index."""

    required: list[list[int]]
    # Short replies. These edges are not transitive, or a whole chat would be one chain.
    replies: list[list[int]]


def build_dependency_graph(turns: list[list[Segment]]) -> DependencyGraph:
    segments = list(chain.from_iterable(turns))
    graph = DependencyGraph(
        [[] if s.parent_index is None else [s.parent_index] for s in segments],
        [[] for _ in segments],
    )
    context = chain(
        _link_context(turns),
        _link_questions(turns),
        _link_topics(turns),
        _link_rule_lists(segments),
    )
    for segment, required in chain(context, find_changes(segments)):
        if not required.is_label:
            graph.required[segment.index].append(required.index)
    for segment, reply in _link_replies(turns):
        is_cancellation = reply.cues & (NEGATION | CHANGE)
        # A rule is selected early, and would bring an outdated plan with it.
        if (
            segment.cues & RULE
            and not is_cancellation
            and (reply.tokens > _MAX_CANCELLATION_TOKENS or reply.cues & VALUE)
        ):
            continue
        is_outcome = reply.turn.role is SpeakerRole.ASSISTANT and reply.cues & PAST
        edges = graph.required if is_outcome or is_cancellation else graph.replies
        edges[segment.index].append(reply.index)
    return graph


def link_to_updates(turns: list[list[Segment]], updates: list[Segment]) -> Iterator[Dependency]:
    """Make each revocable segment depend on the next of `updates`, and transitively on the rest.

    Tool records, an agent's findings and an assistant's answers are facts, so they are not
    revocable.
    """
    is_agent = any(turn[0].turn.role is SpeakerRole.TOOL for turn in turns)
    if not is_agent:
        # The assistant can also give a new date or price in different words.
        assistant_segments = (
            s for turn in turns if turn[0].turn.role is SpeakerRole.ASSISTANT for s in turn
        )
        prose = (
            segment
            for segment in assistant_segments
            if segment.block_type is BlockType.PROSE and segment.novel_terms
        )
        yield from pairwise(segment for segment in prose if segment.cues & (NUMBER | TIME))
    later = updates[::-1]
    # An agent's first message is its task, which all the rest needs as context.
    for previous, turn in pairwise(turns if is_agent else [[], *turns]):
        is_answer = any(segment.cues & QUESTION for segment in previous)
        if turn[0].turn.role is SpeakerRole.PERSON or not (is_agent or is_answer):
            for segment in turn:
                while later and later[-1].index <= segment.index:
                    later.pop()
                if later:
                    yield segment, later[-1]


def _link_context(turns: list[list[Segment]]) -> Iterator[Dependency]:
    """Make a clause depend on its sentence's start, and a pronoun on the previous statement."""
    previous = antecedent = None
    for segment in chain.from_iterable(turns):
        if previous and segment.continues_previous:
            yield segment, previous
            qualifies = (
                previous.cues & RULE or segment.cues & CHANGE or segment.text.startswith("but ")
            )
            if qualifies and not segment.cues & QUESTION:
                yield previous, segment
        elif antecedent and antecedent.turn is segment.turn and segment.cues & PRONOUN:
            yield segment, antecedent
        previous = segment
        if segment.block_type is not BlockType.PROSE or segment.turn.is_transcript:
            antecedent = None
        elif segment.terms and not segment.cues & THANKS:
            antecedent = segment


def _link_rule_lists(segments: list[Segment]) -> Iterator[Dependency]:
    """Link the items of a short list of rules in a cycle, so that all or none are selected."""
    for block, group in groupby(segments, attrgetter("block")):
        if block.block_type is BlockType.ITEM and block.end - block.start <= _MAX_SHORT_LIST_ITEMS:
            items = list(group)
            if all(item.cues & RULE and item.tokens <= 2 * _MAX_FRAGMENT_TOKENS for item in items):
                yield from pairwise([*items, items[0]])


def _link_questions(turns: list[list[Segment]]) -> Iterator[Dependency]:
    for question, reply in pairwise(turns):
        is_yes_or_no = reply[0].text.startswith(("Yes", "No,", "No."))
        is_number = (
            len(reply) == 1 and reply[0].cues & NUMBER and reply[0].tokens <= _MAX_FRAGMENT_TOKENS
        )
        is_number = is_number and reply[0].terms.keys().isdisjoint(question[-1].terms)
        if question[-1].cues & QUESTION and (is_bare_answer(reply) or is_yes_or_no or is_number):
            yield reply[0], question[-1]
        if reply[0].turn.role is SpeakerRole.PERSON and (
            option := find_selected_option(question, reply[0])
        ):
            yield reply[0], option


def _link_topics(turns: list[list[Segment]]) -> Iterator[Dependency]:
    """Make a terse answer, such as "The price is 35", depend on the last topic introduced."""
    term_counts = Counter(term for turn in turns for segment in turn for term in segment.terms)
    topic = None
    for turn in turns:
        segment = turn[-1]
        rare_terms = [
            t for t in segment.terms if term_counts[t] <= _MAX_RARE_COUNT and t[0] != NUMBER_PREFIX
        ]
        introduces_topic = len(rare_terms) >= _MIN_TOPIC_TERMS or any(
            term[0] != BIGRAM_PREFIX for term in rare_terms
        )
        is_terse = (
            len(turn) == 1
            and segment.turn.role is SpeakerRole.ASSISTANT
            and not segment.turn.call_text
        )
        if introduces_topic and not segment.cues & (THANKS | QUESTION):
            topic = segment
        elif topic and is_terse and segment.cues & NUMBER and segment.cues & ANSWER:
            yield segment, topic


def _link_replies(turns: list[list[Segment]]) -> Iterator[Dependency]:
    """Pair segments with the short replies that may cancel, change or complete them."""
    for position, turn in enumerate(turns):
        if not position or not is_short(turn):
            continue
        replies = list(filter(_depends_on_context, turn))
        role, previous_turns = turn[0].turn.role, turns[max(position - 2, 0) : position]
        roles = [previous[0].turn.role for previous in previous_turns]
        if role is SpeakerRole.PERSON:
            # Between people, most short turns are only acknowledgements.
            replies = [
                s for s in replies if SpeakerRole.ASSISTANT in roles or s.cues & (CHANGE | NEGATION)
            ]
            yield from product(chain(*previous_turns), replies)
        elif roles[-1] is SpeakerRole.PERSON and not turn[-1].cues & QUESTION:
            yield from (
                (previous_turns[-1][-1], s) for s in replies[:1] if len(turn) == 1 or s.cues & PAST
            )


def _depends_on_context(segment: Segment) -> bool:
    if is_transient(segment):
        return False
    if segment.tokens <= _MAX_FRAGMENT_TOKENS:
        return bool(segment.cues & (SUBSTANTIVE | ANSWER))
    return bool(segment.cues & (VALUE | NEGATION | CHANGE | PAST))
