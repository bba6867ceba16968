"""Builders of small chat export files, and helpers that import and export through the API."""

import base64
import io
import json
import zipfile

from threadfold.adapters.transcripts import read_transcripts

from .documents import make_zip

START_TIME = 1772357400  # 2026-03-01T09:30:00Z


def make_chatgpt_message(role, text="", *, tool=None, **fields):
    return {
        "author": {"role": role, "name": tool},
        "content": {"content_type": "text", "parts": [text]},
        **fields,
    }


def make_chatgpt_conversation(title, *messages):
    """Return one branch with ids n1, n2… under an empty root. Plain strings alternate roles."""
    mapping = {"n0": {"id": "n0", "message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        if isinstance(message, str):
            role = "user" if number % 2 else "assistant"
            message = make_chatgpt_message(role, message, create_time=START_TIME + number)
        mapping[f"n{number}"] = {"id": f"n{number}", "message": message, "parent": f"n{number - 1}"}
    return {
        "title": title,
        "create_time": START_TIME,
        "mapping": mapping,
        "current_node": f"n{len(messages)}",
        "conversation_id": f"id-{title}",
    }


def make_claude_message(sender, text="", **fields):
    return {"sender": sender, "text": text, "attachments": [], "files": [], **fields}


def make_claude_conversation(name, *messages):
    return {
        "uuid": f"id-{name}",
        "name": name,
        "created_at": "2026-03-01T09:30:00.000000Z",
        "chat_messages": list(messages),
    }


def encode_json(value, **options):
    return json.dumps(value, **options).encode()


def _encode_value(value):
    return value if isinstance(value, bytes) else encode_json(value)


def encode_json_lines(*values):
    """Return `values` as JSON Lines. Bytes are inserted unchanged, to create invalid lines."""
    return b"".join(_encode_value(value) + b"\n" for value in values)


def encode_zip(members, method=zipfile.ZIP_DEFLATED):
    """Return a zip of `members`, which maps file names to bytes or JSON values."""
    return make_zip({name: _encode_value(content) for name, content in members.items()}, method)


def parse_transcripts(data, name="chat.json", **options):
    """Return the transcripts and failures in `data`, which is bytes or a JSON value."""
    return list(read_transcripts(io.BytesIO(_encode_value(data)), name, **options))


def make_file_input(name, data):
    return {"name": name, "base64": base64.b64encode(data).decode()}


def import_file(api, data, name="chat.json"):
    """Import `data` (bytes, text or a JSON value), and return the conversations and failures."""
    data = data.encode() if isinstance(data, str) else _encode_value(data)
    result = api(
        "mutation ($file: FileInput!) { importConversations(file: $file) {"
        "conversations { id title createdAt updatedAt } skipped { code message } } }",
        file=make_file_input(name, data),
    )
    return result["conversations"], result["skipped"]


def export_conversation(api, id, format="JSON"):
    return api.get_conversation(id, f"export(format: {format})")["export"]
