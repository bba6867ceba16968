"""Reading a conversation in a DeepSeek export: a ChatGPT-like tree of fragmented messages."""

import re

from ...core.errors import InvalidInput
from ...core.formats.chat import ChatMessage
from .fields import (
    JsonObject,
    format_attachment,
    make_model_metadata,
    require_list,
    require_object,
    require_string,
)
from .times import make_time_field, pop_time
from .trees import select_active_nodes

# Fragment types for reasoning, search progress and user interface notices.
_NOT_DIALOGUE = re.compile("THINK|TIP|.*SEARCH|TOOL_.*|READ_LINK")
# A citation is an index into the search results, which are not imported.
_CITATION = re.compile(r"\[(?:citation|reference):\d+\]")


def is_export(conversation: JsonObject) -> bool:
    mapping = conversation.get("mapping")
    nodes = mapping.values() if isinstance(mapping, dict) else ()
    messages = (node.get("message") for node in nodes if isinstance(node, dict))
    first = next((message for message in messages if isinstance(message, dict)), None)
    return not require_object(first).keys().isdisjoint(("fragments", "inserted_at"))


def read_messages(conversation: JsonObject) -> list[ChatMessage]:
    nodes = select_active_nodes(conversation["mapping"], conversation.get("current_node"))
    return [
        message for node in nodes for message in _convert_node(require_object(node.get("message")))
    ]


def _convert_node(source: JsonObject) -> list[ChatMessage]:
    if source and "fragments" not in source:
        raise InvalidInput(
            "A message has no `fragments`, so its role is unknown. Export the conversation again."
        )
    user_texts: list[str] = []
    assistant_texts: list[str] = []
    files = list(require_list(source.get("files")))
    for fragment in map(require_object, require_list(source.get("fragments"))):
        kind = require_string(fragment.get("type")).upper()
        files += require_list(fragment.get("files"))
        if not _NOT_DIALOGUE.fullmatch(kind) and isinstance(text := fragment.get("content"), str):
            (user_texts if kind in ("REQUEST", "FILE") else assistant_texts).append(text)
    user_texts += [
        format_attachment(file.get("file_name"), file.get("content"))
        for file in map(require_object, files)
    ]
    time = make_time_field(pop_time(source))
    reply = _CITATION.sub("", "\n\n".join(filter(None, assistant_texts)))
    messages = [
        {"role": "user", "content": "\n\n".join(filter(None, user_texts)), **time},
        {"role": "assistant", "content": reply, **time, **make_model_metadata(source.get("model"))},
    ]
    return [message for message in messages if message["content"]]
