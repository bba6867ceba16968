import os

import pytest
from playwright.sync_api import expect, sync_playwright
from support.console import NODE_MODULES, Console, find_chromium, launch_chromium
from support.server import Server
from support.source_servers import TOKEN, SourceServer

# Long enough that only a failing test or a heavily loaded machine exceeds it.
TIMEOUT_MS = 60_000


# Package scope: Playwright keeps an event loop running, which other tests cannot share.
@pytest.fixture(scope="package")
def browser_context():
    fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
    if not find_chromium():
        fail_or_skip("the console's tests need `chromium` on PATH")
    if not NODE_MODULES.is_dir():
        fail_or_skip("the console's tests need `npm ci`")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        viewport = {"width": 1280, "height": 800}
        browser_context = launch_chromium(playwright).new_context(
            viewport=viewport, locale="en-US", reduced_motion="reduce"
        )
        browser_context.set_default_timeout(TIMEOUT_MS)
        # A blank tab keeps the window open. Opening a window takes three times as long as a tab.
        browser_context.new_page()
        yield browser_context


def _open_console(browser_context, api):
    console = Console(browser_context, api)
    yield console
    console.page.close()
    assert console.errors == []


@pytest.fixture
def console(browser_context, api):
    yield from _open_console(browser_context, api)


@pytest.fixture
def model_console(browser_context, model_api):
    """Yield a console whose server calls the mock server `model`."""
    yield from _open_console(browser_context, model_api)


@pytest.fixture(scope="package")
def source_server():
    with SourceServer() as mock_server:
        yield mock_server


@pytest.fixture(scope="package")
def server_with_sources(new_database, source_server):
    endpoints = ",".join(f"{kind}={url}" for kind, url in source_server.endpoints.items())
    settings = {"allowed_source_hosts": "127.0.0.1", "source_endpoints": endpoints}
    with Server(new_database(), **settings, secret_key="s" * 32) as server:
        for kind in ("HUBSPOT", "SHAREPOINT", "GOOGLE_DRIVE"):
            server.run_command("credential", "set", "team", kind, input=TOKEN).check_returncode()
        yield server


@pytest.fixture
def console_with_sources(browser_context, server_with_sources):
    """Yield a console whose server reads live blocks from `source_server`."""
    yield from _open_console(
        browser_context, server_with_sources.create_client(server_with_sources.create_key("team"))
    )
