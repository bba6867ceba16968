"""Tests that lower a limit to run quickly, and therefore call the resolvers in process."""

import asyncio

import pytest
from support.messages import make_user
from threadfold.core import limits
from threadfold.core.errors import LimitExceeded
from threadfold.core.records import Actor
from threadfold.domain.compaction import planning
from threadfold.persistence import messages as rows
from threadfold.resolvers import compactions, conversations, messages, relations, search
from threadfold.resolvers.caller import Caller
from threadfold.server.bootstrap import open_app_context
from threadfold.server.settings import Settings

PLUMS = "plum " * 200


@pytest.mark.parametrize(
    "large_message", [make_user(PLUMS), make_user("plum") | {"metadata": {"note": PLUMS}}]
)
def test_a_page_of_large_messages_is_refused_before_it_is_all_read(
    new_database, monkeypatch, large_message
):
    read_seqs, list_by_seqs = [], rows.list_by_seqs

    def record_reads(tx, conversation_key, seqs):
        read_seqs.extend(seqs)
        return list_by_seqs(tx, conversation_key, seqs)

    monkeypatch.setattr(rows, "list_by_seqs", record_reads)
    monkeypatch.setattr(rows, "_SCAN_BATCH_BYTES", 1000)
    monkeypatch.setattr(limits, "RESPONSE_BYTES", 5000)

    async def check_limits():
        async with open_app_context(Settings(database_url=new_database())) as app:
            caller = Caller(app, Actor("default"))
            id = (await conversations.create_conversation(caller, {})).id
            appended = await messages.append_messages(caller, id, [large_message] * 40)
            stored = appended.conversation
            compaction = await caller.write(
                planning.create_compaction, app.models, stored, planning.CompactionRequest()
            )

            def load_message_page(size):
                return messages.get_message_page(
                    caller, id, messages.MessagePageArguments(size, None, None, None, None, False)
                )

            def load_source_page(size):
                return compactions.list_source_messages(caller, compaction, size, None)

            for load_page in (load_message_page, load_source_page):
                assert (await load_page(4)).nodes == appended.messages[:4]
                read_seqs.clear()
                with pytest.raises(LimitExceeded, match="Request a smaller page"):
                    await load_page(40)
                assert len(read_seqs) == 5
            message_keys = [(stored.key, message.seq) for message in appended.messages]
            with pytest.raises(LimitExceeded):
                await caller.read(relations.load_messages, message_keys)
            assert len(await search.search_conversation_messages(caller, stored, "plum", 4)) == 4
            with pytest.raises(LimitExceeded):
                await search.search_conversation_messages(caller, stored, "plum", 40)

    asyncio.run(check_limits())
