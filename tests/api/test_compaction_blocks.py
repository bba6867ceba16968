"""Merging context blocks into one."""

import pytest
from support.api import expect_error
from support.compacting import (
    confirm_compaction,
    edit_summary,
    regenerate_compaction,
    undo_compaction,
)
from support.messages import list_ids, make_ticket_chat, make_user

BLOCK = "id kind title content enabled tokens summaryOf { id }"


def add_blocks(api, id, count, **fields):
    texts = (
        "\n".join(m["content"] for m in make_ticket_chat(8, 8 * number)) for number in range(count)
    )
    return [api.add_block(id, BLOCK, title="Notes", content=text, **fields) for text in texts]


def test_text_and_document_blocks_are_merged_and_others_are_unchanged(api):
    id = api.create([make_user("Hello.")])
    disabled, text = add_blocks(api, id, 2)
    [document] = add_blocks(api, id, 1, kind="DOCUMENT")
    [other] = add_blocks(api, id, 1)
    api.update_block(disabled["id"], enabled=False)
    before, prompt = api.list_blocks(id, BLOCK), api.get_prompt(id)
    preview = api.compact(id, blockIds=list_ids([document, disabled, text, text]))
    assert preview["sourceCount"] == 2
    assert preview["tokensBefore"] == text["tokens"] + document["tokens"]
    assert 0 < preview["tokensAfter"] <= preview["tokensBefore"] / 2
    record = api.get_compaction(preview["id"], "sourceBlocks { id } skippedBlocks { id }")
    assert list_ids(record["sourceBlocks"]) == list_ids([text, document])
    assert list_ids(record["skippedBlocks"]) == [disabled["id"]]
    assert api.list_blocks(id, BLOCK) == before

    predicted_tokens = edit_summary(api, preview["id"], "The merged notes.")["promptTokensAfter"]
    assert confirm_compaction(api, preview["id"]) == confirm_compaction(api, preview["id"])
    first, merged, last = api.list_blocks(id, BLOCK)
    assert list_ids([first, last]) == list_ids([disabled, other])
    assert (merged["kind"], merged["title"]) == ("TEXT", "Compacted summary of 2 blocks")
    assert (merged["content"], merged["summaryOf"]) == ("The merged notes.", {"id": preview["id"]})
    assert api.get_context(id)["tokens"] == predicted_tokens
    assert api.get_prompt(id)[1:] == prompt[2:]
    for block in (text, merged):
        with expect_error("CONFLICT", "(?i)undo"):
            api.run_mutation("deleteContextBlock", block["id"], None)

    undo_compaction(api, preview["id"])
    assert (api.list_blocks(id, BLOCK), api.get_prompt(id)) == (before, prompt)


def test_two_enabled_blocks_of_the_conversation_are_required(api):
    id = api.create(make_ticket_chat(6))
    enabled, disabled = add_blocks(api, id, 2)
    api.update_block(disabled["id"], enabled=False)
    for selected in ([], [enabled], [enabled, enabled], [enabled, disabled]):
        with expect_error("NOTHING_TO_COMPACT", "at least 2 are required"):
            api.start_compaction(id, blockIds=list_ids(selected))
    with expect_error("INVALID_INPUT", "not in conversation"):
        api.start_compaction(id, blockIds=list_ids([enabled, *add_blocks(api, api.create(), 1)]))
    with expect_error("NOT_FOUND"):
        api.start_compaction(id, blockIds=[enabled["id"], id])


def test_undo_keeps_an_edited_summary_block_disabled(api):
    id = api.create([make_user("Hello.")])
    sources, prompt = add_blocks(api, id, 2), api.get_prompt(id)
    compaction = api.compact(id, blockIds=list_ids(sources), autoConfirm=True)
    api.update_block(api.list_blocks(id, BLOCK)[0]["id"], content="My own words.")
    undo_compaction(api, compaction["id"])
    *restored, kept = api.list_blocks(id, BLOCK)
    assert (restored, api.get_prompt(id)) == (sources, prompt)
    assert (kept["content"], kept["enabled"], kept["summaryOf"]) == ("My own words.", False, None)
    api.run_mutation("deleteContextBlock", kept["id"], None)


@pytest.mark.parametrize("change", ["edit", "disable", "delete", "fold"])
def test_changed_source_block_makes_a_preview_stale(api, change):
    id = api.create()
    selected, [other] = add_blocks(api, id, 3), add_blocks(api, id, 1)
    preview = api.compact(id, blockIds=list_ids(selected))
    if change == "edit":
        api.update_block(selected[0]["id"], content="Something else.")
    elif change == "disable":
        api.update_block(selected[0]["id"], enabled=False)
    elif change == "delete":
        api.run_mutation("deleteContextBlock", selected[0]["id"], None)
    else:
        api.compact(id, blockIds=list_ids([selected[0], other]), autoConfirm=True)
    with expect_error("STALE_PREVIEW"):
        confirm_compaction(api, preview["id"])
    assert regenerate_compaction(api, preview["id"])["sourceCount"] == (
        3 if change == "edit" else 2
    )
    assert confirm_compaction(api, preview["id"])["status"] == "APPLIED"


def test_a_summary_block_is_merged_again_and_undone_in_order(api):
    id = api.create()
    sources = add_blocks(api, id, 3)
    first = api.compact(id, blockIds=list_ids(sources[:2]), autoConfirm=True)
    second = api.compact(id, blockIds=list_ids(api.list_blocks(id, BLOCK)), autoConfirm=True)
    assert len(api.list_blocks(id, BLOCK)) == 1
    with expect_error("CONFLICT", "Undo that compaction first"):
        undo_compaction(api, first["id"])
    undo_compaction(api, second["id"])
    undo_compaction(api, first["id"])
    assert api.list_blocks(id, BLOCK) == sources


def test_blocks_and_messages_are_compacted_independently(api):
    id = api.create(make_ticket_chat(6))
    block_compaction = api.compact(id, blockIds=list_ids(add_blocks(api, id, 2)))
    message_compaction = api.compact(id, autoConfirm=True)
    confirm_compaction(api, block_compaction["id"])
    assert len(api.get_prompt(id)) == 2
    undo_compaction(api, message_compaction["id"])
    assert api.get_prompt(id)[1:] == make_ticket_chat(6)
