"""The files that were imported into `releases/imports-sqlite.gz`, and later versions of them.

Releases 0.1.0 and 0.2.0 each ran `threadfold import` on `make_chats()`, into the groups `v1` and
`v2`. Release 0.2.0 also imported `files/queued-message.jsonl` into `v2`.
"""

from .exports import make_chatgpt_conversation


def make_chats(*later_messages):
    return [
        make_chatgpt_conversation("Plain", "Hi", "Hello", *later_messages),
        make_chatgpt_conversation("Cited", "How far?", "22 miles【6†source】.", *later_messages),
    ]
