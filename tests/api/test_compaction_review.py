"""A preview's fields: fidelity, warnings, saved tokens and staleness."""

import pytest
from support.api import expect_error
from support.branching import REWIND
from support.compacting import confirm_compaction, edit_summary, regenerate_compaction
from support.exports import export_conversation, import_file
from support.messages import list_ids, make_assistant, make_ticket_chat, make_user

LOSS = "text speaker quote message { id }"
FIDELITY = f"""id fidelity {{ missing {{ {LOSS} }} unsupported {{ {LOSS} }}
omitted {{ id }} omissions {{ {LOSS} }} omissionCount }}"""
MARCH = {"created_at": "2026-03-02T10:00:00Z"}
RULE = "Never touch production without asking me."
CHAT = [
    make_user(RULE) | MARCH,
    make_assistant("The spare is in depot DX-4.") | MARCH,
    make_user("Go on.") | MARCH,
]


def create_edited_preview(api, id, text, **options):
    return edit_summary(api, api.compact(id, **options)["id"], text, FIDELITY)


def test_omitted_item_is_listed_until_its_quote_is_added(api):
    id = api.create(CHAT)
    rule, depot, _ = list_ids(api.list_messages(id))
    text = "user: Go on.\nassistant: See OPS-4471."
    preview = create_edited_preview(api, id, text)
    fidelity = preview["fidelity"]
    assert (list_ids(fidelity["omitted"]), fidelity["omissionCount"]) == ([rule], 1)
    assert fidelity["unsupported"] == [
        {"text": "OPS-4471", "speaker": None, "quote": None, "message": None}
    ]
    [detail], [omission] = fidelity["missing"], fidelity["omissions"]
    assert (detail["text"], detail["message"]["id"]) == ("DX-4", depot)
    assert omission["quote"] == f"[2026-03-02]\nuser: {RULE}"
    text = "\n\n".join([omission["quote"], detail["quote"], text])
    corrected = edit_summary(api, preview["id"], text, FIDELITY)["fidelity"]
    assert corrected["missing"] == corrected["omitted"] == []


def test_omitted_items_are_traced_to_source_messages_through_earlier_summaries(api):
    id = api.create(CHAT)
    rule, depot, _ = list_ids(api.list_messages(id))
    for _ in range(2):
        text = f"user: {RULE}\nassistant: The spare is in depot DX-4.\nuser: I typed this in."
        confirm_compaction(api, create_edited_preview(api, id, text)["id"])
        api.append(id, [make_user("Go on."), make_assistant("Going on.")])
    fidelity = create_edited_preview(api, id, "user: Go on.")["fidelity"]
    quote = "assistant: The spare is in depot DX-4."
    assert fidelity["missing"] == [
        {"text": "DX-4", "speaker": "assistant", "quote": quote, "message": {"id": depot}}
    ]
    assert list_ids(fidelity["omitted"]) == [rule]
    assert [item["text"] for item in fidelity["omissions"]] == [RULE, "I typed this in."]


def add_two_blocks(api, id):
    notes = ("The office opens at nine.", "The lift is out of order.")
    return list_ids([api.add_block(id, title="Note", content=note) for note in notes])


@pytest.mark.parametrize("is_block_compaction", [True, False])
def test_tokens_saved_equals_the_change_in_prompt_tokens(api, is_block_compaction):
    id = api.create(make_ticket_chat(6))
    options = {"blockIds": add_two_blocks(api, id)} if is_block_compaction else {}
    before = api.get_context(id)["tokens"]
    applied = api.compact(id, autoConfirm=True, **options)
    assert 0 < applied["tokensSaved"] == before - api.get_context(id)["tokens"]


def make_rows(first, count):
    """Return `count` lines that have few tokens per character, which keeps the tests fast."""
    return "".join(f"Row {first + n}{' internationalization' * 12}.\n" for n in range(count))


def test_summary_over_the_block_length_limit_can_be_edited(api):
    id = api.create(tokenBudget=2_000_000)
    blocks = [
        api.add_block(id, "id", title="Rows", content=make_rows(n * 5000, 4300)) for n in range(3)
    ]
    preview = api.compact(id, "id summary", size="LARGE", blockIds=list_ids(blocks))
    text = f"Also this.\n{preview['summary']}"
    assert len(text) > 2_000_000
    assert edit_summary(api, preview["id"], text, "characters") == {"characters": len(text)}
    with expect_error("LIMIT_EXCEEDED"):
        edit_summary(api, preview["id"], text * 2)
    api.run_mutation("confirmCompaction", preview["id"])
    assert api.update_block(api.list_blocks(id)[0]["id"], content=f"{text}!")


def test_applied_summary_can_be_edited_past_the_block_length_limit(api):
    id, text = (
        api.create(make_ticket_chat(4), tokenBudget=2_000_000),
        "internationalization " * 95_238,
    )
    api.run_mutation(
        "confirmCompaction", edit_summary(api, api.compact(id)["id"], text, "id")["id"]
    )
    assert api.edit(api.list_messages(id, fields="id")[0]["id"], f"{text} and a little more.")


def test_edit_over_the_budget_has_a_warning_until_it_is_shortened(api):
    id = api.create(make_ticket_chat(6), tokenBudget=500)
    preview = api.compact(id)
    [warning] = edit_summary(api, preview["id"], "word " * 600)["warnings"]
    assert preview["warnings"] == [] and "over its budget" in warning
    assert edit_summary(api, preview["id"], "Short.")["warnings"] == []


def test_stale_and_warnings_are_exported_and_cleared_by_regenerate(api):
    id = api.create(make_ticket_chat(6), tokenBudget=500)
    preview = edit_summary(api, api.compact(id)["id"], "word " * 600)
    assert not preview["stale"]
    api(REWIND, id=id, after=api.list_messages(id)[-2]["id"])
    [copy] = list_ids(import_file(api, export_conversation(api, id))[0])
    for item in (id, copy):
        connection = api.get_conversation(item, "compactions { nodes { stale warnings } }")[
            "compactions"
        ]
        assert connection["nodes"] == [{"stale": True, "warnings": preview["warnings"]}]
    regenerated = regenerate_compaction(api, preview["id"])
    assert (regenerated["stale"], regenerated["warnings"]) == (False, [])
