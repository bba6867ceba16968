import threading

from playwright.sync_api import expect
from support.messages import make_chat, make_user
from support.model_server import Reply, reply_in_sequence


def test_reply_streams_resumes_after_reload_and_can_be_regenerated(model_console, model):
    console, resume_stream = model_console, threading.Event()
    model.script = reply_in_sequence(
        Reply("One **two** three four", hold=resume_stream), Reply("Second try.")
    )
    page = console.open_page(console.api.create())
    console.send_message("Count")
    reply = console.messages.nth(1).locator(".prose")
    expect(reply).to_have_text("One two")
    page.reload()
    expect(reply.locator("strong")).to_have_text("two")
    resume_stream.set()
    expect(reply).to_have_text("One two three four")

    console.click_buttons("Regenerate reply")
    expect(console.messages.locator(".prose")).to_have_text(["Count", "Second try."])


def test_a_stopped_reply_keeps_its_text(model_console, model):
    console = model_console
    model.script = reply_in_sequence(Reply("One two three four", hold=threading.Event()))
    conversation = console.api.create()
    page = console.open_page(conversation)
    console.send_message("Count")
    expect(console.messages.last).to_contain_text("One two")
    console.click_buttons("Stop the reply")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    expect(console.messages.last).to_contain_text("Stopped before its end.")
    assert console.api.get_prompt(conversation)[-1]["content"].strip() == "One two"


def test_failed_reply_shows_error_and_can_be_retried(model_console, model):
    console = model_console
    model.script = reply_in_sequence(Reply("No such plan.", status=400))
    console.open_page(console.api.create())
    console.send_message("Hello")
    expect(console.messages.last.get_by_role("alert")).to_contain_text("HTTP 400")
    model.script = reply_in_sequence(Reply("Hello again."))
    console.click_buttons("Retry")
    expect(console.messages.locator(".prose")).to_have_text(["Hello", "Hello again."])


def test_truncated_and_failed_replies_are_labelled(model_console, model):
    console = model_console
    model.script = reply_in_sequence(Reply("Once upon", finish_reason="length"), Reply(status=400))
    conversation = console.api.create()
    page = console.open_page(conversation)
    console.send_message("A story")
    expect(console.messages.last).to_contain_text("Cut off")
    console.send_message("Go on")
    expect(console.messages.last).to_contain_text("Not sent")
    console.api.append(conversation, [make_user("Never mind")])
    expect(console.messages.get_by_role("alert")).to_have_text(
        "This reply did not finish.", use_inner_text=True
    )
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)


def test_reply_button_does_not_interrupt_auto_scroll(model_console):
    console = model_console
    conversation = console.api.create(make_chat(20))
    page = console.open_page(conversation)
    expect(console.get_message_row(19)).to_be_in_viewport()
    console.api.append(conversation, make_chat(1, start=20))
    expect(page.get_by_role("button", name="Ask for a reply")).to_be_in_viewport(ratio=1)
    console.api.append(conversation, make_chat(5, start=21))
    expect(console.get_message_row(25)).to_be_in_viewport()
