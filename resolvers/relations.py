"""Batch loaders for related records, which avoid one query for each row of a list.

The loaders do not check access, because a caller that has a record is authorized for that record's
conversation.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..core import limits
from ..core.errors import NotFound
from ..core.records import Block, Branch, Compaction, Conversation, Message
from ..persistence import blocks, branches, compactions, conversations, messages
from ..persistence.sql import Transaction

# A conversation key, and the seq or number of a record in that conversation.
Address = tuple[int, int]


def load_conversations(
    tx: Transaction, conversation_keys: list[int]
) -> Mapping[int, Conversation | NotFound]:
    not_found = NotFound("The conversation has been deleted.")
    return dict.fromkeys(conversation_keys, not_found) | conversations.get_by_keys(
        tx, conversation_keys
    )


def load_pins(tx: Transaction, conversation_keys: list[int]) -> Mapping[int, list[Message]]:
    return _group_by_conversation(conversation_keys, messages.list_pinned(tx, conversation_keys))


def load_blocks(tx: Transaction, conversation_keys: list[int]) -> Mapping[int, list[Block]]:
    return _group_by_conversation(conversation_keys, blocks.list_unfolded(tx, conversation_keys))


def load_messages(tx: Transaction, addresses: list[Address]) -> Mapping[Address, Message]:
    byte_count = 0

    def stream_within_limit(
        tx: Transaction, conversation_key: int, seqs: list[int]
    ) -> Iterator[Message]:
        nonlocal byte_count
        conversation = conversations.get_conversation(tx, conversation_key)
        for message in messages.stream_by_seqs(tx, conversation, seqs) if conversation else ():
            limits.check_page_bytes(byte_count := byte_count + message.row_length)
            yield message

    return {
        (record.conversation_key, record.seq): record
        for record in _fetch_by_conversation(tx, stream_within_limit, addresses)
    }


def load_branches(tx: Transaction, addresses: list[Address]) -> Mapping[Address, Branch]:
    return {
        (record.conversation_key, record.number): record
        for record in _fetch_by_conversation(tx, branches.list_by_numbers, addresses)
    }


@dataclass(frozen=True, slots=True)
class Alternatives:
    position: int
    count: int
    previous: Branch | None
    next: Branch | None


def load_alternatives(tx: Transaction, addresses: list[Address]) -> Mapping[Address, Alternatives]:
    siblings_by_address: dict[Address, list[tuple[int, Branch]]] = defaultdict(list)
    for seq, first_seq, branch in _fetch_by_conversation(tx, branches.list_alternatives, addresses):
        siblings_by_address[branch.conversation_key, seq].append((first_seq, branch))
    return {
        address: _build_alternatives(address[1], siblings)
        for address, siblings in siblings_by_address.items()
    }


def _build_alternatives(seq: int, siblings: list[tuple[int, Branch]]) -> Alternatives:
    older = [branch for first_seq, branch in siblings if first_seq < seq]
    newer = (branch for first_seq, branch in siblings if first_seq > seq)
    return Alternatives(
        len(older) + 1, len(siblings) + 1, older[-1] if older else None, next(newer, None)
    )


def find_continuation(tx: Transaction, conversation_key: int) -> Branch | None:
    return next(
        iter(
            branches.list_forks_after(
                tx, conversation_key, [branches.get_last_seq(tx, conversation_key, 0)]
            )
        ),
        None,
    )


def load_compactions(tx: Transaction, addresses: list[Address]) -> Mapping[Address, Compaction]:
    return {
        (record.conversation_key, record.number): record
        for record in _fetch_by_conversation(tx, compactions.list_by_numbers, addresses)
    }


def _group_by_conversation(
    conversation_keys: list[int], records: Iterable[Any]
) -> dict[int, list[Any]]:
    grouped: dict[int, list[Any]] = {conversation_key: [] for conversation_key in conversation_keys}
    for record in records:
        grouped[record.conversation_key].append(record)
    return grouped


def _fetch_by_conversation(
    tx: Transaction,
    fetch: Callable[[Transaction, int, list[int]], Iterable[Any]],
    addresses: list[Address],
) -> list[Any]:
    numbers_by_conversation: dict[int, list[int]] = defaultdict(list)
    for conversation_key, number in addresses:
        numbers_by_conversation[conversation_key].append(number)
    return [
        record
        for conversation_key, numbers in numbers_by_conversation.items()
        for record in fetch(tx, conversation_key, numbers)
    ]
