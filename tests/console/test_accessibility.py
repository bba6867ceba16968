import re

import pytest
from playwright.sync_api import expect
from support.console import EXAMPLE
from support.messages import make_chat


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_pages_have_no_serious_axe_violations_or_horizontal_overflow(console, scheme, width):
    console.page.emulate_media(color_scheme=scheme)
    console.page.set_viewport_size({"width": width, "height": 800})
    conversation = console.api.create(windowSize="SHORT")
    console.api.run_mutation(
        "pinMessage", console.api.append(conversation, EXAMPLE["messages"][:16])[4]["id"]
    )
    console.api.add_block(conversation, title="Rules", content="Times are in UTC.")

    def assert_accessible(text):
        expect(console.get_visible_text(text).first).to_be_attached()
        assert console.list_accessibility_violations() == []
        assert console.page.evaluate("document.documentElement.scrollWidth") == width

    page = console.open_page()
    assert_accessible("Load the example")
    console.open_page(conversation)
    assert_accessible("Not sent")
    console.click_buttons("Context Settings")
    assert_accessible("Last 10 messages")
    console.click_buttons("Close")
    page.get_by_role("button", name=re.compile("tokens")).click()
    assert_accessible("Download")
    console.click_buttons("Close", "Compact", "Generate Summary Preview")
    assert_accessible("Characters")
    console.click_buttons("Confirm & Compact")
    assert_accessible("Show originals")
    page.get_by_role("tab", name="Context").click()
    assert_accessible("Rules")
    console.click_buttons("Add block")
    assert_accessible("Google Drive")


def test_tabs_composer_and_dialogs_work_by_keyboard(console):
    page = console.open_page(console.api.create(make_chat(4)))
    expect(console.messages).to_have_count(4)
    page.get_by_role("tab", name="Conversation").press("ArrowRight")
    expect(page.get_by_role("heading", name="Context blocks")).to_be_visible()
    for key in ("ArrowLeft", "Tab", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Typed\n")
    expect(console.messages).to_have_count(5)

    settings_button = page.get_by_role("button", name="Context Settings")
    settings_button.press("Enter")
    expect(console.dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(settings_button).to_be_focused()


def test_narrow_viewport_shows_conversation_list_in_drawer(console):
    console.page.set_viewport_size({"width": 360, "height": 700})
    console.api.create(make_chat(2), title="On the go")
    page = console.open_page()
    console.click_buttons("Conversations")
    page.get_by_role("link", name="On the go").click()
    expect(console.messages).to_have_count(2)
    expect(page.get_by_role("navigation")).to_be_hidden()


def test_focus_moves_to_nearby_control_when_focused_element_is_removed(console):
    conversation = console.api.create(make_chat(8, words=30))
    console.api.run_mutation("pinMessage", console.api.list_messages(conversation)[0]["id"])
    page = console.open_page(conversation)
    focused = page.get_by_role("main").locator(":focus")

    page.locator(".pin-card").get_by_role("button", name="Unpin message").press("Enter")
    expect(page.locator(".pin-card")).to_have_count(0)
    expect(focused).to_be_visible()
    console.get_message_row(3).get_by_role("button", name="Delete message").press("Enter")
    console.click_buttons("Delete")
    expect(console.get_message_row(4)).to_be_focused()

    menu = page.get_by_role("button", name="More actions")
    for key in ("Enter", "Tab", "Escape"):
        (menu if key == "Enter" else page.keyboard).press(key)
    expect(menu).to_be_focused()

    console.api.compact(conversation)
    console.click_buttons("Review", "Confirm & Compact")
    expect(page.locator(".banner")).to_have_count(0)
    expect(focused).to_be_visible()


def test_narrow_viewport_shows_messages_and_has_large_touch_targets(model_console):
    console = model_console
    console.page.set_viewport_size({"width": 360, "height": 640})
    conversation = console.api.create(make_chat(8))
    console.api.run_mutation("pinMessage", console.api.list_messages(conversation)[0]["id"])
    page = console.open_page(conversation)
    for index in (4, 7):
        expect(console.get_message_row(index)).to_be_in_viewport()
    page.get_by_label("As assistant").check(position={"x": 80, "y": 10})
    sizes = page.locator(".button:visible, .icon-button:visible").evaluate_all(
        "buttons => buttons.flatMap((button) => [button.offsetWidth, button.offsetHeight])"
    )
    assert min(sizes) >= 40
