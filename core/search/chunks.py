"""Search chunks, the unit of indexing. Large messages are split to bound the size of a read."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple
from zlib import crc32

from ..formats import chat
from ..records import Message
from ..text.memo import memoize_words
from ..text.punctuation import SENTENCE_END
from ..text.rules import contains_rule
from ..text.terms import extract_index_terms
from ..values import to_datetime, to_json
from .query import make_date_term

# The term of every chunk in which a user states a rule or a preference.
RULE_TERM = "§rule"

# Lengths are in characters. A message with at most this much JSON is a single chunk, and is read
# from its own row.
_MAX_UNSPLIT_LENGTH = 12_000
_CHUNK_LENGTH = 3000
_MAX_NAME_LENGTH = 64
_DAY_MICROSECONDS = 86_400 * 10**6
_MAX_RULE_MESSAGE_LENGTH = 4000
# Without this limit, one long log would fill the posting lists of its terms.
_MAX_CHUNKS_PER_TERM = 8
_BOUNDARIES = (r"\n\s*", rf"{SENTENCE_END}\s*", r"\s+")
# Tool calls and results are often JSON, where "one\ntwo" would hide the second word.
_JSON_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4}))")


class MessageAddress(NamedTuple):
    conversation_key: int
    seq: int


@dataclass(eq=False)
class SearchChunk:
    """A message, or one part of a large message. `body` is parsed only when needed."""

    conversation_key: int
    seq: int
    chunk_index: int
    chunk_count: int
    role: str
    created_at: int
    body: str

    def __post_init__(self) -> None:
        self.address = MessageAddress(self.conversation_key, self.seq)

    @cached_property
    def _message(self) -> chat.ChatMessage:
        return json.loads(self.body)

    @cached_property
    def text(self) -> str:
        return chat.extract_full_text(self._message)

    @cached_property
    def name(self) -> str:
        return _get_speaker_name(self._message)

    @property
    def may_state_rules(self) -> bool:
        """Whether the chunk is scanned for rules. A "never" in a pasted document is not a rule."""
        return (
            self.role == "user"
            and self.chunk_count == 1
            and len(self.text) <= _MAX_RULE_MESSAGE_LENGTH
        )

    @cached_property
    def label_terms(self) -> frozenset[str]:
        """The terms for the speaker's name and the message's date."""
        return _build_label_terms(self.name, self.created_at // _DAY_MICROSECONDS)

    @property
    def terms(self) -> set[str]:
        terms = extract_searchable_terms(self.text)
        terms |= self.label_terms
        if self.may_state_rules and contains_rule(self.text):
            terms.add(RULE_TERM)
        return terms


class IndexEntry(NamedTuple):
    """A search chunk in its stored form."""

    seq: int
    chunk_index: int
    chunk_count: int
    # The terms' checksums, separated by spaces.
    terms: str
    # A copy of the chunk, if its message is split or is not in the chat format.
    body: str | None


def _get_speaker_name(message: chat.ChatMessage) -> str:
    return " ".join((message.get("name") or "")[:_MAX_NAME_LENGTH].split())


@lru_cache(maxsize=1024)
def _build_label_terms(name: str, epoch_day: int) -> frozenset[str]:
    day = to_datetime(epoch_day * _DAY_MICROSECONDS)
    date_terms = (
        make_date_term(day.year),
        make_date_term(day.month),
        make_date_term(day.month, day.day),
    )
    return frozenset([*date_terms, *extract_index_terms(name)])


@memoize_words
def hash_term(term: str) -> str:
    """Return the index token for `term`, hashed so that index files never retain deleted words."""
    return f"{crc32(term.encode()):08x}"


def make_conversation_term(conversation_key: int) -> str:
    return f"§conversation{conversation_key}"


def list_text_variants(text: str) -> list[str]:
    """Return `text` and, if `text` may contain JSON escapes, a copy with the escapes decoded."""
    if "\\" not in text:
        return [text]
    return [text, _JSON_ESCAPE.sub(lambda code: chr(int(code[1] or "20", 16)), text)]


def extract_searchable_terms(text: str) -> set[str]:
    terms, *variant_terms = map(extract_index_terms, list_text_variants(text))
    terms.update(*variant_terms)
    return terms


def compile_splitter(max_length: int, boundaries: Iterable[str]) -> re.Pattern[str]:
    """Compile a pattern that matches consecutive parts of about `max_length` characters.

    `boundaries` are patterns in priority order. A part ends at the last match of the first pattern
    that matches in the second half of the part.
    """
    alternatives = "".join(
        rf".{{{max_length // 2},{max_length}}}(?:{boundary})|" for boundary in boundaries
    )
    return re.compile(rf".{{1,{max_length}}}\Z|{alternatives}.{{{max_length}}}", re.DOTALL)


_split_text = compile_splitter(_CHUNK_LENGTH, _BOUNDARIES).findall


def split_message(message: Message) -> list[SearchChunk]:
    bodies = [message.chat_body]
    if len(bodies[0]) > _MAX_UNSPLIT_LENGTH:
        chat_message = message.chat_message
        name, texts = (
            _get_speaker_name(chat_message),
            _split_text(chat.extract_full_text(chat_message)) or [""],
        )
        bodies = [to_json({"name": name, "content": text}) for text in texts]
    return [
        SearchChunk(
            message.conversation_key,
            message.seq,
            chunk_index,
            len(bodies),
            message.role,
            message.created_at,
            body,
        )
        for chunk_index, body in enumerate(bodies)
    ]


def build_index_entries(messages: Iterable[Message]) -> list[IndexEntry]:
    """Return the index entries of `messages`. This is a pure function, safe in any process."""
    entries: list[IndexEntry] = []
    for message in messages:
        chunk_counts: Counter[str] = Counter()
        for chunk in split_message(message):
            terms = chunk.terms
            if chunk.chunk_count > 1:
                chunk_counts.update(terms)
                terms = {term for term in terms if chunk_counts[term] <= _MAX_CHUNKS_PER_TERM}
            terms.add(make_conversation_term(message.conversation_key))
            checksums = " ".join(map(hash_term, terms))
            body = None if chunk.body is message.body else chunk.body
            entries.append(
                IndexEntry(message.seq, chunk.chunk_index, chunk.chunk_count, checksums, body)
            )
    return entries
