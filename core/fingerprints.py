"""Fingerprints and text heuristics that identify a chat from the history in a request."""

import re
from collections.abc import Sequence
from hashlib import sha256
from itertools import islice, pairwise
from typing import Any, NamedTuple

from .formats import chat
from .formats.canonical import canonicalize_client_copy
from .values import to_json

# A history is still found after it has gained this many answers elsewhere.
_MAX_ANSWERS_SEARCHED = 8
_ALPHABETIC_WORD = re.compile(r"[^\W\d]+")
_NON_WORD_CHARACTERS = re.compile(r"\W+")
_TEMPLATE_DELIMITERS = "\n<{[:"


class HistoryFingerprints(NamedTuple):
    """Index keys for the prefixes of a history.

    Each key covers only a few messages, so a matching conversation must still be compared in full.
    The digests are stored, so changing a hash function makes the stored digests unmatchable.
    """

    group: str
    owner: str | None
    messages: Sequence[chat.ChatMessage]

    def hash_prefix(self, length: int) -> str:
        """Hash the length, the first message and the last two messages of a prefix."""
        sample = [self.messages[0], *self.messages[max(0, length - 2) : length]]
        return self._hash_values(length, *map(canonicalize_client_copy, sample))

    def hash_answers(self, length: int) -> str:
        """Hash a prefix's answer count and last two answers. Clients do not rewrite answers."""
        answers = [message for message in self.messages[:length] if message["role"] == "assistant"]
        return self._hash_values(
            "answers", len(answers), *map(canonicalize_client_copy, answers[-2:])
        )

    def hash_new_answer(self, answer: chat.ChatMessage) -> list[str]:
        """Return both fingerprints of the history with `answer` appended."""
        extended = self._replace(messages=[*self.messages, answer])
        length = len(extended.messages)
        return [extended.hash_prefix(length), extended.hash_answers(length)]

    def list_answer_ends(self) -> list[int]:
        """Return the lengths of the latest prefixes that end with an answer, longest first."""
        lengths = range(len(self.messages), 1, -1)
        ends = (length for length in lengths if self.messages[length - 1]["role"] == "assistant")
        return list(islice(ends, _MAX_ANSWERS_SEARCHED))

    def _hash_values(self, *values: Any) -> str:
        encoded = to_json([self.group, self.owner, *values])
        return sha256(encoded.encode(errors="replace")).hexdigest()[:32]


def contains_words(text: str, quotation: str) -> bool:
    """Return whether `text` contains `quotation`, ignoring punctuation and whitespace."""
    words = _NON_WORD_CHARACTERS.sub(" ", quotation).strip() or quotation.strip()
    return bool(words) and (words in text or words in _NON_WORD_CHARACTERS.sub(" ", text))


def is_wrapped_in_template(text: str, question: str) -> bool:
    """Return whether `text` is `question` plus further lines, tags or labels.

    In contrast, a user's edit usually adds or removes words within a line.
    """
    has_delimiter = any(text.count(each) > question.count(each) for each in _TEMPLATE_DELIMITERS)
    return has_delimiter and contains_words(text, question)


def are_system_prompts_similar(first: str | None, second: str | None) -> bool:
    """Return whether two prompts share two thirds of the shorter one's word bigrams."""
    if not (first and second) or first == second:
        return (first or None) == (second or None)
    bigrams = [set(pairwise(["", *_ALPHABETIC_WORD.findall(text)])) for text in (first, second)]
    return 3 * len(bigrams[0] & bigrams[1]) >= 2 * min(map(len, bigrams))
