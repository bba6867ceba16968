import json

from playwright.sync_api import expect
from support.console import EXAMPLE
from support.messages import make_chat


def test_the_empty_state_loads_the_example(console):
    console.open_page()
    expect(console.page.get_by_text("No conversations yet.")).to_be_visible()
    console.click_buttons("Load the example")
    expect(console.messages).to_have_count(len(EXAMPLE["messages"]))
    expect(console.page.get_by_role("link", name=EXAMPLE["title"])).to_be_visible()


def test_conversations_can_be_created_renamed_searched_and_deleted(console):
    console.api.create(title="Holiday plans")
    page = console.open_page()
    links = page.get_by_role("navigation").get_by_role("listitem")

    page.get_by_role("navigation").get_by_role("button", name="New conversation").click()
    page.get_by_label("Title").fill("Draft")
    console.click_buttons("Create")
    expect(page.get_by_text("No messages yet")).to_be_visible()

    console.click_buttons("More actions", "Rename")
    page.get_by_label("Title").fill("Tax return")
    console.click_buttons("Save")
    expect(page.get_by_role("heading", level=1)).to_have_text("Tax return")
    expect(links).to_contain_text(["Tax return", "Holiday plans"])

    page.get_by_role("searchbox").fill("holi")
    expect(links).to_have_count(1)
    expect(links).to_contain_text("Holiday plans")
    page.get_by_role("navigation").get_by_role("button", name="New conversation").click()
    page.get_by_label("Title").fill("Made while searching")
    console.click_buttons("Create")
    expect(links).to_have_count(3)
    expect(page.get_by_role("textbox", name="Message")).to_be_focused()

    console.click_buttons("More actions", "Delete conversation", "Delete")
    expect(page.get_by_role("button", name="Load the example")).to_be_visible()
    expect(links).to_have_count(2)


def test_conversation_deleted_by_another_client_shows_not_found_page(console):
    conversation = console.api.create(make_chat(2))
    page = console.open_page(conversation)
    console.api("mutation ($id: ID!) { deleteConversation(id: $id) }", id=conversation)
    expect(page.get_by_text("This conversation is not here")).to_be_visible()


def test_import_reports_imported_and_skipped_files(console):
    page = console.open_page()
    console.click_buttons("Import")
    valid_export = json.dumps({"title": "From a file", "messages": make_chat(4)}).encode()
    page.get_by_label("Files").set_input_files(
        [
            {"name": "good.json", "mimeType": "application/json", "buffer": valid_export},
            {"name": "bad.json", "mimeType": "application/json", "buffer": b"{not json"},
        ]
    )
    console.click_buttons("Import")
    expect(console.dialog).to_contain_text("1 conversation imported")
    expect(console.dialog).to_contain_text("1 skipped")
    expect(console.dialog.get_by_role("listitem").last).to_contain_text("bad.json")
    console.dialog.get_by_role("link", name="From a file").click()
    expect(console.messages).to_have_count(4)


def test_export_as_json_and_markdown(console):
    page = console.open_page(console.api.create(make_chat(2), title="Notes"))
    downloads = {}
    for action in ("Export as JSON", "Export as Markdown"):
        with page.expect_download() as download:
            console.click_buttons("More actions", action)
        downloads[download.value.suggested_filename] = download.value.path().read_text()
    assert "Message 1." in json.dumps(json.loads(downloads["Notes.json"]))
    assert downloads["Notes.md"].startswith("# Notes")


def test_signed_out_user_can_sign_in_with_api_key(console):
    console.page.context.clear_cookies()
    page = console.open_page()
    page.get_by_label("Key").fill("not-a-key")
    console.click_buttons("Sign in")
    expect(page.get_by_role("alert")).to_contain_text("That key is not valid")
    assert console.list_accessibility_violations() == []
    page.get_by_label("Key").fill(f" {console.api.key} ")
    console.click_buttons("Sign in")
    expect(page.get_by_role("button", name="Load the example")).to_be_visible()


def test_failed_load_shows_error_and_can_be_retried(console):
    conversation = console.api.create(make_chat(2), title="Test")
    page = console.open_page()
    expect(page.get_by_role("link", name="Test")).to_be_visible()
    page.route("**/graphql", lambda route: route.abort())
    page.evaluate("id => location.hash = new URLSearchParams({conversation: id})", conversation)
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("cannot be reached")
    page.unroute("**/graphql")
    page.get_by_role("main").get_by_role("button", name="Try again").click()
    expect(console.messages).to_have_count(2)
