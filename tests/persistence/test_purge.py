"""A purge deletes a conversation in batches of bounded size."""

import asyncio

from sqlalchemy import func, select
from threadfold.core.records import Conversation, Message
from threadfold.core.search.chunks import IndexEntry, hash_term
from threadfold.persistence import conversations, messages, search, tables
from threadfold.persistence.database import parse_url
from threadfold.persistence.opening import open_database
from threadfold.persistence.sql import Statement

COUNT_CHUNKS = Statement(select(func.count()).select_from(tables.search_chunks))


def insert_indexed_conversation(tx, chunk_count):
    """Insert a conversation whose only message has `chunk_count` search chunks."""
    conversation = conversations.insert_conversation(tx, Conversation(0, "group", 1, 1, "ada"))
    messages.insert_messages(tx, [Message(conversation.key, 1, "user", 1, 1, "{}")])
    entries = [IndexEntry(1, n, chunk_count, hash_term(f"w{n}"), None) for n in range(chunk_count)]
    search.insert_entries(tx, conversation, entries)
    return conversation.key


def test_the_chunks_of_one_large_message_are_deleted_in_several_batches(new_database):
    batch_size = conversations.PURGE_BATCH_CHUNKS

    async def list_chunk_counts_after_each_batch():
        database, chunk_counts = await open_database(parse_url(new_database())), []
        try:
            await database.write(insert_indexed_conversation, 5)
            key = await database.write(insert_indexed_conversation, 3 * batch_size)
            while not await database.write(conversations.purge_batch, key):
                chunk_counts.append(await database.read(lambda tx: tx.fetch_value(COUNT_CHUNKS)))
            assert await database.read(conversations.get_conversation, key) is None
            return chunk_counts
        finally:
            await database.close()

    expected = [2 * batch_size + 5, batch_size + 5, 5]
    assert asyncio.run(list_chunk_counts_after_each_batch()) == expected
