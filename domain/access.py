"""Authorized lookup of records by id. A record that the actor cannot access is NOT_FOUND."""

from collections.abc import Callable, Iterable

from ..core import ids
from ..core.errors import Conflict, Forbidden, InvalidInput, NotFound, describe_value
from ..core.formats import chat
from ..core.records import Actor, Block, Branch, Compaction, Conversation, Message
from ..persistence import blocks, branches, compactions, conversations, messages
from ..persistence.sql import Transaction

Node = Conversation | Message | Branch | Block | Compaction


def _build_not_found_error(type_name: str, id: str) -> NotFound:
    return NotFound(
        f"There is no {type_name} with the id {describe_value(id)}. Check the id, and the API key "
        "or user JWT."
    )


def require_conversation(tx: Transaction, actor: Actor, id: str) -> Conversation:
    record = conversations.get_conversation(tx, ids.parse_id(id).key)
    if record is None or not actor.can_access(record) or record.id != id:
        raise _build_not_found_error("conversation", id)
    return record


def _require_child[Child: (Message, Branch, Block, Compaction)](
    tx: Transaction,
    actor: Actor,
    id: str,
    get_child: Callable[[Transaction, int, int], Child | None],
    type_name: str,
) -> tuple[Conversation, Child]:
    _, conversation_key, number = ids.parse_id(id)
    parent = conversations.get_conversation(tx, conversation_key)
    child = get_child(tx, conversation_key, number) if parent and actor.can_access(parent) else None
    if parent is None or child is None or child.id != id:
        raise _build_not_found_error(type_name, id)
    return parent, child


def require_message(tx: Transaction, actor: Actor, id: str) -> tuple[Conversation, Message]:
    return _require_child(tx, actor, id, messages.get_message, "message")


def require_anchor_message(
    tx: Transaction, actor: Actor, conversation: Conversation, id: str
) -> Message:
    _, record = require_message(tx, actor, id)
    if record.conversation_key != conversation.key:
        raise InvalidInput(
            f"`after` is {id}; expected a message of conversation {conversation.id}."
        )
    return record


def require_branch(tx: Transaction, actor: Actor, id: str) -> tuple[Conversation, Branch]:
    return _require_child(tx, actor, id, branches.get_branch, "branch")


def require_block(tx: Transaction, actor: Actor, id: str) -> tuple[Conversation, Block]:
    return _require_child(tx, actor, id, blocks.get_block, "block")


def require_compaction(tx: Transaction, actor: Actor, id: str) -> tuple[Conversation, Compaction]:
    return _require_child(tx, actor, id, compactions.get_compaction, "compaction")


def find_node(tx: Transaction, actor: Actor, id: str, kind: ids.Kind | None = None) -> Node | None:
    lookups = {
        ids.Kind.MESSAGE: require_message,
        ids.Kind.BRANCH: require_branch,
        ids.Kind.BLOCK: require_block,
        ids.Kind.COMPACTION: require_compaction,
    }
    find_child = lookups.get(kind or ids.parse_id(id).kind)  # pyright: ignore[reportArgumentType]
    try:
        return find_child(tx, actor, id)[1] if find_child else require_conversation(tx, actor, id)
    except NotFound:
        return None


def require_api_key(actor: Actor, action: str) -> None:
    if actor.subject is not None:
        raise Forbidden(f"A user JWT cannot {action}. Use the group's API key, from a back end.")


def check_roles(actor: Actor, roles: Iterable[str]) -> None:
    if actor.subject is not None and any(role in chat.INSTRUCTION_ROLES for role in roles):
        require_api_key(actor, "write system or developer messages")


def check_on_active_branch(message: Message) -> None:
    if message.branch:
        raise Conflict(f"Message {message.id} is on an inactive branch. Call `switchBranch` first.")
