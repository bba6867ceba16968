"""Parses the user's instructions into the segments to prioritise and those to exclude."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ...text import words
from ...text.terms import extract_terms
from .kinds import KINDS, REFERENCE_KINDS, RequestedItem, find_code, find_references
from .records import Segment

_MAX_INSTRUCTIONS_LENGTH = 10_000
_MAX_TOPICS = 50
_DROP = (
    r"leave out|leave(?![^.;,]{0,80} (?:in|as is|alone|intact)(?:[.;,!\n]| and | but ))"
    r"|omit|ignore|skip|exclude|drop|remove|forget|lose|miss|redact"
    r"|omit[aei]r?|ignor[ae]r?|ignoriere|exclu[aiy]e?r?|remova|entferne"
    r"|deix[ae] de fora|lass(?:e|en)?(?=[^.;]{0,80} (?:weg|aus)\b)"
)
_KEEP = (
    r"keep|include|mention|focus|preserve|retain|emphasi[sz]e|highlight|favou?r|prioriti[sz]e"
    r"|mantenha|foque|inclua|menciones?|incluyas|behalte"
)
# Inside a clause, "no" is as likely to be Portuguese for "in the".
_WITHOUT = r"without|except|nothing|not|(?:^|(?<=[.,;] )|(?<=but ))no|sem|sin|sans|ohne|keine?"
_NOT = r"don['’]?t|do not|never|no need to|não|no"
# The verb at the start of a clause determines whether its topics are kept or excluded.
_VERB = re.compile(
    rf"\b(?P<keep>(?:{_NOT}) (?:{_DROP})|{_KEEP})\b"
    rf"|\b(?P<drop>(?:{_NOT}) (?:{_KEEP}|talk|care)|{_DROP}|{_WITHOUT})\b"
    r"|(?P<keep_unspaced>不要(?:忽略|省略|遗漏)|保留|重点|关注)"
    r"|(?P<drop_unspaced>不要(?:包含|提到?)?|忽略|省略|去掉)"
    r"|[.;!\n。；](?!\w)|[。；\n]|\bbut\b",
    re.IGNORECASE,
)
_LIST_SEPARATOR = re.compile(r"[,，、和]|\b(?:and|or)\b")
# Style instructions, which an extractive summariser cannot follow.
_STYLE = re.compile(
    r"^\W*(?:re)?(?:write|translate|phrase|format|use|be|answer|group|sort|order|organi[sz]e)\b"
    r"|\b(?:as|in|into) (?:an? |one |the )?(?:\w+ )?(?:bullet|table|list|json|paragraph|person)"
    r"|\b(?:tone|brief|short|concise)\b",
    re.IGNORECASE,
)
_NON_TOPIC_TERMS = frozenset(
    extract_terms("""summary summarise summarize detail especially exact information discussion talk
    conversation related regarding part topic mention said say important key main specific data
    item point verbatim entirely completely de do da o os la el les le und der die das den dem bitte
    weg aus erwähnen leave alone intact open""")
) | frozenset(extract_terms(" ".join(sorted(words.STOP_WORDS))))


class InstructionMatches(NamedTuple):
    # Maps a segment's index to its items that the instructions ask to keep.
    items: dict[int, set[RequestedItem]]
    # Indexes of the segments to prioritise. Code is included only if the instructions name it.
    requested: set[int]
    excluded: set[int]
    warnings: list[str]

    def collect_items(self, indexes: Iterable[int]) -> set[RequestedItem]:
        return {item for index in indexes for item in self.items.get(index, ())}


def match_instructions(instructions: str, segments: list[Segment]) -> InstructionMatches:
    result = InstructionMatches({}, set(), set(), [])
    topics = list(_parse_topics(instructions[:_MAX_INSTRUCTIONS_LENGTH]))
    topic_terms = {term for _, _, topic in topics[:_MAX_TOPICS] for term in topic}
    hits = {
        s.index: matched
        for s in segments
        if topic_terms and (matched := topic_terms & _extract_segment_terms(s))
    }
    term_counts = Counter(term for matched in hits.values() for term in matched)
    find_by_kind = cache(lambda finder: {s.index: items for s in segments if (items := finder(s))})
    code_segments = find_by_kind(find_code) if topics else {}
    unfollowed: list[str] = []
    for position, (should_keep, phrase, topic) in enumerate(topics):
        subject = [term for term in topic if term not in KINDS]
        matches: set[int] = set()
        if position < _MAX_TOPICS and not _STYLE.search(phrase):
            examples = (segments[i] for i in hits if not hits[i].isdisjoint(subject))
            if references := find_references(subject, examples, segments) if should_keep else {}:
                topic = [term for term in topic if term not in REFERENCE_KINDS]
            direct = [
                references,
                {index: {index} for index in _match_topic(topic, hits, term_counts)},
            ]
            matches.update(*direct)
            # "Technical decisions" selects decisions, but excluding "the door code" must not
            # exclude source code.
            kinds = [KINDS[term] for term in topic if term in KINDS]
            kinds = kinds if should_keep else kinds[: not subject]
            for kind in kinds:
                matches |= find_by_kind(kind).keys() - (
                    () if kind is find_code else code_segments.keys()
                )
            for matched in [*direct, *map(find_by_kind, kinds)] if should_keep else ():
                for index, items in matched.items():
                    result.items.setdefault(index, set()).update(items)
        (result.requested if should_keep else result.excluded).update(matches)
        if not matches or not all(term_counts[term] for term in subject):
            unfollowed.append(f'"{phrase}"')
    if unfollowed:
        result.warnings.append(
            f"The embedded summariser could not fully follow {', '.join(unfollowed)}. It only "
            "quotes text and matches topics by keyword, so this part of `instructions` needs a "
            "model."
        )
    return result


def has_only_keep_clauses(instructions: str) -> bool:
    """Return whether the instructions only ask to keep content, so no quote can violate them."""
    start, follows_keep = 0, False
    for verb in _VERB.finditer(instructions + "\n"):
        clause = instructions[start : verb.start()]
        has_topic = not _NON_TOPIC_TERMS.issuperset(extract_terms(clause))
        # "Keep the pricing out" excludes.
        if (
            _STYLE.search(clause)
            or "out" in clause.lower().split()
            or (has_topic and not follows_keep)
        ):
            return False
        start, follows_keep = verb.end(), (verb.lastgroup or "").startswith("keep")
    return True


def _extract_segment_terms(segment: Segment) -> set[str]:
    turn = segment.turn
    title = turn.section if turn.section.startswith("#") else ""
    return set(extract_terms(f"{title} {turn.speaker} {segment.text}"))


def _match_topic(
    topic: list[str], hits: dict[int, set[str]], term_counts: Counter[str]
) -> set[int]:
    """Return the segments that contain the rarest term of `topic`, or most of its terms."""
    present = [term for term in topic if term_counts[term]]
    rarest = min(reversed(present), key=term_counts.__getitem__, default=None)
    return {
        index
        for index, matched in hits.items()
        if rarest in matched or 2 * len(matched.intersection(present)) > len(present)
    }


def _parse_topics(instructions: str) -> Iterator[tuple[bool, str, list[str]]]:
    """Yield each topic of `instructions` as (whether to keep it, its phrase, its terms)."""
    should_keep, start = True, 0
    for verb in _VERB.finditer(instructions + "\n"):
        for phrase in _LIST_SEPARATOR.split(instructions[start : verb.start()]):
            if topic := [term for term in extract_terms(phrase) if term not in _NON_TOPIC_TERMS]:
                yield should_keep, re.sub(r"^\s*(?:on|it) ", "", phrase).strip(), topic
        should_keep, start = not (verb.lastgroup or "").startswith("drop"), verb.end()
