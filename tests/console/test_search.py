from playwright.sync_api import expect
from support.messages import make_assistant, make_chat, make_user


def test_group_search_finds_and_highlights_phrase_in_folded_message(console):
    target_message = make_user("Filler. " * 500 + "The spare key is under the <b>blue</b> pot.")
    conversation = console.api.create(
        [*make_chat(70), target_message, *make_chat(70, 70)], title="House sitting"
    )
    console.api.compact(conversation, autoConfirm=True, keepRecent=2)
    console.api.create(make_chat(2), title="A spare key for Sam")
    page = console.open_page()
    page.get_by_role("searchbox").fill("spare key")
    links = page.get_by_role("navigation").get_by_role("listitem")
    expect(links).to_contain_text(["A spare key for Sam", "under the <b>blue</b> pot"])
    expect(links.last).to_contain_text("House sitting")

    links.last.click()
    expect(console.messages.locator("mark")).to_have_text("spare key")
    expect(console.messages.locator("mark")).to_be_in_viewport()
    expect(console.messages.filter(has_text="spare key")).to_contain_text("Folded")


def test_conversation_search_excludes_other_conversations(console):
    console.api.create([make_user("Lisbon is elsewhere.")])
    conversation = console.api.create(
        [make_user("Where?"), make_assistant("In **Lisbon**."), *make_chat(120)]
    )
    page = console.open_page(conversation)
    console.click_buttons("Search this conversation")
    page.keyboard.type("Porto")
    expect(console.dialog).to_contain_text("No message has these words.")
    console.dialog.get_by_role("searchbox").fill("lisbon")
    expect(console.dialog).to_contain_text("1 message matches")
    assert console.list_accessibility_violations() == []
    console.dialog.get_by_role("link").click()
    expect(console.messages.locator("mark")).to_be_in_viewport()
