"""Adding, changing and deleting context blocks."""

import asyncio
import base64
from typing import Any, NamedTuple

from ..adapters import documents
from ..core import limits, versions
from ..core.errors import Conflict, InvalidInput
from ..core.prompt import framing
from ..core.records import Actor, Block, BlockKind, Conversation, InputKind
from ..core.titles import derive_block_title
from ..core.values import get_timestamp
from ..domain import access, history, staleness
from ..domain.block_rules import (
    STORED_KINDS,
    check_block_count,
    check_kind_permission,
    check_source,
    check_text,
)
from ..persistence import blocks, conversations
from ..persistence.sql import Transaction
from ..workers import live_blocks
from ..workers.shielding import run_shielded
from .caller import Caller


class UploadedFile(NamedTuple):
    name: str
    base64: str
    encoding: str | None = None

    def decode_base64(self) -> bytes:
        try:
            return base64.b64decode("".join(self.base64.split()), validate=True)
        except ValueError:
            raise InvalidInput("`base64` is not valid Base64. Encode the file's bytes.") from None


async def add_block(
    caller: Caller,
    conversation_id: str,
    kind: str,
    title: str | None,
    content: str | None,
    file: UploadedFile | None,
    source: str | None,
) -> Block:
    actor = caller.actor
    check_block_count(
        (await caller.read(access.require_conversation, actor, conversation_id)).block_count + 1
    )
    check_kind_permission(actor, kind)
    check_text(title, content)
    check_source(source)
    default_title, text = await _read_content(caller, kind, content, file, source)
    title = (title or "").strip() or default_title
    tokens = await asyncio.to_thread(framing.count_block_tokens, title, text)

    def store_block(tx: Transaction) -> Block:
        conversation = access.require_conversation(tx, actor, conversation_id)
        check_block_count(conversation.block_count + 1)
        conversation, number = conversations.allocate_number(tx, conversation)
        block = Block(conversation.key, number, number, kind, tokens, get_timestamp())._replace(
            title=title, content=text, source=source and source.strip(), read_at=get_timestamp()
        )
        blocks.insert_block(tx, block)
        history.record_block_changes(tx, conversation, added=[block], block=number)
        return block

    return await caller.write(store_block)


async def _read_content(
    caller: Caller, kind: str, content: str | None, file: UploadedFile | None, source: str | None
) -> tuple[str, str]:
    """Return the block's default title and its text."""
    has_one_input = [content, file, source].count(None) == 2
    if has_one_input and content is not None and kind in STORED_KINDS:
        return derive_block_title(content), content
    if has_one_input and file is not None and kind == BlockKind.DOCUMENT:
        limits.check_length("name", file.name, limits.TITLE_CHARACTERS)
        limits.check_not_blank("name", file.name)
        data = await asyncio.to_thread(file.decode_base64)
        return file.name.strip(), await documents.extract_text(file.name, data, file.encoding)
    if has_one_input and source is not None and kind not in STORED_KINDS:
        page = await live_blocks.read_source(caller.app, caller.actor.group, kind, source.strip())
        return page.title, page.text
    expected = {BlockKind.TEXT: "`content`", BlockKind.DOCUMENT: "either `file` or `content`"}
    raise InvalidInput(
        f"`kind` is {kind}, which requires {expected.get(BlockKind(kind), '`source`')} "
        "and no other input."
    )


def _require_editable(tx: Transaction, actor: Actor, id: str) -> tuple[Conversation, Block]:
    conversation, block = access.require_block(tx, actor, id)
    check_kind_permission(actor, block.kind)
    if block.folded_by:
        raise Conflict(f"Block {block.id} is folded into a summary. Undo the compaction first.")
    return conversation, block


async def update_block(
    caller: Caller,
    id: str,
    title: str | None,
    content: str | None,
    enabled: bool | None,
    version: str | None = None,
) -> Block:
    check_text(title, None)
    limits.check_not_blank("title", title)
    limits.check_not_blank("content", content)

    def apply_edit(block: Block) -> tuple[str, str]:
        limits.check_edit_length("content", content, block.content if block.summary_of else "")
        new_title, text = title.strip() if title else block.title, content or block.content
        is_title_derived = new_title == block.title == derive_block_title(block.content)
        return derive_block_title(text) if is_title_derived else new_title, text

    # Counting the tokens of a large block is slow, so it precedes the write.
    def precompute_tokens(tx: Transaction) -> dict[tuple[str, str], int]:
        text = apply_edit(_require_editable(tx, caller.actor, id)[1])
        return {text: framing.count_block_tokens(*text)}

    token_counts = await caller.read(precompute_tokens) if title or content else {}

    def store_changes(tx: Transaction) -> Block:
        conversation, block = _require_editable(tx, caller.actor, id)
        versions.check_version(block, version)
        if block.is_live and content is not None:
            raise InvalidInput(
                f"`content` cannot be set on a {block.kind} block. Edit its source instead."
            )
        changes: dict[str, Any] = {}
        if (text := apply_edit(block)) != (block.title, block.content):
            tokens = token_counts.get(text) or framing.count_block_tokens(*text)
            changes = {"title": text[0], "content": text[1], "tokens": tokens, "edited": True}
        if enabled is not None and enabled != bool(block.enabled):
            changes["enabled"] = enabled
        if changes:
            block = blocks.update_block(tx, block, **changes)
            if "content" in changes:
                staleness.invalidate_after_edit(tx, conversation.key, InputKind.BLOCK, block.number)
            else:
                staleness.invalidate_dependents(
                    tx, conversation.key, InputKind.BLOCK, [block.number]
                )
            history.record_block_changes(tx, conversation, block=block.number)
        return block

    return await caller.write(store_changes)


async def refresh_block(caller: Caller, id: str) -> Block:
    _, block = await caller.read(_require_editable, caller.actor, id)
    if not block.is_live:
        raise InvalidInput(
            f"Block {id} is a {block.kind} block; only a live block can be refreshed."
        )
    await run_shielded(live_blocks.start_refresh(caller.app, caller.actor.group, block))
    return (await caller.read(access.require_block, caller.actor, id))[1]


async def delete_block(caller: Caller, id: str) -> str:
    def remove_block(tx: Transaction) -> None:
        conversation, block = _require_editable(tx, caller.actor, id)
        if block.summary_of:
            raise Conflict(
                f"Block {id} is a summary and cannot be deleted. Disable it, or undo "
                "its compaction."
            )
        blocks.delete_block(tx, block)
        staleness.erase_dependents(tx, conversation, InputKind.BLOCK, [block.number])
        history.record_block_changes(tx, conversation, removed=[block])

    await caller.write(remove_block)
    return id
