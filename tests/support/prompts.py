"""Helpers that set up a conversation, and that validate its prompt as a provider would."""

import hashlib
import json

from threadfold.core.tokens import load_encoding


def create_with_messages(api, messages, **settings):
    """Create a conversation with `messages`, and return its id and the messages' ids."""
    id = api.create(**settings)
    return id, [message["id"] for message in api.append(id, messages, fields="id")]


def apply_compaction(api, id, **options):
    """Compact the conversation `id` with `autoConfirm`, and return the compaction's id."""
    compaction = api.compact(id, "id status", autoConfirm=True, **options)
    assert compaction["status"] == "APPLIED"
    return compaction["id"]


def is_quoted(message, tag):
    return message["role"] == "user" and str(message["content"]).startswith(f"<{tag} ")


def count_text_tokens(text):
    return len(load_encoding().encode_ordinary(text))


def count_prompt_tokens(prompt):
    """Count a `prompt` without media: 4 tokens per message, plus its text without signatures."""
    texts = []
    for message in prompt:
        texts += [message.get(field) or "" for field in ("content", "name")]
        call_ids = [message.get("tool_call_id") or ""]
        for tool in message.get("tool_calls", ()):
            texts += tool["function"].values()
            call_ids.append(tool["id"])
        texts += [call_id.partition("__thought__")[0] for call_id in call_ids]
        for block in message.get("thinking_blocks", ()):
            texts += [block["thinking"] or block["signature"]]
    return 4 * len(prompt) + sum(map(count_text_tokens, texts))


def assert_calls_are_answered(prompt):
    """Assert that each call is directly followed by its results, and that no result is orphaned."""
    open_ids = set()
    for message in prompt:
        if message["role"] == "tool":
            assert message["tool_call_id"] in open_ids
            open_ids.remove(message["tool_call_id"])
        else:
            assert not open_ids
            open_ids = {tool["id"] for tool in message.get("tool_calls", ())}
    assert not open_ids


def remove_thinking(message):
    return {field: value for field, value in message.items() if field != "thinking_blocks"}


def _compute_signature(prompt):
    text = json.dumps(list(map(remove_thinking, prompt)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _list_thinking_blocks(prompt):
    return [block for message in prompt for block in message.get("thinking_blocks", ())]


def add_signed_thinking(message, prompt):
    """Return `message` with a thinking block that is signed for `prompt`."""
    earlier = _list_thinking_blocks(prompt)
    previous_signature = earlier[-1]["signature"] if earlier else "nothing"
    block = {
        "type": "thinking",
        "thinking": f"After {previous_signature}",
        "signature": _compute_signature(prompt),
    }
    return {**message, "thinking_blocks": [block]}


def assert_thinking_is_bound(prompt):
    """Assert that each block's prefix is unchanged, except that the oldest blocks may be absent."""
    previous = None
    for index, message in enumerate(prompt):
        for block in _list_thinking_blocks([message]):
            assert block["signature"] == _compute_signature(prompt[:index])
            assert previous is None or block["thinking"] == f"After {previous}"
            previous = block["signature"]
