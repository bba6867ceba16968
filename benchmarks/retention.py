"""Probe retention: how many known facts of a conversation a text retains.

A probe is ``{"question", "answer", "evidence": [message indexes]}``. It is *retained* when one
window of the text (30 content words, about 60 words of prose)

1. contains at least 80% of the answer's content words (those of the question do not count);
2. contains content words of the question: two for a one-word answer, one for two or three
   words, none when four or more answer words occur together; and
3. reads as prose: at least 20% of its words are function words.

A probe's optional ``"ignore"`` lists words that do not count as question words (speaker
names, which are on every line). Three kinds of probe have rules of their own:

* ``"kind": "statement"``: one window contains 80% of ``"terms"``, including every number,
  and reads as prose. The terms are the stems that the evidence shares with the question and answer;
* ``"kind": "identifier"``: the answer verbatim, with three question words within 8 content words
  of it (the rest of its own path does not count);
* ``"kind": "slot"``: ``"subject"`` verbatim, then the answer verbatim within 80 characters.

The score is lexical. It misses paraphrases, and ignores negation and speaker attribution.
"""

import json
import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

WINDOW_TERMS = 30
MAX_SLOT_DISTANCE = 80
MAX_ANCHOR_DISTANCE = 8
MIN_ANSWER_RATIO = 0.8
MIN_FUNCTION_WORD_RATIO = 0.2

