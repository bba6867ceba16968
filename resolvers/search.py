"""Searching messages."""

from ..core import limits
from ..core.records import Conversation, Message
from ..domain import searching
from ..persistence import conversations
from ..persistence.search import SearchScope
from ..persistence.sql import Transaction
from ..workers import indexer
from .caller import Caller


async def search_conversation_messages(
    caller: Caller, conversation: Conversation, text: str, first: int
) -> list[Message]:
    page_size = limits.resolve_page_size("first", first)
    await indexer.prepare_search(caller.app, conversation)

    def search_conversation(tx: Transaction) -> list[Message]:
        if (current := conversations.get_conversation(tx, conversation.key)) is None:
            return []
        return searching.search_messages(
            tx, SearchScope.from_conversation(current), current, text, page_size
        )

    return await caller.read(search_conversation)


async def search_all_messages(
    caller: Caller, text: str, owner: str | None, first: int
) -> list[Message]:
    page_size, actor = limits.resolve_page_size("first", first), caller.actor
    limits.check_length("owner", owner, limits.NAME_CHARACTERS)
    if owner is not None and actor.subject not in (None, owner):
        return []
    scope = SearchScope(actor.group, actor.subject or owner)
    await indexer.prepare_scope_search(caller.app, scope)
    return await caller.read(searching.search_messages, scope, None, text, page_size)
