from playwright.sync_api import expect
from support.messages import make_assistant, make_chat, make_ticket_chat, make_user
from support.model_server import Reply, reply_in_sequence


def test_editing_as_branch_requests_reply_and_keeps_both_alternatives(model_console, model):
    console = model_console
    model.script = reply_in_sequence(Reply("Lisbon."))
    initial_texts = ["Capital of Spain?", "Madrid.", "Thanks"]
    page = console.open_page(
        console.api.create(
            [
                make_user(initial_texts[0]),
                make_assistant(initial_texts[1]),
                make_user(initial_texts[2]),
            ]
        )
    )
    texts = console.messages.locator(".prose")
    console.messages.first.get_by_role("button", name="Edit message").click()
    page.get_by_role("textbox", name="Text").fill("Capital of Portugal?")
    console.click_buttons("Save and ask again")
    expect(texts).to_have_text(["Capital of Portugal?", "Lisbon."])
    expect(console.messages.first).to_contain_text("2 / 2")

    console.click_buttons("Previous version")
    expect(texts).to_have_text(initial_texts)
    expect(console.messages.first).to_contain_text("1 / 2")
    expect(page.get_by_role("button", name="Next version")).to_be_focused()
    page.keyboard.press("Enter")
    expect(texts).to_have_text(["Capital of Portugal?", "Lisbon."])


def test_previous_reply_keeps_its_pin_and_deleting_it_shows_continuation_buttons(
    model_console, model
):
    console = model_console
    model.script = reply_in_sequence(Reply("Second."), Reply("Third."))
    conversation = console.api.create([make_user("Go"), make_assistant("By hand.")])
    console.api.run_mutation("pinMessage", console.api.list_messages(conversation)[1]["id"])
    page = console.open_page(conversation)
    texts = console.messages.locator(".prose")
    console.click_buttons("Regenerate reply", "Previous version")
    expect(texts).to_have_text(["Go", "By hand."])
    expect(console.messages.last).to_contain_text("Pinned")

    console.messages.last.get_by_role("button", name="Delete message").click()
    console.click_buttons("Delete")
    expect(page.get_by_role("button", name="Bring back what followed")).to_be_visible()
    console.click_buttons("Ask for a reply")
    expect(texts).to_have_text(["Go", "Third."])
    expect(console.messages.last).to_contain_text("2 / 2")


def test_branch_switch_preserves_scroll_position_and_confirms_undoing_compaction(console):
    conversation = console.api.create(make_chat(120))
    page = console.open_page(
        conversation, message=console.api.list_messages(conversation)[20]["id"]
    )
    console.get_message_row(20).get_by_role("button", name="Edit message").click()
    page.get_by_role("textbox", name="Text").fill("Another way")
    console.click_buttons("Save as a new branch")
    expect(console.messages.last).to_contain_text("Another way")
    console.click_buttons("Previous version")
    expect(page.get_by_text("120 messages")).to_be_visible()
    expect(console.get_message_row(20)).to_be_in_viewport()

    console.click_buttons("Next version")
    expect(console.messages.last).to_contain_text("Another way")
    console.api.append(conversation, make_ticket_chat(3, 1))
    console.api.compact(conversation, autoConfirm=True)
    console.click_buttons("Show originals", "Previous version", "Undo and go on")
    expect(page.locator(".summary")).to_have_count(0)
    expect(page.get_by_text("120 messages")).to_be_visible()