_FUNCTION_WORDS = """a about above after again all also am an and any are aren as at be
    because been before
    being below between both but by can could couldn d did didn do does doesn doing don down
    during each few for from had hadn has hasn have haven having he her here hers herself him
    himself his how i if in into is isn it its itself just ll m me might more most must my myself
    no nor not now of off on once only or other our ours out over own re s same she should so
    some such t than that the their theirs them themselves then there these they this those
    through to too under until up us ve very was wasn we were weren what when where which while
    who whom whose why will with would wouldn yes you your yours yourself"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(rf"([{_CJK}]+)|[^\W{_CJK}]+")


class _TermIndex(NamedTuple):
    terms: list[str]  # content words, in order
    offsets: list[int]  # where each starts in the text
    skipped: list[int]  # function words seen before each
    positions: dict[str, list[int]]  # term -> indexes into terms


def stem_word(word: str) -> str:
    """Strip common English suffixes, so that "painted" and "paintings" have the same stem."""
    if not word.isalpha() or len(word) < 4:
        return word
    if word.endswith(("ies", "ied")):
        word = word[:-3] + "y"
    elif word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    for suffix in ("ing", "ed", "ly"):
        if word.endswith(suffix) and len(word) - len(suffix) >= 3:
            word = word[: -len(suffix)]
            break
    if len(word) > 3 and (word[-1] == "e" or word[-1] == word[-2]):
        word = word[:-1]
    return word


def _build_index(text: str) -> _TermIndex:
    index = _TermIndex([], [], [], {})
    skipped = 0
    for match in _TOKEN.finditer(text):
        word = match.group().lower()
        if word in FUNCTION_WORDS:
            skipped += 1
            continue
        if match.group(1):  # no spaces between words: use pairs of characters
            word_terms = [word[i : i + 2] for i in range(max(1, len(word) - 1))]
        else:
            word_terms = [stem_word(word)]
        for shift, term in enumerate(word_terms):
            index.positions.setdefault(term, []).append(len(index.terms))
            index.terms.append(term)
            index.offsets.append(match.start() + shift)
            index.skipped.append(skipped)
    return index


_get_cached_index = lru_cache(maxsize=8)(_build_index)


def extract_terms(text: str) -> list[str]:
    """Return the stemmed content words of `text`, in order."""
    return _build_index(text).terms


def get_message_text(message: Mapping[str, Any]) -> str:
    """Return the text of an OpenAI chat message, including its tool calls."""
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "\n".join(part.get("text", "") for part in content)
    parts = [content] if content else []
    for call in message.get("tool_calls") or []:
        arguments = call["function"]["arguments"]
        with suppress(ValueError, AttributeError):
            arguments = " ".join(f"{k}={v}" for k, v in json.loads(arguments).items())
        parts.append(f"{call['function']['name']}({arguments})")
    return "\n".join(parts)


def render_transcript(messages: Sequence[Mapping[str, Any]]) -> str:
    """Render `messages` as "speaker: text" lines, with a date line when the day changes.

    System messages are omitted, because compaction never replaces them.
    """
    lines: list[str] = []
    last_day = None
    for message in messages:
        if message["role"] == "system":
            continue
        if message.get("created_at"):
            day = datetime.fromisoformat(message["created_at"].replace("Z", "+00:00")).date()
            if day != last_day:
                lines.append(f"[{day.day} {day:%B %Y}]")
                last_day = day
        lines.append(f"{message.get('name') or message['role']}: {get_message_text(message)}")
    return "\n".join(lines)


def _is_identifier_retained(answer: str, anchors: set[str], text: str) -> bool:
    index = _get_cached_index(text)
    for match in re.finditer(rf"(?<!\w){re.escape(answer)}(?!\w)", text):
        start = match.start()
        while start and (text[start - 1].isalnum() or text[start - 1] in "_./-"):
            start -= 1
        first = bisect_left(index.offsets, start)
        last = bisect_left(index.offsets, match.end())
        before = index.terms[max(0, first - MAX_ANCHOR_DISTANCE) : first]
        after = index.terms[last : last + MAX_ANCHOR_DISTANCE]
        if len(anchors.intersection(before + after)) >= 3:
            return True
    return False


def _is_statement_retained(expected_terms: set[str], text: str) -> bool:
    index = _get_cached_index(text)
    numbers = {term for term in expected_terms if term[0].isdigit()}
    for start in {
        position for term in expected_terms for position in index.positions.get(term, ())
    }:
        start = min(start, max(0, len(index.terms) - WINDOW_TERMS))
        window = index.terms[start : start + WINDOW_TERMS]
        matched_terms = expected_terms.intersection(window)
        function_word_count = index.skipped[start + len(window) - 1] - index.skipped[start]
        is_prose = function_word_count >= MIN_FUNCTION_WORD_RATIO * (
            function_word_count + len(window)
        )
        if (
            len(matched_terms) >= MIN_ANSWER_RATIO * len(expected_terms)
            and numbers <= matched_terms
            and is_prose
        ):
            return True
    return False


def is_probe_retained(probe: Mapping[str, Any], text: str) -> bool:
    """Return whether one window of `text` has the answer of `probe` and terms of its question."""
    kind = probe.get("kind")
    if kind == "statement":
        return _is_statement_retained(set(probe["terms"]), text)
    if kind == "slot":
        subject, value = re.escape(probe["subject"]), re.escape(probe["answer"])
        return bool(
            re.search(rf"{subject}.{{0,{MAX_SLOT_DISTANCE}}}(?<![\d.]){value}", text, re.DOTALL)
        )
    question_terms = set(extract_terms(probe["question"]))
    answer = set(extract_terms(str(probe["answer"])))
    if kind == "identifier":
        return _is_identifier_retained(probe["answer"], question_terms - answer, text)
    anchors = question_terms - set(extract_terms(" ".join(probe.get("ignore", ()))))
    answer -= question_terms
    if not answer:
        return False
    min_answer_terms = math.ceil(MIN_ANSWER_RATIO * len(answer))
    min_anchors = {1: 2, 2: 1, 3: 1}.get(min_answer_terms, 0)
    index = _get_cached_index(text)
    starts = {
        start
        for term in answer
        for position in index.positions.get(term, ())
        for start in range(max(0, position - WINDOW_TERMS + 1), position + 1)
    }
    last_start = max(0, len(index.terms) - WINDOW_TERMS)
    for start in {min(start, last_start) for start in starts}:
        window = index.terms[start : start + WINDOW_TERMS]
        if len(answer.intersection(window)) < min_answer_terms:
            continue
        if len(anchors.intersection(window)) < min_anchors:
            continue
        function_word_count = index.skipped[start + len(window) - 1] - index.skipped[start]
        if function_word_count >= MIN_FUNCTION_WORD_RATIO * (function_word_count + len(window)):
            return True
    return False


def list_answerable_probes(conversation: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the probes that pass on both the full transcript and the messages around their
    evidence.
    """
    messages = conversation["messages"]
    transcript = render_transcript(messages)
    probes = []
    for probe in [p for p in conversation["probes"] if is_probe_retained(p, transcript)]:
        evidence_indexes = {j for i in probe["evidence"] for j in range(i - 2, i + 3)}
        if is_probe_retained(
            probe, render_transcript([m for j, m in enumerate(messages) if j in evidence_indexes])
        ):
            probes.append(probe)
    return probes
