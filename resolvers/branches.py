"""Rewinding a conversation, and listing, switching and deleting its branches."""

from operator import attrgetter

from ..core import ids, pagination
from ..core.records import Branch, Conversation, Message
from ..domain import access, branching
from ..persistence import branches, messages
from ..persistence.sql import MAX_INTEGER, Transaction
from ..workers import turns
from .caller import Caller


async def rewind_conversation(caller: Caller, id: str, after: str | None) -> Conversation:
    def rewind_history(tx: Transaction) -> Conversation:
        conversation = access.require_conversation(tx, caller.actor, id)
        if after is None:
            return branching.set_last_active_message(tx, caller.actor, conversation, 0)
        anchor = access.require_anchor_message(tx, caller.actor, conversation, after)
        access.check_on_active_branch(anchor)
        return branching.set_last_active_message(tx, caller.actor, conversation, anchor.seq)

    conversation = await caller.write(rewind_history)
    turns.schedule_background_work(caller.app, conversation)
    return conversation


async def switch_branch(caller: Caller, id: str) -> Conversation:
    conversation = await caller.write(
        lambda tx: branching.switch_branch(
            tx, caller.actor, *access.require_branch(tx, caller.actor, id)
        )
    )
    turns.schedule_background_work(caller.app, conversation)
    return conversation


async def delete_branch(caller: Caller, id: str) -> str:
    def check_permission(tx: Transaction) -> None:
        conversation, branch = access.require_branch(tx, caller.actor, id)
        headers = branches.list_message_headers(tx, conversation.key, branch.number)
        access.check_roles(caller.actor, (message.role for message in headers))

    def delete_batch(tx: Transaction) -> Conversation | None:
        conversation, branch = access.require_branch(tx, caller.actor, id)
        is_deleted = branching.delete_branch_batch(tx, conversation, branch)
        return conversation if is_deleted else None

    await caller.read(check_permission)
    while not (conversation := await caller.write(delete_batch)):
        pass
    turns.schedule_background_work(caller.app, conversation)
    return id


async def list_branches(
    caller: Caller, conversation_key: int, first: int | None, after: str | None
) -> pagination.Page[Branch]:
    request = pagination.ForwardPageRequest(
        f"branches:{conversation_key:x}", first, after, MAX_INTEGER
    )

    def read_page(tx: Transaction) -> pagination.Page[Branch]:
        rows = branches.list_newest(tx, conversation_key, request.size + 1, request.start)
        return request.build_page(
            rows, len(rows), branches.count_branches(tx, conversation_key), attrgetter("number")
        )

    return await caller.read(read_page)


async def list_branch_messages(
    caller: Caller, branch: Branch, first: int | None, after: str | None
) -> pagination.Page[Message]:
    request = pagination.ForwardPageRequest(f"branch:{branch.id}", first, after, 0)

    def read_page(tx: Transaction) -> pagination.Page[Message]:
        conversation = access.require_conversation(
            tx, caller.actor, ids.format_conversation_id(branch.conversation_key)
        )
        rows = branches.list_message_headers(
            tx, branch.conversation_key, branch.number, request.start, limit=request.size + 1
        )
        nodes = messages.fetch_page(tx, conversation, [row.seq for row in rows[: request.size]])
        return request.build_page(
            nodes, len(rows), branches.count_messages(tx, branch), attrgetter("seq")
        )

    return await caller.read(read_page)
