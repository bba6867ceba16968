"""Unsaved input is preserved, or discarded only after confirmation."""

import threading

import pytest
from playwright.sync_api import expect
from support.compacting import confirm_compaction, edit_summary
from support.messages import make_chat, make_ticket_chat
from support.model_server import Reply, reply_in_sequence


def open_edited_preview(console):
    conversation = console.api.create(make_ticket_chat(12))
    compaction = console.api.compact(conversation, model="embedded")["id"]
    edit_summary(console.api, compaction, "By hand.")
    console.open_page(conversation, compaction=compaction)
    expect(console.preview).to_have_text("By hand.")
    return conversation, compaction


def test_escape_and_navigation_require_confirmation_to_discard_input(console):
    page = console.open_page(console.api.create(make_chat(1)))
    console.click_buttons("Edit message")
    page.keyboard.press("Escape")
    expect(console.dialog).to_have_count(0)

    console.click_buttons("Edit message")
    text = page.get_by_role("textbox", name="Text")
    text.fill("Half a thought")
    for _ in range(2):
        page.keyboard.press("Escape")
        expect(console.dialog.last).to_contain_text("Discard what you typed?")
        page.keyboard.press("Escape")
        # A closed dialog is hidden at once, but is only removed and answered by its `close` event.
        expect(page.locator("dialog")).to_have_count(1)
    expect(text).to_have_value("Half a thought")
    page.evaluate("location.hash = ''")
    console.click_buttons("Discard")
    expect(console.dialog).to_have_count(0)


def test_message_version_conflict_shows_current_text_before_overwrite(console):
    conversation = console.api.create(make_chat(1))
    page = console.open_page(conversation)
    console.click_buttons("Edit message")
    text = page.get_by_role("textbox", name="Text")
    text.fill(" ")
    console.click_buttons("Save")
    expect(console.dialog.get_by_role("alert")).to_contain_text("cannot be empty")

    text.fill("Mine")
    console.api.edit(console.api.list_messages(conversation)[0]["id"], "Theirs")
    console.click_buttons("Save")
    expect(console.dialog.last.locator("pre")).to_have_text("Theirs")
    console.click_buttons("Go back")
    expect(text).to_have_value("Mine")
    assert console.api.get_prompt(conversation)[0]["content"] == "Theirs"
    console.click_buttons("Save", "Save mine over it")
    expect(console.messages).to_contain_text(["Mine"])


def test_block_version_conflict_needs_confirmation_and_saves_only_changed_fields(console):
    conversation = console.api.create()
    block = console.api.add_block(conversation, title="Old name", content="Old text")
    page = console.open_page(conversation, tab="context")
    console.click_buttons("Edit block")
    page.get_by_role("textbox", name="Text").fill("New text")
    console.api.update_block(block["id"], title="New name")
    console.click_buttons("Save", "Save mine over it")
    expect(console.dialog).to_have_count(0)
    stored = console.api.list_blocks(conversation, "title content")
    assert stored == [{"title": "New name", "content": "New text"}]


def test_unsaved_summary_edit_is_kept_after_concurrent_edit_and_confirm(console):
    _, compaction = open_edited_preview(console)
    console.click_buttons("Edit")
    console.summary_editor.fill("Mine.")
    edit_summary(console.api, compaction, "Theirs.")
    console.click_buttons("Confirm & Compact")
    expect(console.dialog.last.locator("pre")).to_have_text("Theirs.")
    console.click_buttons("Go back", "Cancel", "Go back")

    confirm_compaction(console.api, compaction)
    expect(console.get_visible_text("confirmed or cancelled elsewhere")).to_be_visible()
    expect(console.summary_editor).to_have_value("Mine.")


