"""Checking a manually edited summary against its sources, off the event loop."""

import asyncio

from sqlalchemy import URL

from ..core.records import Compaction, Conversation
from ..core.summaries.request import Span, SummaryRequest
from ..domain.compaction import preview
from ..persistence.opening import read_in_current_thread
from ..persistence.sql import Transaction
from .app_context import AppContext


async def check_edit(
    app: AppContext, conversation: Conversation, compaction: Compaction, text: str
) -> preview.CheckedSummary:
    """Check `text`, an edit of the summary, in a thread if it is small or else in a subprocess."""
    group, edit = conversation.group_name, (conversation, compaction, text)
    if preview.is_small(compaction.attempt):
        request, spans = await app.read(group, _read_inputs, *edit)
        return await asyncio.to_thread(preview.check_summary, compaction, request, text, spans)
    return await app.long_task_pool.run(group, _check_in_subprocess, app.database.url, *edit)


def _read_inputs(
    tx: Transaction, conversation: Conversation, compaction: Compaction, text: str
) -> tuple[SummaryRequest, list[Span]]:
    request = preview.build_summary_request(tx, conversation, compaction)
    return request, preview.find_manual_spans(tx, compaction, text)


def _check_in_subprocess(
    url: URL, conversation: Conversation, compaction: Compaction, text: str
) -> preview.CheckedSummary:
    request, spans = read_in_current_thread(url, _read_inputs, conversation, compaction, text)
    return preview.check_summary(compaction, request, text, spans)
