"""Search chunks and an in-memory index, for testing search without a database."""

import json

from threadfold.core.records import number_to_seq
from threadfold.core.search.chunks import SearchChunk
from threadfold.core.search.message_order import MessageOrder

_DAY_MICROSECONDS = 86_400 * 10**6


def make_chunk(number, text, role="user", *, conversation_key=1, epoch_day=0):
    """Return the only chunk of the message `number`."""
    body = json.dumps({"role": role, "content": text})
    created_at = epoch_day * _DAY_MICROSECONDS
    return SearchChunk(conversation_key, number_to_seq(number), 0, 1, role, created_at, body)


class InMemoryIndex:
    def __init__(self, chunks):
        self.chunks, self.size = chunks, len(chunks)
        self.message_order = MessageOrder([])

    def read_postings(self, lookups, limit):
        newest_first = list(enumerate(chunk.terms for chunk in self.chunks))[::-1]
        return [
            [id for id, terms in newest_first if not any(map(terms.isdisjoint, lookup))][:limit]
            for lookup in lookups
        ]

    def read_chunks(self, ids):
        return {id: self.chunks[id] for id in ids}

    def read_first_chunks(self, addresses):
        return [chunk for chunk in self.chunks if chunk.address in addresses]
