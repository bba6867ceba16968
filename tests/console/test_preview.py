"""A preview reports its omissions, its warnings and its effect on the next prompt."""

import re

from playwright.sync_api import expect
from support.compacting import edit_summary
from support.messages import make_chat, make_dialogue, make_ticket_chat


def open_preview(console, messages, summary=None, **settings):
    conversation = console.api.create(messages, **settings)
    compaction = console.api.compact(conversation)["id"]
    if summary:
        edit_summary(console.api, compaction, summary)
    console.open_page(conversation, compaction=compaction)
    expect(console.preview).to_be_visible()
    return conversation, compaction


def test_omitted_user_messages_are_listed_first_and_can_be_added_to_summary(console):
    texts = ["Never ship on Fridays.", "Noted.", "My sister eats no peanuts.", "It costs 75 euros."]
    _, compaction = open_preview(console, make_dialogue(texts), "They talked.")
    add_back_buttons = console.dialog.get_by_role("button", name=re.compile("^Add back"))
    expect(add_back_buttons).to_contain_text([texts[0], texts[2], "75"])
    expect(console.get_visible_text("2 messages from the user are left out")).to_be_visible()

    add_back_buttons.first.press("Enter")
    expect(console.preview).to_contain_text(f"user: {texts[0]}")
    expect(add_back_buttons.first).to_have_text(texts[2])
    expect(add_back_buttons.first).to_be_focused()
    add_back_buttons.last.click()
    expect(console.preview).to_contain_text(f"assistant: {texts[3]}")
    assert console.api.get_compaction(compaction)["summary"].endswith("They talked.")


def test_stale_preview_shows_alert_and_explains_erased_summary(console):
    conversation, _ = open_preview(console, make_ticket_chat(8))
    first, second, *_ = console.api.list_messages(conversation)
    confirm = console.page.get_by_role("button", name="Confirm & Compact")
    console.click_buttons("Fullscreen")
    console.api.edit(first["id"], "Changed.")
    expect(console.dialog.get_by_role("alert")).to_contain_text("out of date")
    expect(confirm).to_be_disabled()

    console.api.run_mutation("deleteMessage", second["id"], None)
    expect(console.dialog.get_by_role("alert")).to_contain_text("was deleted")
    console.click_buttons("Write it again")
    expect(confirm).to_be_enabled()


def test_options_changed_after_generation_show_warning_until_regenerated(console):
    open_preview(console, make_ticket_chat(12))
    console.page.get_by_role("radio", name="Small").check()
    console.page.get_by_label("Latest messages to keep").fill("11")
    hint = console.get_visible_text("written with other options")
    expect(hint).to_be_visible()
    console.click_buttons("Confirm & Compact")
    expect(console.dialog.last).to_contain_text("written at the size Medium")
    console.click_buttons("Go back", "Regenerate")
    expect(console.dialog.get_by_role("alert")).to_contain_text("Append messages, or lower")

    console.page.get_by_label("Latest messages to keep").fill("4")
    console.click_buttons("Regenerate")
    expect(console.dialog).to_contain_text("replaces 8 messages")
    expect(hint).to_have_count(0)


def test_prompt_estimate_updates_live_and_over_budget_edit_needs_confirmation(console):
    conversation, compaction = open_preview(console, make_ticket_chat(8), tokenBudget=600)
    console.api.append(conversation, make_chat(2))
    current = console.api.get_compaction(compaction)
    expect(console.dialog).to_contain_text(
        f"{current['promptTokensBefore']} → {current['promptTokensAfter']}"
    )

    console.click_buttons("Edit")
    console.summary_editor.fill("word " * 700)
    console.click_buttons("Confirm & Compact")
    expect(console.dialog.last).to_contain_text("over the budget of 600")
    console.click_buttons("Go back")
    expect(console.get_visible_text("the prompt is over its budget")).to_be_visible()
    assert console.api.get_compaction(compaction)["status"] == "READY"


def test_example_compaction_reports_consistent_token_savings(console):
    def parse_number(text):
        return int(re.search(r"[\d,]+", text)[0].replace(",", ""))

    page = console.open_page()
    console.click_buttons("Load the example")
    meter = page.locator(".meter")
    expect(meter).to_contain_text("tokens")
    tokens_before = parse_number(meter.inner_text())
    console.click_buttons("Compact", "Generate Summary Preview")
    expect(console.get_visible_text("an unanswered request is still sent in full")).to_be_visible()
    *_, saved, change = console.dialog.get_by_role("definition").all_inner_texts()
    console.click_buttons("Confirm & Compact")
    expect(meter).not_to_contain_text(f"{tokens_before:,}")
    tokens_after = parse_number(meter.inner_text())
    assert change == f"{tokens_before:,} → {tokens_after:,}"
    assert tokens_before * 0.4 < tokens_before - tokens_after > parse_number(saved) - 100
    for selector in (".toast", ".summary"):
        expect(page.locator(selector)).to_contain_text(change)
    console.click_buttons("Show originals", "Fold originals away")
    expect(console.messages).to_have_count(0)


def test_automatic_summary_has_badge(console):
    auto = {"threshold": 0.5, "keepRecent": 2}
    page = console.open_page(
        console.api.create(make_ticket_chat(30), tokenBudget=1500, autoCompaction=auto)
    )
    expect(page.locator(".summary").get_by_text("Automatic")).to_be_visible()
