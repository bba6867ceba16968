import re

from playwright.sync_api import expect
from threadfold.adapters.documents.limits import MAX_FILE_BYTES, format_mebibytes


def open_add_block_dialog(console, kind):
    console.click_buttons("Add block")
    console.page.get_by_role("radio", name=kind).check()


def add_document(console, name, content):
    open_add_block_dialog(console, "Document")
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    console.dialog.get_by_label("File").set_input_files(file)
    console.click_buttons("Add")


def test_every_kind_of_block_can_be_added(console_with_sources, source_server):
    console = console_with_sources
    links = {
        "URL": source_server.add_page("/hours", "Open until ten."),
        "Repository": source_server.add_repository("acme/menu", {"README.md": "Soup first."}),
        "HubSpot": source_server.add_hubspot_record(7, {"firstname": "Ingrid"}),
        "SharePoint": source_server.add_sharepoint_file("wine.txt", b"Red with the stew."),
        "Google Drive": source_server.add_drive_file("1aB2cD3eF4gH5iJ6kL7m", "Rota", "Sam cooks."),
    }
    conversation = console.api.create()
    page = console.open_page(conversation, tab="context")

    open_add_block_dialog(console, "Text")
    console.dialog.get_by_role("textbox", name="Text").fill("Prices are in euros.")
    console.click_buttons("Add")
    add_document(console, "menu.md", "Crème brûlée".encode())
    for kind, link in links.items():
        open_add_block_dialog(console, kind)
        page.get_by_label("Link").fill(link)
        console.click_buttons("Add")

    texts = ["in euros", "Crème brûlée", "until ten", "Soup", "Ingrid", "the stew", "Sam cooks"]
    expect(page.locator(".block")).to_contain_text(texts)
    prompt = str(console.api.get_prompt(conversation))
    assert [text for text in texts if text not in prompt] == []


def test_unreadable_document_shows_error_and_adds_no_block(console):
    conversation = console.api.create()
    console.open_page(conversation, tab="context")
    add_document(console, "broken.pdf", b"%PDF-1.7 and nothing more")
    expect(console.dialog.get_by_role("alert")).to_contain_text("PDF")
    assert console.api.get_conversation(conversation, "contextBlocks { id }")["contextBlocks"] == []


def test_blocks_can_be_edited_disabled_and_deleted(console):
    conversation = console.api.create()
    for title in ("Prices", "Hours", "Staff"):
        console.api.add_block(conversation, title=title, content=f"About {title}.")
    blocks = console.open_page(conversation, tab="context").locator(".block")

    blocks.first.get_by_role("button", name="Edit block").click()
    console.dialog.get_by_label("Text").fill("Prices are in yen.")
    console.click_buttons("Save")
    expect(blocks.first).to_contain_text("Prices are in yen.")
    blocks.nth(1).get_by_role("switch").uncheck()
    expect(blocks.nth(1).get_by_text("Off", exact=True)).to_be_visible()
    blocks.last.get_by_role("button", name="Delete block").click()
    console.click_buttons("Delete")
    expect(blocks).to_have_count(2)
    stored = console.api.get_conversation(conversation, "contextBlocks { content enabled }")
    assert stored["contextBlocks"] == [
        {"content": "Prices are in yen.", "enabled": True},
        {"content": "About Hours.", "enabled": False},
    ]


def test_live_block_shows_source_and_read_time_and_can_be_refreshed(
    console_with_sources, source_server
):
    console, link = (
        console_with_sources,
        source_server.add_page("/a/rather/long/way/to/the/menu", "Soup."),
    )
    conversation = console.api.create()
    console.api.add_block(conversation, kind="URL", source=link)
    block = console.open_page(conversation, tab="context").locator(".block")
    expect(block.get_by_role("link")).to_have_text(link)
    expect(block).to_contain_text(re.compile(r"read \d+:\d\d"))
    source_server.add_page("/a/rather/long/way/to/the/menu", "Stew.")
    console.click_buttons("Read again")
    expect(block).to_contain_text("Stew.")


def test_oversized_file_error_states_server_size_limit(console, tmp_path):
    (file := tmp_path / "large.txt").write_bytes(bytes(MAX_FILE_BYTES + 1))
    console.open_page(console.api.create(), tab="context")
    open_add_block_dialog(console, "Document")
    console.dialog.get_by_label("File").set_input_files(file)
    console.click_buttons("Add")
    expect(console.dialog.get_by_role("alert")).to_contain_text(
        f"over {format_mebibytes(MAX_FILE_BYTES)}"
    )
