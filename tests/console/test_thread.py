import re

from playwright.sync_api import expect
from support.messages import make_assistant, make_chat, make_tool_call, make_tool_result, make_user

SCROLL_SCRIPT = "(thread, end) => thread.scrollTo(0, end ? thread.scrollHeight : 0)"


def test_messages_are_added_as_either_role_edited_and_deleted(console):
    conversation = console.api.create()
    page = console.open_page(conversation)
    expect(page.get_by_text("THREADFOLD_MODEL")).to_be_visible()
    console.send_message("Hello")
    expect(console.messages).to_have_count(1)
    page.get_by_label("As assistant").check()
    console.send_message("**Hi**")
    expect(console.messages.last.locator(".prose strong")).to_have_text("Hi")

    console.messages.first.get_by_role("button", name="Edit message").click()
    console.dialog.get_by_label("Text").fill("Good morning")
    console.click_buttons("Save")
    expect(console.messages.first).to_contain_text("Good morning")
    assert console.api.get_prompt(conversation) == [
        {"role": "user", "content": "Good morning"},
        {"role": "assistant", "content": "**Hi**"},
    ]

    console.messages.last.get_by_role("button", name="Delete message").click()
    console.click_buttons("Delete")
    expect(console.messages).to_have_count(1)


def test_thread_scrolls_to_appended_messages_and_labels_those_outside_window(console):
    conversation = console.api.create(make_chat(10), windowSize="SHORT")
    console.open_page(conversation)
    expect(console.messages).to_have_count(10)
    console.api.append(conversation, make_chat(4, start=10))
    expect(console.get_message_row(13)).to_be_in_viewport()
    expect(console.messages.filter(has=console.get_visible_text("Not sent"))).to_have_count(4)
    expect(console.get_message_row(4).get_by_text("window starts here")).to_be_visible()


def test_changes_during_disconnection_are_loaded_after_reconnect(console):
    conversation = console.api.create(make_chat(2))
    console.page.add_init_script(
        """WebSocket = class extends WebSocket {
          constructor(...args) { super(...args); self.socket = this }
        }"""
    )
    page = console.open_page(conversation)
    page.wait_for_function("() => self.socket?.readyState === 1")
    page.evaluate("socket.close()")
    console.api.append(conversation, make_chat(2, start=2))
    expect(console.messages).to_have_count(4)
    expect(page.get_by_text("Live updates are paused")).to_be_hidden()


def test_pin_list_shows_at_most_five_pins(console):
    messages = make_chat(8)
    messages[0]["content"] = "Message 0. " + "😀" * 200
    page = console.open_page(console.api.create(messages))
    cards = page.get_by_role("region", name="Pinned messages").get_by_role("listitem")
    for index in range(5):
        console.get_message_row(index).get_by_role("button", name="Pin message").click()
        expect(cards).to_have_count(index + 1)
    expect(cards.first).to_have_text("User Message 0. " + "😀" * 89 + "…")
    expect(console.get_message_row(0).get_by_text("Pinned")).to_be_visible()
    expect(console.get_message_row(0).locator(".pin .icon")).not_to_have_css("fill", "none")

    expect(cards.last).to_be_in_viewport(ratio=1)

    sixth_pin_button = console.get_message_row(5).locator(".pin")
    expect(sixth_pin_button.locator(".icon")).to_have_css("fill", "none")
    expect(sixth_pin_button).to_be_disabled()
    sixth_pin_button.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("At most 5")

    cards.first.get_by_role("button", name="Unpin message").click()
    expect(cards).to_have_count(4)
    expect(sixth_pin_button).to_be_enabled()


def test_long_thread_paginates_in_both_directions_with_bounded_row_count(console):
    conversation = console.api.create()
    console.api.run_mutation(
        "pinMessage", console.api.append(conversation, make_chat(2000))[700]["id"]
    )
    page = console.open_page(conversation)
    thread = page.get_by_role("region", name="Messages", exact=True)
    expect(console.get_message_row(1999)).to_be_in_viewport()

    for oldest_index in (1950, 1900, 1850, 1800):
        thread.evaluate(SCROLL_SCRIPT, False)
        expect(console.get_message_row(oldest_index - 50)).to_be_attached()
        expect(console.get_message_row(oldest_index)).to_be_in_viewport()
    expect(console.messages).to_have_count(150)
    thread.evaluate(SCROLL_SCRIPT, True)
    expect(console.get_message_row(1949)).to_be_attached()
    expect(console.get_message_row(1899)).to_be_in_viewport()
    expect(console.messages).to_have_count(150)

    page.get_by_role("button", name="Message 700.").click()
    expect(console.get_message_row(700)).to_be_in_viewport()
    console.api.append(conversation, make_chat(1, start=2000))
    expect(page.get_by_text("2,001 messages")).to_be_visible()
    expect(console.get_message_row(700)).to_be_in_viewport()
    console.click_buttons("Jump to latest")
    expect(console.get_message_row(2000)).to_be_in_viewport()


def test_reasoning_refusals_and_attachments_are_shown_and_nothing_remote_is_loaded(console):
    image_part = {"type": "image_url", "image_url": {"url": "https://pictures.invalid/cat.png"}}
    thinking_block = {"type": "thinking", "thinking": "It has whiskers.", "signature": "s"}
    answer = "![A cat](https://pictures.invalid/cat.png) [More](https://cats.invalid/)"
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "What is it?"}, image_part]},
        {"role": "assistant", "content": answer, "thinking_blocks": [thinking_block]},
        {"role": "assistant", "content": None, "refusal": "I cannot say whose it is."},
    ]
    page = console.open_page(console.api.create(messages))
    expect(console.messages).to_contain_text(["cat.png", "It has whiskers.", "I cannot say"])
    expect(page.get_by_role("link", name="More")).to_have_attribute("target", "_blank")
    expect(page.locator("img")).to_have_count(0)


def test_html_in_messages_titles_and_blocks_is_escaped(console):
    html = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": html}}
    conversation = console.api.create(title=html, systemPrompt=html)
    added = console.api.append(
        conversation,
        [
            {"role": "user", "content": f"{html} [link](javascript:document.title=1)"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": html},
        ],
    )
    console.api.run_mutation("pinMessage", added[0]["id"])
    console.api.add_block(conversation, title=html, content=html)
    page = console.open_page(conversation)
    expect(console.messages).to_contain_text([html, html, html])
    expect(page.get_by_role("heading", level=1)).to_have_text(html)
    expect(page.locator(".block")).to_contain_text(html)
    page.get_by_role("button", name=re.compile("tokens")).click()
    expect(console.dialog.get_by_role("listitem").first).to_contain_text(html)
    expect(page.locator("body :is(img, script, [href^=javascript])")).to_have_count(0)
    expect(page).to_have_title(f"{html} · Threadfold")


def test_user_text_tool_output_and_latex_are_displayed_verbatim(console):
    literal_text = (
        "x*2*3 in C:\\Users\\me\\_tmp\\__init__.py\nif a:\n    **b**\n\n[1]: https://example.com"
    )
    formula = r"The area is \( \pi r^2 \)."
    conversation = console.api.create(
        [
            make_user(literal_text),
            make_tool_call("c"),
            make_tool_result("c", literal_text),
            make_assistant(formula),
        ]
    )
    console.open_page(conversation)
    expect(console.messages).to_have_count(4)
    assert console.messages.locator(".prose").all_inner_texts() == [
        literal_text,
        "",
        literal_text,
        formula,
    ]
