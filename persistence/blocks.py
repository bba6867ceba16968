"""Context block rows."""

from typing import Any

from sqlalchemy import select

from ..core.records import Block
from .sql import InList, Statement, Transaction, bind_parameter, inline_constant
from .tables import blocks

_block = blocks.c
_IN_ORDER = select(blocks).order_by(_block.position, _block.number)
_OF_CONVERSATION = _IN_ORDER.where(_block.conversation_key == bind_parameter("key"))
_UNFOLDED = _block.folded_by == inline_constant(0)

_ALL = Statement(_OF_CONVERSATION)
_BY_NUMBERS = Statement(_OF_CONVERSATION.where(InList(_block.number, "numbers")))
_ENABLED = Statement(_OF_CONVERSATION.where(_UNFOLDED, _block.enabled))
_DUE_FOR_REFRESH = Statement(
    _OF_CONVERSATION.where(
        _UNFOLDED,
        _block.enabled,
        _block.source.is_not(None),
        _block.read_at < bind_parameter("before"),
    )
)
_UNFOLDED_BLOCKS = Statement(_IN_ORDER.where(InList(_block.conversation_key, "keys"), _UNFOLDED))


def _select_blocks(tx: Transaction, statement: Statement, **values: Any) -> list[Block]:
    return list(map(Block._make, tx.fetch_rows(statement, **values)))


def get_block(tx: Transaction, conversation_key: int, number: int) -> Block | None:
    return next(iter(list_by_numbers(tx, conversation_key, [number])), None)


def list_by_numbers(tx: Transaction, conversation_key: int, numbers: list[int]) -> list[Block]:
    return _select_blocks(tx, _BY_NUMBERS, key=conversation_key, numbers=numbers)


def list_all(tx: Transaction, conversation_key: int) -> list[Block]:
    return _select_blocks(tx, _ALL, key=conversation_key)


def list_enabled(tx: Transaction, conversation_key: int) -> list[Block]:
    return _select_blocks(tx, _ENABLED, key=conversation_key)


def list_due_for_refresh(tx: Transaction, conversation_key: int, before: int) -> list[Block]:
    """Return the enabled live blocks that were last fetched before the timestamp `before`."""
    return _select_blocks(tx, _DUE_FOR_REFRESH, key=conversation_key, before=before)


def list_unfolded(tx: Transaction, conversation_keys: list[int]) -> list[Block]:
    return _select_blocks(tx, _UNFOLDED_BLOCKS, keys=conversation_keys)


def insert_block(tx: Transaction, block: Block) -> None:
    tx.insert_rows(blocks, [block])


def update_block(tx: Transaction, block: Block, **changes: Any) -> Block:
    tx.update_row(blocks, [block.conversation_key, block.number], changes)
    return block._replace(**changes)


def delete_block(tx: Transaction, block: Block) -> None:
    tx.delete_rows(blocks, conversation_key=block.conversation_key, number=block.number)
