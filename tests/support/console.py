"""A page object that drives the console in a real browser."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlencode

ROOT = Path(__file__).parents[2]
NODE_MODULES = ROOT / "node_modules"
EXAMPLE = json.loads((ROOT / "web/example.json").read_text(encoding="utf-8"))

_REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
  reportError(new Error(`${event.violatedDirective} blocked ${event.blockedURI}`)))"""
_AXE_SCRIPT = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical")
  .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""


def find_chromium():
    # The headless shell is preferred, because it uses about a third less CPU.
    names = ["chromium-headless-shell", "chromium", "chromium-browser"]
    return next(filter(None, map(shutil.which, names)), None)


def launch_chromium(playwright):
    # Software GPU emulation is slower than disabling the GPU.
    flags = ["--disable-gpu", "--disable-software-rasterizer"]
    return playwright.chromium.launch(executable_path=find_chromium(), args=flags)


class Console:
    """A new page in `browser_context`, signed in with the API key of `api`."""

    def __init__(self, browser_context, api):
        self.api = api
        self.page = page = browser_context.new_page()
        # Collects uncaught errors and Content Security Policy violations.
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.add_init_script(_REPORT_VIOLATIONS)
        cookies = api.http.post("/signin").cookies
        browser_context.add_cookies(
            [{"name": name, "value": value, "url": api.url} for name, value in cookies.items()]
        )
        self.dialog = page.get_by_role("dialog")
        self.preview = self.dialog.locator(".prose")
        self.summary_editor = self.dialog.get_by_role("textbox", name="Summary")
        self.messages = page.locator(".message")

    def open_page(self, conversation=None, **route_parameters):
        """Load the console with a full page load, and open `conversation` if it is given."""
        if conversation:
            route_parameters["conversation"] = conversation
        # Without this step, only the URL fragment would change and the page would not reload.
        if self.page.url != "about:blank":
            self.page.goto("about:blank")
        self.page.goto(f"{self.api.url}/#{urlencode(route_parameters)}")
        return self.page

    def click_buttons(self, *names):
        """Click the buttons with `names` in order, within the topmost dialog if one is open."""
        container = self.page.locator("dialog[open], body:not(:has(dialog[open]))").last
        for name in names:
            container.get_by_role("button", name=name, exact=True).click()

    def send_message(self, text):
        composer = self.page.get_by_role("textbox", name="Message", exact=True)
        composer.fill(text)
        composer.press("Enter")

    def get_message_row(self, index):
        """Return the row of the message at `index` in a conversation built by `make_chat`."""
        return self.messages.filter(has_text=f"Message {index}.")

    def get_visible_text(self, text):
        return self.page.get_by_text(text).filter(visible=True)

    def list_accessibility_violations(self):
        if not self.page.evaluate("'axe' in self"):
            self.page.evaluate((NODE_MODULES / "axe-core/axe.min.js").read_text(encoding="utf-8"))
        return self.page.evaluate(_AXE_SCRIPT)