def test_summary_edit_is_recoverable_after_stopped_failed_or_successful_regeneration(
    model_console, model
):
    console = model_console
    model.script = reply_in_sequence(Reply(hold=threading.Event()))
    open_edited_preview(console)
    console.click_buttons("Edit")
    console.summary_editor.fill("Not saved.")
    console.dialog.get_by_label("Model").select_option("openai/scripted")

    for button_names in (["Stop"], ["Cancel", "Go back"]):
        console.click_buttons("Regenerate", "Replace")
        expect(console.get_visible_text("Writing the summary")).to_be_visible()
        console.click_buttons(*button_names)
        expect(console.preview).to_have_text("Not saved.")
    model.script = reply_in_sequence(Reply(status=400))
    console.click_buttons("Regenerate", "Replace")
    expect(console.get_visible_text("HTTP 400")).to_be_visible()
    expect(console.preview).to_have_text("Not saved.")
    model.script = reply_in_sequence(Reply("By the model."))
    console.click_buttons("Regenerate", "Replace")
    expect(console.preview).to_contain_text("By the model.")
    console.click_buttons("Bring mine back")
    expect(console.summary_editor).to_have_value("Not saved.")


def test_double_click_on_undo_does_not_bypass_confirmation(console):
    conversation = console.api.create()
    for start in (0, 8):
        console.api.append(conversation, make_ticket_chat(8, start))
        console.api.compact(conversation, autoConfirm=True)
    page = console.open_page(conversation)
    page.get_by_role("button", name="Undo").dblclick(delay=150)
    console.click_buttons("Undo")
    expect(console.messages).to_have_count(8)
    expect(page.locator(".summary")).to_have_count(1)


def test_pending_block_compaction_is_resumed_separately_from_message_compaction(console):
    conversation = console.api.create(make_ticket_chat(6))
    for title in ("Plan", "Notes"):
        console.api.add_block(conversation, title=title, content=f"The {title} for OPS-1. " * 40)
    page = console.open_page(conversation, tab="context")
    for title in ("Plan", "Notes"):
        page.get_by_label(f"Select {title}").check()
    console.click_buttons("Compact Selected", "Generate Summary Preview", "Edit")
    console.summary_editor.fill("Both, by hand.")
    console.click_buttons("Save", "Close", "Compact", "Generate Summary Preview")
    expect(console.dialog).to_contain_text("replaces 6 messages")
    console.click_buttons("Close")
    expect(page.get_by_role("button", name="Review")).to_have_count(2)
    console.click_buttons("Compact Selected")
    expect(console.preview).to_have_text("Both, by hand.")


@pytest.fixture
def request_delayer(console):
    """Return a function that delays an operation's next request and returns a release callback."""

    def delay_operation(operation):
        delayed_routes = []

        def intercept_request(route):
            if operation in route.request.post_data:
                delayed_routes.append(route)
            else:
                route.continue_()

        def release_request():
            while not delayed_routes:
                console.page.wait_for_timeout(20)
            delayed_routes.pop().continue_()

        console.page.route("**/graphql", intercept_request)
        return release_request

    return delay_operation


def test_block_is_deleted_if_dialog_is_cancelled_during_add_request(console, request_delayer):
    conversation = console.api.create()
    page = console.open_page(conversation, tab="context")
    release_request = request_delayer("AddBlock")
    console.click_buttons("Add block")
    page.get_by_role("textbox", name="Text").fill("Never mind")
    console.click_buttons("Add", "Cancel")
    with page.expect_response(lambda response: "DeleteBlock" in response.request.post_data):
        release_request()
    assert console.api.list_blocks(conversation) == []


def test_import_reports_failures_after_dialog_is_closed(console, request_delayer):
    page = console.open_page()
    release_request = request_delayer("Import")
    console.click_buttons("Import")
    file = {"name": "bad.json", "mimeType": "application/json", "buffer": b"{not json"}
    page.get_by_label("Files").set_input_files(file)
    console.click_buttons("Import", "Done")
    expect(console.dialog).to_have_count(0)
    release_request()
    expect(console.dialog).to_contain_text("bad.json")


def test_composer_draft_and_role_persist_across_reload(console):
    page = console.open_page(console.api.create())
    page.get_by_label("As assistant").check()
    page.get_by_role("textbox", name="Message").fill("Certainly")
    page.reload()
    expect(page.get_by_role("textbox", name="Message")).to_have_value("Certainly")
    expect(page.get_by_label("As assistant")).to_be_checked()
