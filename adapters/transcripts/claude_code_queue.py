"""Prompts that the user of Claude Code typed while the agent was running."""

from collections import deque
from typing import Any

from .fields import JsonObject, require_object

# Slash commands, and notifications in XML tags, pass through the same queue.
_NON_PROMPT_PREFIXES = ("/", "<")


def get_queued_prompt(entry: JsonObject) -> Any:
    """Return the text or content blocks of a `queued_command` attachment, or None."""
    attachment = require_object(entry.get("attachment"))
    if attachment.get("type") != "queued_command" or attachment.get("isMeta"):
        return None
    prompt = attachment.get("prompt")
    if entry.get("isMeta") or (isinstance(prompt, str) and prompt.isspace()):
        return None
    return prompt if attachment.get("commandMode", "prompt") == "prompt" else None


def recover_queued_prompts(entries: list[JsonObject]) -> list[JsonObject]:
    """Add the `queued_command` attachments to a log from a version that does not write them.

    Such a log records a prompt that is sent during a turn only as `enqueue` and then `remove`.
    After `dequeue`, the prompt has a user entry, and `popAll` returns the queue to the editor.
    """
    has_queue = any(entry.get("type") == "queue-operation" for entry in entries)
    if not has_queue or any(map(get_queued_prompt, entries)):
        return entries
    sent_texts = {
        content
        for entry in entries
        if entry.get("type") == "user"
        and isinstance(content := require_object(entry.get("message")).get("content"), str)
    }
    queue: deque[Any] = deque()
    recovered: list[JsonObject] = []
    for entry in entries:
        operation = entry.get("operation") if entry.get("type") == "queue-operation" else None
        if operation == "enqueue":
            queue.append(entry.get("content"))
        elif operation == "popAll":
            queue.clear()
        elif operation in ("dequeue", "remove") and queue:
            oldest = queue.popleft()
            prompt = entry.get("content") or oldest
            is_typed = isinstance(prompt, str) and not prompt.startswith(_NON_PROMPT_PREFIXES)
            if operation == "remove" and is_typed and prompt not in sent_texts:
                attachment = {"type": "queued_command", "prompt": prompt}
                recovered.append({**entry, "attachment": attachment})
                continue
        recovered.append(entry)
    return recovered
