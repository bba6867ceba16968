"""Tracing an excerpt to its source message, through any number of earlier summaries."""

from collections.abc import Mapping
from typing import NamedTuple

from ...core.formats import chat
from ...core.records import Conversation, Message
from ...core.text.punctuation import ELLIPSIS
from ...persistence import conversations, messages
from ...persistence.sql import Transaction

# Per conversation. Searching this many characters takes less than a second.
_MAX_SEARCHED_CHARACTERS = 10**9


class Trace(NamedTuple):
    conversation_key: int
    # The source message that contains `text`. It may be an earlier summary.
    seq: int
    text: str
    speaker: str | None


def find_source_messages(tx: Transaction, traces: list[Trace]) -> Mapping[Trace, Message]:
    results: dict[Trace, Message] = {}
    conversation_keys = list({trace.conversation_key for trace in traces})
    for conversation_key, conversation in conversations.get_by_keys(tx, conversation_keys).items():
        own_traces = [trace for trace in traces if trace.conversation_key == conversation_key]
        sources = messages.list_by_seqs(
            tx, conversation_key, list({trace.seq for trace in own_traces})
        )
        sources_by_seq = {message.seq: message for message in sources}
        results |= {
            trace: sources_by_seq[trace.seq] for trace in own_traces if trace.seq in sources_by_seq
        }
        summarized = [
            trace for trace in own_traces if trace in results and results[trace].summary_of
        ]
        results |= _search_folded_messages(tx, conversation, summarized) if summarized else {}
    return results


def _search_folded_messages(
    tx: Transaction, conversation: Conversation, traces: list[Trace]
) -> dict[Trace, Message]:
    results: dict[Trace, Message] = {}
    unresolved, searched_characters = (
        {trace: trace.text.strip(f"{ELLIPSIS} ") for trace in traces},
        0,
    )
    for message in messages.scan_messages(tx, conversation):
        if message.folded_by and not message.summary_of:
            body = message.chat_message
            text, speaker = chat.extract_full_text(body), chat.get_speaker(body)
            # The constant accounts for the overhead of each comparison.
            searched_characters += (len(text) + 100) * len(unresolved)
            for trace in [trace for trace, excerpt in unresolved.items() if excerpt in text]:
                if message.seq < trace.seq and trace.speaker in (None, speaker):
                    results[trace] = message
                    del unresolved[trace]
        if not unresolved or searched_characters > _MAX_SEARCHED_CHARACTERS:
            break
    return results
