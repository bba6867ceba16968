"""Factories of chat messages."""

import re

HELLO = [{"role": "user", "content": "Hello"}]
OPENING = {"role": "user", "content": "[The conversation so far follows.]"}


def make_user(content):
    return {"role": "user", "content": content}


def make_assistant(content):
    return {"role": "assistant", "content": content}


def make_system(content):
    return {"role": "system", "content": content}


def make_tool_call(*ids):
    function = {"name": "look_up", "arguments": '{"city": "Porto"}'}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def make_tool_result(id, content="Sunny"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def make_placeholder_result(id):
    return make_tool_result(id, "[No result was recorded for this call.]")


def make_dialogue(texts, start=0):
    """Return a message for each text. Even indexes, counted from `start`, have the user role."""
    return [
        (make_user, make_assistant)[number % 2](text) for number, text in enumerate(texts, start)
    ]


def make_chat(count, start=0, words=0):
    numbers = range(start, start + count)
    return make_dialogue((f"Message {number}.{' word' * words}" for number in numbers), start)


def make_ticket_chat(count, start=0):
    """Return messages of about 35 tokens, each with a distinct ticket number."""
    text = "Ticket OPS-{} moved {} invoices to shelf {}. The audit found {} of them unsigned."
    numbers = range(start, start + count)
    return make_dialogue(
        (text.format(5000 + n, 17 + 3 * n, 900 + 7 * n, 2 + n % 9) for n in numbers), start
    )


def find_tickets(text):
    return list(dict.fromkeys(re.findall(r"OPS-\d+", text)))


def list_ids(messages):
    return [message["id"] for message in messages]
