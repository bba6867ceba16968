"""The GraphQL type of an inactive branch."""

from collections.abc import Awaitable
from typing import Any

import strawberry

from ..core import pagination, records
from ..resolvers import branches, relations
from . import links
from .common import After, Connection, DateTime, First, Node, field
from .engine.operation import Info
from .links import ConversationType
from .messages import Message


@strawberry.type(
    description="A branch is a sequence of inactive messages that a rewind removed from the "
    "active conversation. Prompts, summaries, recall and search exclude these "
    "messages."
)
class Branch(Node):
    conversation: ConversationType = field(
        "Returns the conversation that the branch belongs to.", resolver=links.resolve_conversation
    )

    @field(
        "Returns the message that precedes the branch, or null if the branch starts at the "
        "beginning of the conversation.",
        graphql_type=Message | None,
    )
    @staticmethod
    def after(root: records.Branch, info: Info) -> Awaitable[records.Message | None]:
        return info.context.load_batched(
            relations.load_messages, (root.conversation_key, root.after_seq)
        )

    @field("Lists the branch's messages, oldest first.", graphql_type=Connection[Message])
    @staticmethod
    def messages(
        root: records.Branch, info: Info, first: First = None, after: After = None
    ) -> Awaitable[pagination.Page[records.Message]]:
        return branches.list_branch_messages(info.context, root, first, after)

    created_at: DateTime = field("The branch became inactive at this time.")

    @classmethod
    def is_type_of(cls, record: Any, _: Any) -> bool:
        return isinstance(record, records.Branch)
