"""Creating, listing, changing and deleting conversations."""

from ..core import limits, pagination
from ..core.prompt.assembly import Prompt
from ..core.records import Actor, Conversation
from ..domain import access, context
from ..domain.settings import (
    Settings,
    build_columns,
    build_conversation,
    resolve_owner,
    update_settings,
)
from ..persistence import conversations
from ..persistence.sql import MAX_INTEGER, Transaction
from ..workers import auto_compaction, purge
from .caller import Caller, offload_if_large

_DELETE_BATCH_SIZE = 50


async def create_conversation(caller: Caller, settings: Settings) -> Conversation:
    columns = await offload_if_large(build_columns, settings)
    conversation = build_conversation(caller.models, caller.actor, columns)
    return await caller.write(conversations.insert_conversation, conversation)


async def find_by_external_id(
    caller: Caller, external_id: str, owner: str | None
) -> Conversation | None:
    """Return the conversation that `openConversation` would return, without creating it."""
    limits.check_not_blank("externalId", external_id)
    limits.check_length("externalId", external_id, limits.NAME_CHARACTERS)
    limits.check_length("owner", owner, limits.NAME_CHARACTERS)
    template = Conversation(
        0, caller.actor.group, 0, 0, resolve_owner(caller.actor, owner), external_id
    )
    return await caller.read(conversations.find_by_external_id, template)


async def open_conversation(caller: Caller, external_id: str, settings: Settings) -> Conversation:
    columns = await offload_if_large(build_columns, {**settings, "external_id": external_id})
    existing = await find_by_external_id(caller, external_id, columns.get("owner"))
    return existing or await caller.write(
        conversations.insert_conversation, build_conversation(caller.models, caller.actor, columns)
    )


async def build_initial_prompt(caller: Caller, settings: Settings) -> Prompt:
    """Return the prompt of a new conversation with `settings`, without storing anything."""
    columns = await offload_if_large(build_columns, settings)
    conversation = build_conversation(caller.models, caller.actor, columns)
    return await caller.read(context.build_context, caller.models, conversation)


async def update_conversation(caller: Caller, id: str, settings: Settings) -> Conversation:
    columns = await offload_if_large(build_columns, settings)

    def store_settings(tx: Transaction) -> Conversation:
        old = access.require_conversation(tx, caller.actor, id)
        return update_settings(tx, caller.models, caller.actor, old, columns)

    conversation = await caller.write(store_settings)
    auto_compaction.schedule_threshold_check(caller.app, conversation)
    return conversation


async def delete_conversation(caller: Caller, id: str) -> str:
    def hide_conversation(tx: Transaction) -> int:
        return purge.begin_purge(tx, access.require_conversation(tx, caller.actor, id))

    await purge.finish_purge(caller.app, [await caller.write(hide_conversation)])
    return id


async def delete_owner_conversations(caller: Caller, owner: str) -> int:
    limits.check_length("owner", owner, limits.NAME_CHARACTERS)
    resolve_owner(caller.actor, owner)

    def hide_batch(tx: Transaction) -> list[int]:
        batch_keys = conversations.list_owner_keys(
            tx, caller.actor.group, owner, _DELETE_BATCH_SIZE
        )
        batch = (conversations.get_conversation(tx, key) for key in sorted(batch_keys))
        return [purge.begin_purge(tx, conversation) for conversation in batch if conversation]

    conversation_keys: list[int] = []
    while await caller.read(conversations.list_owner_keys, caller.actor.group, owner, 1):
        conversation_keys += await caller.write(hide_batch)
    await purge.finish_purge(caller.app, conversation_keys)
    return len(conversation_keys)


async def list_conversations(
    caller: Caller,
    first: int | None,
    after: str | None,
    search: str | None,
    owner: str | None,
    external_id: str | None,
) -> pagination.Page[Conversation]:
    page_size = limits.resolve_page_size("first", first)
    limits.check_length("search", search, limits.TITLE_CHARACTERS)
    cursor = (
        [MAX_INTEGER, 0] if after is None else pagination.decode_cursor(after, "conversations", 2)
    )
    actor = caller.actor
    if owner is None or actor.subject in (None, owner):
        viewer = actor if owner is None else Actor(actor.group, owner)
        title = search and search.strip()
        rows, total_count = await caller.read(
            conversations.fetch_page, viewer, title, external_id, cursor, page_size + 1
        )
    else:
        rows, total_count = [], 0
    return pagination.Page(
        rows[:page_size],
        lambda conversation: pagination.encode_cursor(
            "conversations", conversation.updated_at, conversation.key
        ),
        has_previous_page=after is not None,
        has_next_page=len(rows) > page_size,
        total_count=total_count,
    )
