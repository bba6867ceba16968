import threading

from playwright.sync_api import expect
from support.console import EXAMPLE
from support.messages import make_chat
from support.model_server import Reply, get_prompt_text, reply_in_sequence


def test_compaction_can_be_previewed_edited_confirmed_and_undone(console):
    conversation = console.api.create(EXAMPLE["messages"])
    initial_prompt = console.api.get_prompt(conversation)
    page = console.open_page(conversation)
    console.click_buttons("Compact")
    page.get_by_role("radio", name="Small").check()
    console.click_buttons("Generate Summary Preview")
    statistic_labels = console.dialog.get_by_role("term")
    expect(statistic_labels).to_have_text(["Characters", "Tokens", "Tokens saved", "Next prompt"])
    console.click_buttons("Fullscreen")
    expect(console.dialog).to_have_css("width", f"{page.viewport_size['width']}px")

    console.click_buttons("Edit")
    editor = console.dialog.get_by_role("textbox", name="Summary")
    editor.fill("We planned a migration.")
    page.reload()
    expect(editor).to_have_value("We planned a migration.")
    console.click_buttons("Save")
    expect(console.dialog.get_by_role("definition").first).to_have_text("23")
    console.click_buttons("Add back OPS-1182")
    expect(console.dialog.locator(".prose")).to_contain_text("OPS-1182")
    expect(page.get_by_role("button", name="Add back OPS-1182")).to_be_hidden()
    assert console.api.get_prompt(conversation) == initial_prompt

    console.click_buttons("Confirm & Compact")
    message_count = len(EXAMPLE["messages"])
    summary = page.locator(".summary")
    expect(console.messages).to_have_count(0)
    expect(summary).to_contain_text("We planned a migration.")
    expect(summary.get_by_role("definition")).to_contain_text(
        ["20", f"{message_count} messages", "Small", "%", "s"]
    )
    console.click_buttons("Show originals")
    expect(console.messages.filter(has=console.get_visible_text("Folded"))).to_have_count(
        message_count
    )
    console.click_buttons("Hide originals")
    expect(console.messages).to_have_count(0)

    console.click_buttons("Undo")
    expect(console.dialog).to_contain_text("with the edits made to it")
    console.click_buttons("Undo")
    expect(summary).to_have_count(0)
    expect(console.messages).to_have_count(message_count)
    assert console.api.get_prompt(conversation) == initial_prompt


def test_progress_shows_draft_and_resumes_after_reload(model_console, model):
    console, resume_stream = model_console, threading.Event()
    model.script = reply_in_sequence(Reply("The first half, then the rest.", hold=resume_stream))
    conversation = console.api.create(EXAMPLE["messages"])
    page = console.open_page(conversation)
    console.click_buttons("Compact")
    page.get_by_label("Custom instructions").fill("Keep the dates.")
    console.click_buttons("Generate Summary Preview")
    expect(console.dialog.locator("pre")).to_contain_text("The first half,")
    page.reload()
    expect(console.dialog.locator("pre")).to_contain_text("The first half,")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.get_by_label("Custom instructions")).to_have_value("Keep the dates.")
    expect(page.get_by_role("button", name="Confirm & Compact")).to_be_disabled()
    resume_stream.set()
    expect(console.dialog.locator(".prose")).to_contain_text("then the rest.")

    console.click_buttons("Close", "Review")
    expect(console.dialog.locator(".prose")).to_contain_text("then the rest.")
    model.script = reply_in_sequence(Reply("Another summary."))
    page.get_by_label("Custom instructions").fill("Keep the tickets.")
    console.click_buttons("Regenerate")
    expect(console.dialog.locator(".prose")).to_contain_text("Another summary.")
    assert "Keep the tickets." in get_prompt_text(model.requests[-1])

    console.click_buttons("Cancel")
    expect(console.dialog).to_be_hidden()
    compactions = console.api.get_conversation(conversation, "compactions { nodes { status } }")[
        "compactions"
    ]
    assert compactions["nodes"] == [{"status": "CANCELLED"}]


def test_start_compaction_error_is_shown_in_dialog(console):
    console.open_page(console.api.create())
    console.click_buttons("Compact", "Generate Summary Preview")
    expect(console.dialog.get_by_role("alert")).to_contain_text("3")


def test_missing_detail_quote_is_prepended_to_summary(console):
    sentence = "The switch took 40 seconds."
    first = {"role": "user", "content": f"The disk holds 640 GB and 40,000 files. {sentence}"}
    conversation = console.api.create([first, *make_chat(3, start=1)])
    compaction = console.api.compact(conversation)["id"]
    summary = "The disk holds 640 GB. What is next?"
    edit = "mutation ($id: ID!, $t: String!) { editCompactionSummary(id: $id, summary: $t) { id } }"
    console.api(edit, id=compaction, t=summary)
    page = console.open_page(conversation, compaction=compaction)
    detail = page.get_by_role("button", name="Add back 40 seconds", exact=True)
    detail.hover()
    expect(page.get_by_role("tooltip")).to_contain_text(sentence)
    detail.click()
    expect(detail).to_be_hidden()
    assert console.api.get_compaction(compaction)["summary"].endswith(
        f"user: {sentence}\n\n{summary}"
    )


def test_failed_compaction_shows_notice_when_dialog_is_closed(model_console, model):
    console = model_console
    model.script = reply_in_sequence(Reply(status=400))
    conversation = console.api.create(make_chat(12))
    page = console.open_page(conversation)
    console.api.compact(conversation)
    notice = page.get_by_text("could not be written.")
    expect(notice).to_be_visible()
    console.click_buttons("Review")
    expect(console.dialog.get_by_role("alert")).to_contain_text("HTTP 400")
    console.click_buttons("Cancel")
    expect(notice).to_be_hidden()


def test_selected_blocks_are_compacted_and_live_ones_are_listed_as_skipped(
    console_with_sources, source_server
):
    console = console_with_sources
    conversation = console.api.create()
    texts = [message["content"] or "" for message in EXAMPLE["messages"]]
    console.api.add_block(conversation, title="Plan", content="\n\n".join(texts[:6]))
    console.api.add_block(conversation, title="Rehearsal", content="\n\n".join(texts[-6:]))
    console.api.add_block(
        conversation, title="Status", kind="URL", source=source_server.add_page("/s", "Up.")
    )
    page = console.open_page(conversation, tab="context")
    titles = page.locator(".block h3 > :first-child")

    page.get_by_label("Select Plan").check()
    page.get_by_label("Select Status").check()
    expect(page.get_by_role("button", name="Compact Selected")).to_be_disabled()
    expect(page.get_by_text("Status (read live from its source)")).to_be_visible()
    page.get_by_label("Select Rehearsal").check()
    console.click_buttons("Compact Selected", "Generate Summary Preview")
    expect(console.dialog).to_contain_text("2 blocks")
    expect(console.dialog).to_contain_text("Status (read live from its source)")
    console.click_buttons("Confirm & Compact")
    expect(titles).to_have_count(2)
    expect(page.get_by_text("cannot be compacted")).to_have_count(0)
    expect(page.get_by_role("button", name="Delete block")).to_have_count(1)

    console.click_buttons("Show originals")
    expect(page.locator(".original strong")).to_have_text(["Plan", "Rehearsal"])
    console.click_buttons("Undo", "Undo")
    expect(titles).to_have_text(["Plan", "Rehearsal", "Status"])
