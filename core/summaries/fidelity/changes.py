"""Finds values that were later changed, so that no outdated value is suggested alone.

A statement may change an earlier statement that has the same role, the same topic and a value of
the same type. The later statement withdraws that value only on explicit evidence, since a withdrawn
value is no longer reported as missing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ...text.changes import CANCELLATION_PHRASE, CHANGE_PHRASE, may_change
from ...text.terms import compute_rarities
from .details import ExactValue
from .statements import Statement

_REJECTED = re.compile(r"\b(?:not|instead of|rather than|(from)) (?:on |at |the )?$")
_DAY = re.compile(r"(?:mon|tues|wednes|thurs|fri|satur|sun)day|\d+(?:st|nd|rd|th)")
_DIGITS = re.compile(r"[\d.,]+")
_TIME_TYPES = ("date", "clock")
# A term with a higher rarity than this is part of a statement's topic.
_MIN_TOPIC_RARITY = 0.45
# In characters. A longer statement is treated as pasted text, and a longer reply as advice.
_MAX_STATEMENT_LENGTH, _MAX_REPLY_LENGTH = 600, 1500


@dataclass(slots=True)
class ValueChanges:
    # The identity of each withdrawn value, with the index of the statement that withdrew it.
    withdrawn: dict[str, int] = field(default_factory=dict)
    # Maps a statement to the later statement that may change it.
    successors: dict[Statement, Statement] = field(default_factory=dict)

    def is_valid(self, value: ExactValue, index: int, statement: Statement) -> bool:
        """Return whether `value` is still valid in `statement`, which is at `index`.

        Only a user or a document can restore a withdrawn value, because an assistant also repeats
        the old value when reporting a change.
        """
        withdrawn_index = self.withdrawn.get(value.identity)
        return withdrawn_index is None or (
            index > withdrawn_index and statement.turn.kind in ("user", "document")
        )

    def find_last_update(self, statement: Statement) -> Statement | None:
        """Return the last of the successors of `statement`, if any, with path compression."""
        path: list[Statement] = []
        while successor := self.successors.get(statement):
            path.append(statement)
            statement = successor
        self.successors.update(dict.fromkeys(path, statement))
        return statement if path else None


def find_value_changes(statements: Sequence[Statement]) -> ValueChanges:
    changes, user_values = ValueChanges(), set[str]()
    histories = {"user": _RoleHistory(), "assistant": _RoleHistory()}
    for index, new in enumerate(statements):
        is_user = new.turn.kind == "user"
        is_report = new.turn.kind == "assistant" and len(new.turn.text) <= _MAX_REPLY_LENGTH
        if new.is_prose and (is_user or is_report) and len(new.text) <= _MAX_STATEMENT_LENGTH:
            old, withdrawn = histories[new.turn.kind].add_statement(new)
            if old:
                changes.successors[old] = new
            if is_user:
                user_values.update(value.identity for value in new.values)
            # An assistant's advice does not withdraw a value that the user stated.
            identities = {value.identity for value in withdrawn}
            changes.withdrawn.update(
                dict.fromkeys(
                    identities if may_change("user", new.turn.kind) else identities - user_values,
                    index,
                )
            )
    return changes


class _RoleHistory:
    """The preceding statements of one role, indexed by topic."""

    def __init__(self) -> None:
        # The latest statement for each topic term and value type. The type "" matches any.
        self._latest: dict[tuple[str, str], Statement] = {}
        # The last statement with a value. It expires after its speaker's next turn.
        self._recent: Statement | None = None
        self._previous: Statement | None = None

    def add_statement(self, new: Statement) -> tuple[Statement | None, list[ExactValue]]:
        """Record `new`, and return the statement that `new` may change and the withdrawn values."""
        previous, text = self._previous, new.text.lower()
        cancellation, values = CANCELLATION_PHRASE.search(text), _list_values(new)
        if previous and previous.turn is new.turn and not previous.values:
            # The cue can be in the previous sentence: "Change of plan. We leave on Friday."
            text = f"{previous.text.lower()} {text}"
        elif previous and self._recent and self._recent.turn not in (previous.turn, new.turn):
            self._recent = None
        self._previous = new
        if not (values or cancellation):
            return None, []
        cue, topic = cancellation or CHANGE_PHRASE.search(text), _extract_topic(new)
        value_types = {""} if cancellation else set(map(_get_value_type, values))
        overlaps = defaultdict[Statement, float](float)
        for term, rarity in topic.items():
            for old in {
                self._latest.get((term, value_type)): None for value_type in sorted(value_types)
            }:
                if old:
                    overlaps[old] += rarity
        # "Sorry, make that 10 May" has no topic of its own.
        recent = (self._recent or previous) if cue and len(topic) <= 2 else None
        old = max(overlaps, key=overlaps.__getitem__, default=recent)
        if values:
            self._recent = new
            for value_type in ("", *map(_get_value_type, values)):
                self._latest.update(((term, value_type), new) for term in topic)
        if rejected := _find_rejected_values(new, has_cue=bool(cue)):
            return old, rejected
        if old is None or _have_different_subjects(old, new):
            return None, []
        identities = {value.identity for value in values}
        # A cue that occurs in both statements is part of their topic, and does not signal a change.
        is_explicit = cue and cue[0] not in old.text.lower()
        if cancellation:
            times = [value for value in _list_values(old) if _get_value_type(value) in _TIME_TYPES]
            return old, times if is_explicit else []
        conflicting = [
            v
            for v in _list_values(old)
            if _get_value_type(v) in value_types and v.identity not in identities
        ]
        return (old if conflicting else None), conflicting if is_explicit or _is_restatement(
            old, new
        ) else []


def _is_restatement(old: Statement, new: Statement) -> bool:
    """Return whether the user repeats a topic with another date or time.

    For example, "The launch is on 3 May" and later "Let's do 10 May for the launch".
    """
    has_only_times = all(_get_value_type(value) in _TIME_TYPES for value in _list_values(old))
    is_new_user_turn = new.turn.kind == "user" and old.turn is not new.turn
    return (
        is_new_user_turn
        and has_only_times
        and _extract_topic(old).keys() == _extract_topic(new).keys()
    )


def _find_rejected_values(statement: Statement, *, has_cue: bool) -> list[ExactValue]:
    """Return the rejected values, such as 3 May in "not 3 May" or "moved from 3 May to 10 May"."""
    type_counts = Counter(map(_get_value_type, statement.values))
    return [
        value
        for value in statement.values
        if type_counts[_get_value_type(value)] > 1
        and (marker := _REJECTED.search(statement.text.partition(value.text)[0][-20:].lower()))
        and (has_cue or not marker[1])
    ]


@lru_cache(1024)
def _get_value_type(value: ExactValue) -> str:
    """Return the type of `value`. Only a value of the same type, such as a date, can replace it."""
    if value.kind == "date" or _DAY.fullmatch(value.text.lower()):
        return "date"
    if value.kind == "name":
        return "name"
    return value.unit or _DIGITS.sub("9", "@" if "@" in value.key else value.text)


def _list_values(statement: Statement) -> list[ExactValue]:
    return [value for value in statement.values if _get_value_type(value) != "name"]


def _extract_topic(statement: Statement) -> dict[str, float]:
    """Return the rare terms of `statement`, other than its values and its change cues."""
    text = statement.text
    for value in _list_values(statement):
        text = text.replace(value.text, " ")
    terms = compute_rarities(CHANGE_PHRASE.sub(" ", text.lower()))
    return {term: rarity for term, rarity in terms.items() if rarity > _MIN_TOPIC_RARITY}


def _have_different_subjects(old: Statement, new: Statement) -> bool:
    """Return whether the statements name different entities, and so have different subjects.

    If the statements differ only in one identifier each, the identifier is a changed value instead.
    """
    first, second = (
        {value.identity: value for value in statement.values} for statement in (old, new)
    )
    differences = [
        [a[key] for key in a.keys() - b.keys()] for a, b in ((first, second), (second, first))
    ]
    if all(len(values) == 1 and values[0].kind == "identifier" for values in differences):
        return False
    return all(
        any(v.kind == "identifier" or _get_value_type(v) == "name" for v in values)
        for values in differences
    )
