"""Lazy references between mutually dependent GraphQL types, and the resolvers of those fields."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any

import strawberry

from ..core import records
from ..resolvers import relations
from .engine.operation import Info

if TYPE_CHECKING:
    from .branches import Branch
    from .compactions import Compaction
    from .conversations import Conversation

ConversationType = Annotated["Conversation", strawberry.lazy(".conversations")]
BranchType = Annotated["Branch", strawberry.lazy(".branches")]
CompactionType = Annotated["Compaction", strawberry.lazy(".compactions")]


def resolve_conversation(root: Any, info: Info) -> Awaitable[records.Conversation]:
    return info.context.load_batched(relations.load_conversations, root.conversation_key)


def _load_compaction(
    info: Info, conversation_key: int, number: int
) -> Awaitable[records.Compaction] | None:
    return (
        info.context.load_batched(relations.load_compactions, (conversation_key, number))
        if number
        else None
    )


def resolve_summary_of(root: Any, info: Info) -> Awaitable[records.Compaction] | None:
    return _load_compaction(info, root.conversation_key, root.summary_of)


def resolve_folded_by(root: Any, info: Info) -> Awaitable[records.Compaction] | None:
    return _load_compaction(info, root.conversation_key, root.folded_by)


def resolve_branch(root: records.Message, info: Info) -> Awaitable[records.Branch] | None:
    branch_key = root.conversation_key, root.branch
    return info.context.load_batched(relations.load_branches, branch_key) if root.branch else None
