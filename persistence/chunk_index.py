"""The database implementation of the `SearchIndex` protocol in `core/search/relevance.py`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ..core.formats.chat import INSTRUCTION_ROLES
from ..core.records import Conversation
from ..core.search.chunks import MessageAddress, SearchChunk, make_conversation_term
from ..core.search.message_order import MessageOrder
from ..core.search.relevance import Lookup
from . import search
from .sql import Transaction

# Counting a group's chunks would cost more than a search, and IDF needs only the magnitude.
_ESTIMATED_GROUP_CHUNKS = 100_000


class ChunkIndex:
    """The chunks in `scope`, plus `pending_chunks` and minus `excluded_seqs` of `conversation`."""

    def __init__(
        self,
        tx: Transaction,
        scope: search.SearchScope,
        conversation: Conversation | None,
        pending_chunks: Sequence[SearchChunk],
        excluded_seqs: Collection[int] = (),
    ) -> None:
        self._tx, self._scope, self._conversation = tx, scope, conversation
        self._excluded_seqs = excluded_seqs
        # The titles of the conversations whose chunks have been read, by conversation key.
        self.titles: dict[int, str] = {}
        # Pending chunks have no ids yet, so they get negative ids, starting with the newest.
        self._pending = {-number: chunk for number, chunk in enumerate(pending_chunks, 1)}
        self._pending_terms = [(id, chunk.terms) for id, chunk in self._pending.items()]
        self._excluded_ids = (
            search.get_chunk_ids(tx, conversation.key, excluded_seqs) if conversation else set()
        )
        self._max_id, self.size, inactive_rows = 0, _ESTIMATED_GROUP_CHUNKS, []
        if partition := scope.partition:
            inactive_rows = search.list_inactive(tx, scope)
            inactive_ids = [id for _, _, id in inactive_rows if id]
            self._excluded_ids.update(inactive_ids)
            self._max_id = search.get_last_id(tx, partition)
            self.size = self._max_id - partition.start + len(self._pending) - len(inactive_ids)
        self.message_order = MessageOrder((key, seq) for key, seq, _ in inactive_rows)
        if conversation and scope.key is not None:
            self.size = conversation.message_count
        # Lookups start before the window, so that they do not read the window's postings.
        while self._max_id in self._excluded_ids:
            self._excluded_ids.remove(self._max_id)
            self._max_id -= 1

    def read_postings(self, lookups: Sequence[Lookup], max_count: int) -> list[list[int]]:
        scope, scoped_lookups = self._scope, lookups
        if scope.owner is not None and scope.key is not None:
            scoped_lookups = [[*lookup, [make_conversation_term(scope.key)]] for lookup in lookups]
        postings = search.read_postings(
            self._tx, scope, scoped_lookups, max_count, self._max_id, self._excluded_ids
        )
        return [
            [*self._match_pending_chunks(lookup), *ids][:max_count]
            for lookup, ids in zip(lookups, postings, strict=True)
        ]

    def read_chunks(self, ids: Sequence[int]) -> Mapping[int, SearchChunk]:
        rows = search.read_chunks(self._tx, self._scope, [id for id in ids if id > 0])
        return self._build_chunks(rows) | {id: self._pending[id] for id in ids if id < 0}

    def read_first_chunks(self, addresses: Collection[MessageAddress]) -> Iterable[SearchChunk]:
        stored = self._build_chunks(search.read_first_chunks(self._tx, self._scope, addresses))
        pending = [
            chunk
            for chunk in self._pending.values()
            if chunk.address in addresses and not chunk.chunk_index
        ]
        return [*stored.values(), *pending]

    def find_split_messages(self, ids: Sequence[int]) -> list[MessageAddress]:
        addresses = search.find_split_messages(self._tx, [id for id in ids if id > 0])
        addresses |= {
            id: chunk.address for id, chunk in self._pending.items() if chunk.chunk_count > 1
        }
        return list(dict.fromkeys(addresses[id] for id in ids if id in addresses))

    def read_message_chunks(self, address: MessageAddress) -> list[SearchChunk]:
        stored = self._build_chunks(search.read_message_chunks(self._tx, self._scope, address))
        pending = [chunk for chunk in self._pending.values() if chunk.address == address]
        return sorted([*stored.values(), *pending], key=attrgetter("chunk_index"))

    def _match_pending_chunks(self, lookup: Lookup) -> Iterable[int]:
        matches = self._pending_terms
        for group in lookup:
            matches = [(id, terms) for id, terms in matches if not terms.isdisjoint(group)]
        return (id for id, _ in matches)

    def _build_chunks(self, rows: Iterable[Any]) -> dict[int, SearchChunk]:
        chunks = {}
        for id, title, *fields in rows:
            if self._is_included(chunk := SearchChunk(*fields)):
                chunks[id], self.titles[chunk.conversation_key] = chunk, title
        return chunks

    def _is_included(self, chunk: SearchChunk) -> bool:
        if self._conversation is None:
            return True
        if chunk.conversation_key == self._conversation.key:
            return chunk.seq not in self._excluded_seqs
        # An instruction applies only to its own conversation.
        return chunk.role not in INSTRUCTION_ROLES
