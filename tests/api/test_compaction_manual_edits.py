"""Manual edits of a summary are preserved in every later summary."""

import json

import pytest
from support.compacting import (
    confirm_compaction,
    edit_summary,
    reply_with_tickets,
    undo_compaction,
    wait_for_auto_compaction,
)
from support.database import execute_sql
from support.exports import export_conversation, import_file
from support.messages import list_ids, make_assistant, make_ticket_chat, make_user
from support.model_server import Reply, get_prompt_text
from threadfold.core.ids import parse_id
from threadfold.core.summaries.extractive.embedded import QUOTES_HEADING

NOTE = "She likes it  that way.\n\n- so do we"
FIELDS = "id summary warnings status tokensAfter error { code }"


def create_edited_summary(api, note=NOTE, **settings):
    conversation = api.create(make_ticket_chat(20), **settings)
    preview = api.compact(conversation, size="SMALL")
    confirm_compaction(
        api, edit_summary(api, preview["id"], f"{preview['summary']}\n\n{note}")["id"]
    )
    return conversation


def compact_again(api, conversation, start=100, **options):
    api.append(conversation, make_ticket_chat(20, start))
    return api.compact(conversation, FIELDS, autoConfirm=True, **{"size": "SMALL"} | options)


def get_summary_message(api, conversation):
    messages = api.list_messages(conversation, fields="id content summaryOf { id }")
    return [message for message in messages if message["summaryOf"]][-1]


@pytest.mark.parametrize("model_name", ["embedded", None])
@pytest.mark.parametrize("instructions", [None, "Keep the tickets."])
def test_manual_text_is_first_in_every_later_summary(model_api, model, model_name, instructions):
    model.script = reply_with_tickets
    conversation = create_edited_summary(model_api)
    for start in (100, 200, 300):
        options = {"model": model_name, "instructions": instructions, "maxTokens": 150}
        compaction = compact_again(model_api, conversation, start, **options)
        assert compaction["summary"].startswith(f"{NOTE}\n\n")
        assert compaction["summary"].count("She likes it") == 1 and "OPS-" in compaction["summary"]
        assert compaction["tokensAfter"] <= 150 and not compaction["warnings"]


def test_restored_omission_is_preserved_by_auto_compaction(api):
    conversation = api.create(
        [make_user("What would suit a small garden?"), *make_ticket_chat(20, 1)]
    )
    preview = api.compact(conversation, "id summary fidelity { omissions { quote } }", maxTokens=80)
    quote = preview["fidelity"]["omissions"][0]["quote"]
    confirm_compaction(
        api, edit_summary(api, preview["id"], f"{quote}\n\n{preview['summary']}")["id"]
    )
    api.update(conversation, tokenBudget=1000, autoCompaction={"keepRecent": 4})
    for start in (100, 200, 300):
        api.append(conversation, make_ticket_chat(30, start))
        wait_for_auto_compaction(api, conversation)
        summary = get_summary_message(api, conversation)
        assert summary["summaryOf"]["id"] != preview["id"] and summary["content"].startswith(quote)


def test_additions_and_deletions_in_an_applied_summary_persist(api):
    conversation = create_edited_summary(api)
    compact_again(api, conversation)
    summary = get_summary_message(api, conversation)
    *lines, deleted_line = summary["content"].replace(NOTE, "So it goes.").splitlines()
    api.edit(summary["id"], "\n".join(lines))
    latest = compact_again(api, conversation, 200, size="LARGE")
    assert latest["summary"].startswith("So it goes.\n\n")
    assert "She likes" not in latest["summary"] and deleted_line not in latest["summary"]
    undo_compaction(api, latest["id"])
    assert compact_again(api, conversation, 300)["summary"].startswith("So it goes.\n\n")


def test_later_change_to_manual_text_is_quoted(model_api, model):
    conversation = create_edited_summary(model_api, "The kickoff workshop is on 4 May.")
    change = "The kickoff workshop has moved to 9 June."
    model_api.append(conversation, [make_user(change), make_assistant("Noted.")])
    summary = compact_again(model_api, conversation, instructions="Be brief.")["summary"]
    assert 0 < summary.index("4 May") < summary.index(change)


@pytest.mark.parametrize("version", [2, 3])
def test_manual_text_round_trips_through_export(api, version):
    export = json.loads(export_conversation(api, create_edited_summary(api)))
    assert export["version"] == 3
    if version == 2:
        export["version"] = 2
        del export["compactions"][0]["manual_spans"]
    [copy] = list_ids(import_file(api, export)[0])
    assert compact_again(api, copy)["summary"].startswith(f"{NOTE}\n\n[")


def test_export_with_invalid_spans_is_rejected(api):
    export = json.loads(export_conversation(api, create_edited_summary(api)))
    export["compactions"][0]["manual_spans"] = [[0, 10**6]]
    imported, [failure] = import_file(api, export)
    assert not imported and "manual_spans" in failure["message"]


def test_an_edit_stored_without_spans_is_inferred(api, server):
    conversation = create_edited_summary(api)
    key = parse_id(conversation).key
    execute_sql(
        server, f"UPDATE compaction_attempts SET manual_spans = NULL WHERE conversation_key = {key}"
    )
    for start in (100, 200):
        assert compact_again(api, conversation, start)["summary"].startswith(f"{NOTE}\n\n[")


def test_manual_text_larger_than_the_size_is_kept_with_a_warning(api):
    note = "Mind the gap. " * 40 + "Really."
    compaction = compact_again(api, create_edited_summary(api, note), maxTokens=120)
    assert compaction["summary"].startswith(note) and "OPS-" in compaction["summary"]
    assert "manual edits" in compaction["warnings"][0]


def test_manual_text_larger_than_the_budget_fails_the_compaction(api):
    conversation = create_edited_summary(api, "Mind the gap. " * 200)
    api.update(conversation, tokenBudget=600)
    assert compact_again(api, conversation)["error"] == {"code": "CONTEXT_OVERFLOW"}


def test_an_edit_of_a_summary_block_is_preserved(api):
    conversation = api.create()
    texts = [
        " ".join(item["content"] for item in make_ticket_chat(10, start)) for start in (0, 20, 40)
    ]
    blocks = list_ids([api.add_block(conversation, title="Audit", content=text) for text in texts])
    summary = api.compact(conversation, blockIds=blocks[:2], autoConfirm=True)["summary"]
    [summary_block] = set(list_ids(api.list_blocks(conversation))) - set(blocks)
    api.update_block(summary_block, content=f"{summary}\n{NOTE}")
    later = api.compact(conversation, blockIds=[summary_block, blocks[2]], size="SMALL")
    assert later["summary"].startswith(NOTE)


def test_repeated_model_summaries_have_one_quote_heading(model_api, model):
    model.script = lambda request: Reply(
        f"Audits.\n{QUOTES_HEADING}\nMore."
        if QUOTES_HEADING in get_prompt_text(request)
        else "Audits."
    )
    conversation = model_api.create(tokenBudget=100_000)
    for start in (0, 1000, 2000):
        model_api.append(conversation, make_ticket_chat(200, start))
        summary = model_api.compact(conversation, autoConfirm=True, size="LARGE")["summary"]
        assert summary.count(QUOTES_HEADING) == 1
