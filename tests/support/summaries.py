"""Sources for the embedded summariser, and functions that run it without a server."""

import json
from datetime import UTC, datetime

from threadfold.core.summaries.extractive import embedded
from threadfold.core.summaries.request import Source, SourceToolCall, SummaryRequest
from threadfold.core.tokens import count_tokens

MARCH = datetime(2026, 3, 2, tzinfo=UTC)
APRIL = datetime(2026, 4, 9, tzinfo=UTC)
CALLS = (SourceToolCall("a", "ls", "{}"),)
SMALL_TALK = [
    "The weather has been mild, and the garden is coming along.",
    "Mild weather is good for roses and for the lawn.",
    "My neighbour repainted the fence around the orchard.",
    "Fresh paint protects wood through a wet winter.",
    "The bakery on the corner sells rye bread on market days.",
    "Rye bread keeps longer than a wheat loaf.",
    "Our library extended the evening hours for students.",
    "Longer hours help people who work during the day.",
]


def build_summary(*arguments):
    return embedded.summarize_sources(*arguments).text


def make_chat(*texts, created_at=MARCH):
    roles = ("user", "assistant")
    return [
        Source(seq, roles[seq % 2], roles[seq % 2], text, created_at)
        for seq, text in enumerate(texts)
    ]


def make_tool_step(tool, arguments, result, content="", created_at=MARCH):
    call = SourceToolCall(
        "a", tool, arguments if isinstance(arguments, str) else json.dumps(arguments)
    )
    text = f"{content}\n{tool}({call.arguments})"
    return [
        Source(20, "assistant", "assistant", text, created_at, (call,)),
        Source(21, "tool", "tool", result, created_at, (), "a"),
    ]


def summarize_at_every_size(sources, **options):
    size = sum(count_tokens(source.text) + 4 for source in sources)
    return [
        build_summary(SummaryRequest(sources, max_tokens, **options))
        for max_tokens in range(30, size + 20, 3)
    ]


def make_orders(count):
    return make_chat(
        *(f"Order {1000 + n} went to depot {n % 17} with {n % 9} crates." for n in range(count))
    )


ADVICE = (
    "Good planning makes a move easier, and there are several things to weigh.\n\n"
    "### Tips\n1. **Start early**: packing in March takes 3 weeks.\n"
    "2. **Label boxes**: name the Kitchen and the Hall.\n\nAsk again at any time."
)
