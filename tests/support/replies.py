"""Requesting a reply from the model, and waiting for it."""

REPLY = """id role content chatMessage status finishReason error { code message }
    usage { inputTokens outputTokens cost }"""
STREAM = f"subscription ($id: ID!) {{ replyStream(id: $id) {{ text message {{ {REPLY} }} }} }}"


def send_message(api, id, content=None, key=None):
    return api(
        "mutation ($id: ID!, $content: String, $key: String) { sendMessage("
        f"conversationId: $id, content: $content, idempotencyKey: $key) {{ {REPLY} }} }}",
        id=id,
        content=content,
        key=key,
    )


def wait_for_reply(api, reply):
    """Return `reply` once it has stopped streaming."""
    with api.subscribe(STREAM, id=reply["id"]) as chunks:
        return list(chunks)[-1]["message"]
