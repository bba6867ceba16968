import re

from playwright.sync_api import expect
from support.messages import make_chat, make_tool_call, make_tool_result, make_user


def test_settings_estimate_each_window_and_are_saved(console):
    conversation = console.api.create(make_chat(60))
    page = console.open_page(conversation)
    console.click_buttons("Context Settings")
    for size in ("Short", "Medium", "Long", "Full"):
        tokens = console.api.get_conversation(
            conversation, f"context(windowSize: {size.upper()}) {{ tokens }}"
        )
        name = re.compile(rf"^{size} .* {tokens['context']['tokens']:,} tokens")
        expect(page.get_by_role("radio", name=name)).to_be_visible()

    warning = page.get_by_text("each reply costs more")
    expect(warning).to_be_hidden()
    page.get_by_role("radio", name="Full").check()
    expect(warning).to_be_visible()
    page.get_by_role("radio", name="Short").check()
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_role("combobox", name="Model").fill("gpt-4o")
    page.get_by_label("Token budget").fill("9000")
    page.get_by_label("Recall tokens").fill("500")
    page.get_by_role("switch", name="Compact automatically").check()
    page.get_by_label("Start at").fill("80")
    console.click_buttons("Save")

    expect(page.get_by_text("Short window")).to_be_visible()
    fields = "windowSize systemPrompt model tokenBudget recallTokens autoCompaction { threshold }"
    assert console.api.get_conversation(conversation, fields) == {
        "windowSize": "SHORT",
        "systemPrompt": "Be brief.",
        "model": "gpt-4o",
        "tokenBudget": 9000,
        "recallTokens": 500,
        "autoCompaction": {"threshold": 0.8},
    }


def test_the_token_meter_opens_the_exact_prompt_and_suggests_compacting(console):
    conversation = console.api.create(make_chat(20), systemPrompt="Be brief.")
    tokens = console.api.get_conversation(conversation, "context { tokens }")["context"]["tokens"]
    page = console.open_page(conversation)
    meter = page.get_by_role("button", name=f"{tokens} / 128K tokens")
    expect(meter.locator("[data-part]")).to_have_count(2)
    meter.click()
    texts = [message["content"] for message in console.api.get_prompt(conversation)]
    expect(console.dialog.locator("li pre")).to_have_text(texts)
    page.keyboard.press("Escape")

    expect(page.get_by_role("button", name="Compact now")).to_be_hidden()
    console.click_buttons("Context Settings")
    page.get_by_label("Token budget").fill(str(round(tokens / 0.8)))
    console.click_buttons("Save")
    expect(page.get_by_text("takes 80% of the token budget")).to_be_visible()
    console.click_buttons("Compact now")
    expect(page.get_by_role("button", name="Generate Summary Preview")).to_be_visible()


def test_prompt_overflow_shows_notice_that_opens_settings(console):
    conversation = console.api.create(make_chat(2), systemPrompt="Be brief. " * 50, tokenBudget=100)
    page = console.open_page(conversation)
    expect(page.get_by_text("exceeds the budget of 100")).to_be_visible()
    page.get_by_role("button", name="/ 100 tokens").click()
    expect(console.dialog).to_contain_text("No prompt can be built")
    console.click_buttons("Done", "Open settings")
    page.get_by_label("Token budget").clear()
    console.click_buttons("Save")
    expect(page.get_by_role("button", name="/ 128K tokens")).to_be_visible()
    expect(page.get_by_text("over the budget")).to_be_hidden()


def test_estimates_use_unsaved_settings(console):
    conversation = console.api.create(make_chat(33), tokenBudget=150)
    page = console.open_page(conversation)
    console.click_buttons("Context Settings")
    page.get_by_label("System prompt").fill("Be brief. " * 100)
    page.get_by_role("switch", name="in steps").check()
    page.get_by_label("Token budget").clear()
    settings = {"systemPrompt": "Be brief. " * 100, "windowMode": "STEPPED"}
    expected_tokens = console.api.get_context(
        console.api.create(make_chat(33), **settings), "tokens"
    )["tokens"]
    expect(
        page.get_by_role("radio", name=re.compile(f"^Medium .* {expected_tokens} tokens"))
    ).to_be_visible()


def test_invalid_settings_error_uses_field_label_and_unknown_model_needs_confirmation(console):
    page = console.open_page(console.api.create(tokenBudget=2000))
    console.click_buttons("Context Settings")
    reserved = page.get_by_label("Reserved tokens")
    reserved.fill("9" * 11)
    assert reserved.evaluate("field => field.validity.rangeOverflow")
    reserved.fill("3000")
    console.click_buttons("Save")
    expect(console.dialog.get_by_role("alert")).to_contain_text("“Reserved tokens” is 3,000")

    reserved.fill("0")
    page.get_by_role("combobox", name="Model").fill("gtp-4o")
    console.click_buttons("Save")
    expect(console.dialog.last).to_contain_text("“gtp-4o” is not a model")
    console.click_buttons("Save anyway")
    expect(page.get_by_role("main")).to_contain_text("gtp-4o")


def test_prompt_dialog_updates_live_and_shows_names_and_call_ids(console):
    conversation = console.api.create([make_user("Weather?") | {"name": "ada"}])
    page = console.open_page(conversation)
    page.locator(".meter").click()
    entries = console.dialog.get_by_role("listitem")
    expect(entries).to_contain_text(["name: ada"])
    console.api.append(conversation, [make_tool_call("call_7"), make_tool_result("call_7")])
    expect(entries).to_contain_text(["name: ada", "call_7", "tool_call_id: call_7"])


def test_budget_notice_names_largest_part_and_is_shown_with_preview_notice(console):
    conversation = console.api.create(make_chat(6, words=20), tokenBudget=2000, reservedTokens=1000)
    console.api.compact(conversation)
    console.api.add_block(conversation, title="Long", content="word " * 800)
    page = console.open_page(conversation)
    notices = page.locator(".banner")
    expect(notices).to_contain_text(["The largest part is the blocks", "waiting for you"])
    console.click_buttons("Review", "Cancel")
    expect(notices).to_have_count(1)
    expect(page.get_by_role("button", name="Compact now")).to_have_count(0)

    block_tokens = console.api.get_context(conversation, "breakdown { blocks }")["breakdown"][
        "blocks"
    ]
    console.api.update(conversation, tokenBudget=1000 + block_tokens)
    expect(notices).to_contain_text(["less 1,000 reserved"])
    expect(page.locator(".meter")).to_contain_text("Over budget")
