from playwright.sync_api import expect
from support.messages import make_chat


def get_sign_in_heading(page):
    return page.get_by_role("heading", name="Sign in to Threadfold")


def test_sidebar_shows_group_and_sign_out_invalidates_session(console):
    api = console.api
    page = console.open_page(api.create(make_chat(2)))
    expect(page.get_by_role("navigation")).to_contain_text(api("{ group }"))
    cookies = page.context.cookies()
    # The old page can show the sign-in form before the sign-out navigates away from it.
    with page.expect_event("load"):
        console.click_buttons("Sign out")
    expect(get_sign_in_heading(page)).to_be_visible()
    expect(page.get_by_text("uv run threadfold key create default")).to_be_visible()

    page.context.add_cookies(cookies)
    expect(get_sign_in_heading(console.open_page())).to_be_visible()
    assert len(api.list_titles()) == 1


def test_open_tab_shows_sign_in_page_when_api_key_is_revoked(console, server):
    page = console.open_page(console.api.create(make_chat(2)))
    expect(console.messages).to_have_count(2)
    server.run_command("key", "revoke", console.api.key).check_returncode()
    expect(get_sign_in_heading(page)).to_be_visible()


def test_open_tab_reconnects_with_replacement_session(console, server):
    api = console.api
    conversation = api.create(make_chat(2))
    page = console.open_page(conversation)
    expect(console.messages).to_have_count(2)
    sign_in_script = "key => { fetch(`/signin?token=${key}`) }"

    with page.expect_websocket():
        page.evaluate(sign_in_script, api.key)
    api.append(conversation, make_chat(1))
    expect(console.messages).to_have_count(3)

    page.evaluate(sign_in_script, server.create_key("second-group"))
    expect(page.get_by_role("navigation")).to_contain_text("second-group")


def test_invalid_sign_in_link_shows_error_and_links_to_sign_in_page(console):
    page = console.page
    page.context.clear_cookies()
    page.goto(f"{console.api.url}/signin?token=tf_wrong")
    expect(page.get_by_role("main")).to_contain_text("incomplete, expired or revoked")
    assert console.list_accessibility_violations() == []
    page.get_by_role("link", name="Go to the console").click()
    expect(get_sign_in_heading(page)).to_be_visible()
