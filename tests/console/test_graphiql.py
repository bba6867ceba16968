"""GraphiQL works offline: its Content Security Policy allows only same-origin files."""

import subprocess

import pytest
from playwright.sync_api import expect
from support.api import wait_until
from support.console import ROOT
from support.messages import make_chat


class GraphiQL:
    def __init__(self, page):
        self.page = page
        self.editor = page.get_by_role("region", name="Operation Editor")
        self.tools = page.get_by_role("region", name="Variables and Headers")
        self.result = page.get_by_role("region", name="Result Window")

    def replace_text(self, region, text):
        region.locator(".monaco-editor:visible").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.press("Delete")
        self.page.keyboard.insert_text(text)

    def fill_pane(self, name, text):
        self.tools.get_by_role("group").locator("label", has_text=name).click()
        self.replace_text(self.tools, text)

    def run_operation(self, name):
        self.page.get_by_role("button", name="Choose operation to run").click()
        self.page.get_by_role("menu").get_by_text(name, exact=True).click()
        self.page.get_by_role("button", name="Run operation").click()


@pytest.fixture
def graphiql(console):
    """Yield a signed-out page, and assert that it sends requests only to the server."""
    page, url = console.page, console.api.url
    page.context.clear_cookies()
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    yield GraphiQL(page)
    # Other tests share this origin's storage.
    page.goto(f"{url}/static/favicon.svg")
    page.evaluate("localStorage.clear()")
    assert [request_url for request_url in request_urls if not request_url.startswith(url)] == []


@pytest.fixture
def signed_in_graphiql(graphiql, api):
    graphiql.page.goto(f"{api.url}/signin?token={api.key}&to=graphiql")
    expect(graphiql.page.get_by_role("contentinfo")).to_contain_text("types")
    return graphiql


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def test_vendored_files_and_licences_match_locked_packages(browser_context, tmp_path):
    subprocess.run(["npm", "run", "--silent", "vendor", tmp_path], cwd=ROOT, check=True)
    is_identical = read_files(tmp_path) == read_files(ROOT / "web/graphiql/vendor")
    assert is_identical, "Run `npm ci && npm run vendor`."


def test_the_sign_in_link_opens_a_tour_whose_query_and_subscription_run(signed_in_graphiql, api):
    graphiql = signed_in_graphiql
    conversation = api.create(make_chat(20), title="Seen from GraphiQL")
    graphiql.run_operation("List")
    expect(graphiql.result).to_contain_text("Seen from GraphiQL")

    graphiql.fill_pane("Variables", f'{{"compaction": "{api.start_compaction(conversation)}"}}')
    graphiql.run_operation("Watch")
    expect(graphiql.result).to_contain_text('"status": "READY"')


def test_the_tour_and_the_query_builder_fit_their_panes(signed_in_graphiql):
    page, editor = signed_in_graphiql.page, signed_in_graphiql.editor
    expect(editor).to_contain_text("Friday")
    line_end = editor.locator(".view-line > span").evaluate_all(
        "lines => Math.max(...lines.map((line) => line.getBoundingClientRect().right))"
    )
    assert line_end <= editor.evaluate("editor => editor.getBoundingClientRect().right")

    page.get_by_role("button", name="Show Query Builder").click()
    builder = page.get_by_role("complementary", name="Query Builder")
    expect(builder).to_contain_text("appendMessages")
    assert builder.evaluate(
        "root => [root, ...root.querySelectorAll('*')].every(e => !e.scrollLeft)"
    )


def test_completion_validation_formatting_and_docs_work(signed_in_graphiql):
    graphiql, page = signed_in_graphiql, signed_in_graphiql.page
    graphiql.fill_pane("Variables", '{"conversation": }')
    expect(graphiql.tools.locator(".squiggly-error").first).to_be_attached()
    graphiql.fill_pane("Variables", "{}")

    graphiql.replace_text(graphiql.editor, "{group,models}")
    page.get_by_role("button", name="Prettify editors").click()
    expect(graphiql.editor.locator(".view-line", has_text="models")).to_have_text("models")

    graphiql.replace_text(graphiql.editor, "{ conversa")
    page.keyboard.press("Control+Space")
    expect(page.locator(".suggest-widget.visible")).to_contain_text("conversations")

    page.get_by_role("button", name="Show Documentation Explorer").click()
    expect(page.get_by_role("complementary")).to_contain_text("Subscription")


def test_unauthenticated_subscription_is_not_retried_and_header_key_is_not_persisted(graphiql, api):
    page, sockets = graphiql.page, []
    page.on("websocket", lambda socket: sockets.append(socket))
    page.goto(f"{api.url}/graphql")
    compaction = api.start_compaction(api.create(make_chat(20)))
    graphiql.fill_pane("Variables", f'{{"compaction": "{compaction}"}}')
    graphiql.run_operation("Watch")
    expect(graphiql.result).to_contain_text("You are not signed in.")
    assert len(sockets) == 1

    graphiql.fill_pane("Headers", f'{{"Authorization": "Bearer {api.key}"}}')
    graphiql.run_operation("Watch")
    expect(graphiql.result).to_contain_text('"status": "READY"')

    # Writes to storage are debounced, so wait for an edit that follows the header's.
    graphiql.fill_pane("Variables", '{"conversation": "last-edit"}')
    wait_until(lambda: "last-edit" in page.evaluate("localStorage['graphiql:tabState'] ?? ''"))
    assert api.key not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    page.reload()
    expect(graphiql.editor).to_contain_text("A tour of Threadfold")
