"""Measure the time until the console's first paint, and until it displays the messages.

python benchmarks/console.py [MESSAGES ...]
"""

import sys
from itertools import cycle, islice
from statistics import median

from harness import run_sqlite_server
from playwright.sync_api import sync_playwright

# isort: split
from support.console import EXAMPLE, Console, launch_chromium

RUN_COUNT = 7
TEXT_MESSAGES = [
    {"role": message["role"], "content": message["content"]}
    for message in EXAMPLE["messages"]
    if message["role"] != "tool" and message["content"]
]
# Milliseconds from the start of navigation, by the browser's own clock.
TIMING_SCRIPT = """self.timings = Promise.all([
  new Promise((resolve) => new PerformanceObserver((paints) => {
    for (const paint of paints.getEntriesByName("first-paint")) resolve(paint.startTime);
  }).observe({ type: "paint" })),
  new Promise((resolve) => {
    const resolveAfterPaint = () => setTimeout(() => resolve(performance.now()));
    const pollForMessage = () => document.querySelector(".message")
      ? resolveAfterPaint() : requestAnimationFrame(pollForMessage);
    requestAnimationFrame(pollForMessage);
  }),
])"""


def measure_first_visit(browser_context, api, conversation):
    """Return the load timings of `conversation` in a new tab with an empty cache."""
    console = Console(browser_context, api)
    with console.page as page:
        browser_context.new_cdp_session(page).send("Network.clearBrowserCache")
        page.add_init_script(TIMING_SCRIPT)
        return console.open_page(conversation).evaluate("timings")


def main(sizes):
    print(f"Medians of {RUN_COUNT} first visits\n\n| Messages | First paint | Messages shown |")
    print("| ---: | ---: | ---: |")
    with run_sqlite_server() as server, sync_playwright() as playwright:
        browser_context = launch_chromium(playwright).new_context()
        # A blank tab keeps the window open, so that the timings exclude opening a window.
        browser_context.new_page()
        api = server.create_client()
        for size in sizes:
            conversation = api.create(list(islice(cycle(TEXT_MESSAGES), size)))
            visits = [
                measure_first_visit(browser_context, api, conversation) for _ in range(RUN_COUNT)
            ]
            paint_ms, messages_ms = map(median, zip(*visits, strict=True))
            print(f"| {size:,} | {paint_ms:.0f} ms | {messages_ms:.0f} ms |")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100, 100_000])
