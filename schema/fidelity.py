"""The GraphQL types of a fidelity report, which compares a summary with its sources."""

import asyncio
from collections.abc import Awaitable
from typing import Any, NamedTuple

import strawberry

from ..core import limits, records
from ..domain.compaction.tracing import Trace, find_source_messages
from .common import ResultLimit, field
from .engine.operation import Info
from .messages import Message


class _Detail(NamedTuple):
    text: str
    speaker: str | None
    quote: str | None
    trace: Trace | None


class StoredFidelityReport(NamedTuple):
    compaction: records.Compaction
    stored: dict[str, Any]

    def list_details(self, name: str, first: int) -> list[_Detail]:
        # Reports stored by 0.1.0 have no omissions, speakers or quotes.
        return list(
            map(
                self._parse_detail,
                self.stored.get(name, [])[: limits.resolve_page_size("first", first)],
            )
        )

    def _parse_detail(self, stored: dict[str, Any]) -> _Detail:
        text, speaker, trace = stored["text"], stored.get("speaker"), None
        if stored["seq"] and not self.compaction.is_block_compaction:
            trace = Trace(self.compaction.conversation_key, stored["seq"], text, speaker)
        return _Detail(text, speaker, stored.get("quote"), trace)


@strawberry.type(
    description="A detail is one exact value, such as a number or a name, or the beginning of a "
    "message."
)
class FidelityDetail:
    text: str = field(
        "This is the detail as it was written. A number includes the noun that it counts."
    )
    speaker: str | None = field(
        "Identifies the detail's author, as a message's name or role, or a block's title."
    )
    quote: str | None = field(
        "Add these lines to the summary to restore the detail. They hold its date, speaker and "
        "sentence, and any later sentence that may have changed it. The quote is null for an "
        "unsupported detail."
    )

    @field(
        "Returns the message that contains the detail. For a detail in an earlier summary, it "
        "returns the source message, or that summary if no source message is found.",
        graphql_type=Message | None,
    )
    @staticmethod
    def message(root: _Detail, info: Info) -> Awaitable[records.Message | None] | None:
        return root.trace and info.context.load_batched(find_source_messages, root.trace)


@strawberry.type(
    description="A fidelity report compares a summary with its sources. It checks the user's "
    "messages and exact details: numbers, dates, names, paths, addresses and "
    "identifiers."
)
class Fidelity:
    @field("Counts the details in the sources, except those that the sources later retract.")
    @staticmethod
    def total(root: StoredFidelityReport) -> int:
        return root.stored["total"]

    @field("Counts the details in `total` that the summary contains.")
    @staticmethod
    def kept(root: StoredFidelityReport) -> int:
        return root.stored["kept"]

    @field(
        "Lists the details that are in the sources but not in the summary. The user's details "
        "come first, followed by repeated details. `$5,000` matches `5000` and `May 8th, 2023` "
        "matches `2023-05-08`, but `12 seats` does not match `12 cats`.",
        graphql_type=list[FidelityDetail],
    )
    @staticmethod
    def missing(root: StoredFidelityReport, first: ResultLimit = 50) -> list[_Detail]:
        return root.list_details("missing", first)

    @field(
        "Lists the summary's details that are not in the sources, their dates and speakers, or "
        "the background context. This includes dates and sums that a model calculated.",
        graphql_type=list[FidelityDetail],
    )
    @staticmethod
    def unsupported(root: StoredFidelityReport, first: ResultLimit = 50) -> list[_Detail]:
        return root.list_details("unsupported", first)

    @field(
        "Lists the user messages of which the summary quotes or closely paraphrases no sentence, "
        "oldest first. Quoting the assistant's repetition of a message does not count.",
        graphql_type=list[Message],
    )
    @staticmethod
    async def omitted(
        root: StoredFidelityReport, info: Info, first: ResultLimit = 50
    ) -> list[records.Message]:
        traces = (detail.trace for detail in root.list_details("omitted", first))
        messages = await asyncio.gather(
            *(info.context.load_batched(find_source_messages, trace) for trace in traces)
        )
        user_messages = {
            message.seq: message
            for message in messages
            if message and message.role == "user" and not message.summary_of
        }
        return list(user_messages.values())

    @field(
        "Lists the `omitted` messages with their quotes. It also lists lost user lines of an "
        "earlier summary for which no source message is found.",
        graphql_type=list[FidelityDetail],
    )
    @staticmethod
    def omissions(root: StoredFidelityReport, first: ResultLimit = 50) -> list[_Detail]:
        return root.list_details("omitted", first)

    @field("Counts all omissions, including those that `omissions` does not list.")
    @staticmethod
    def omission_count(root: StoredFidelityReport) -> int:
        return root.stored.get("omitted_count", 0)
