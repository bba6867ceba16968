"""The job that writes the summary of one compaction attempt.

A job may run twice, so each of its transactions checks that the attempt is still running.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from sqlalchemy import URL

from ..adapters import llm
from ..adapters.models import Models
from ..core.errors import ErrorCode, Failure, NothingToCompact, ThreadfoldError, Unavailable
from ..core.records import EMBEDDED, Compaction, CompactionStage, CompactionStatus, Conversation
from ..core.summaries.carryover import Carryover, plan_carryover
from ..core.summaries.extractive import embedded
from ..core.summaries.model.writer import SummaryChunk
from ..core.summaries.request import SummaryRequest
from ..core.tokens import count_tokens
from ..core.values import to_json
from ..domain import lifecycle, staleness
from ..domain.compaction import actions, preview
from ..domain.compaction.preview import CheckedSummary, PromptEffect
from ..domain.optimistic import Precomputed
from ..persistence import compactions, conversations
from ..persistence.opening import read_in_current_thread
from ..persistence.sql import Transaction
from . import auto_compaction, turns
from .app_context import AppContext, CompactionJob
from .processes import ProgressCallback
from .progress import Abandoned, ProgressWriter, retry_on_outage

logger = logging.getLogger(__name__)

# The progress fractions at which the SUMMARIZING and CHECKING stages start.
_SUMMARIZING_START, _CHECKING_START = 0.05, 0.9
_PROGRESS_INTERVAL_SECONDS = 0.1
INTERNAL_FAILURE = Failure(
    ErrorCode.INTERNAL, "The compaction failed with an internal error. See the server's log."
)


class _Progress(NamedTuple):
    stage: CompactionStage
    fraction: float
    draft: str = ""


async def run_job(app: AppContext, job: CompactionJob) -> None:
    """Generate the summary, store it, and apply it if the compaction has `auto_confirm`."""
    database = app.database
    writer = ProgressWriter(
        _Progress(CompactionStage.READING, 0),
        lambda progress: database.write(_store_progress, job, progress),
        lambda: database.read(
            compactions.is_running, job.conversation_key, job.number, job.attempt_number
        ),
        _PROGRESS_INTERVAL_SECONDS,
    )
    try:
        if not await database.write(_store_progress, job, writer.state):
            return
        summary = await writer.run_with_progress(_generate_summary(app, job, writer.report_state))
        is_large = await retry_on_outage(lambda: turns.has_large_recall(app, job.conversation_key))
        effect = await retry_on_outage(
            lambda: app.read(
                job.group, _precompute_effect, app.models, job, summary, in_subprocess=is_large
            )
        )
        still_due = await retry_on_outage(
            lambda: database.write(_store_summary, app.models, job, summary, effect)
        )
    except Abandoned:
        return
    except Unavailable:
        raise
    except ThreadfoldError as error:
        failure = error.failure
        await retry_on_outage(lambda: database.write(store_failure, job, failure))
    except Exception:
        logger.exception("A compaction failed")
        await database.write(store_failure, job, INTERNAL_FAILURE)
    else:
        if still_due:
            auto_compaction.schedule_threshold_check(app, still_due)


async def _generate_summary(
    app: AppContext, job: CompactionJob, report: ProgressCallback
) -> CheckedSummary:
    if (running := await app.database.read(_find_running, job)) is None:
        raise Abandoned
    attempt = running[1].attempt
    run_in_subprocess = partial(app.long_task_pool.run, job.group)
    if attempt.model == EMBEDDED and not preview.is_small(attempt):
        return await run_in_subprocess(_extract_in_subprocess, app.database.url, job, report=report)
    compaction, request, finished_chunks = await app.read(job.group, _read_inputs, job)
    if attempt.model == EMBEDDED:
        return await asyncio.to_thread(_extract_summary, compaction, request, report)

    async def save_chunk(digest: str, chunk: SummaryChunk) -> None:
        await retry_on_outage(lambda: app.database.write(_store_chunk, job, digest, chunk))

    offload = asyncio.to_thread if preview.is_small(attempt) else run_in_subprocess
    has_manual_text = any(source.manual_spans for source in request.sources)
    carryover = await (offload if has_manual_text else asyncio.to_thread)(plan_carryover, request)
    report(_build_progress(0))
    generated = await llm.summarize_with_model(
        *(app.models, app.models.require_model(attempt.model), carryover.request),
        finished=finished_chunks,
        save=save_chunk,
        report=lambda fraction, draft: report(_build_progress(fraction, draft)),
    )
    report(_Progress(CompactionStage.CHECKING, _CHECKING_START, generated.text))
    summary = await offload(_complete_model_summary, compaction, request, carryover, generated.text)
    return summary._replace(usage=to_json(asdict(generated.usage)))


def _build_progress(fraction: float, draft: str = "") -> _Progress:
    """Convert the summariser's `fraction` to the progress of the whole job."""
    overall = _SUMMARIZING_START + fraction * (_CHECKING_START - _SUMMARIZING_START)
    return _Progress(CompactionStage.SUMMARIZING, overall, draft)


def _read_inputs(
    tx: Transaction, job: CompactionJob
) -> tuple[Compaction, SummaryRequest, dict[str, SummaryChunk]]:
    """Return the compaction, its summary request, and the summary chunks that are finished."""
    if (running := _find_running(tx, job)) is None:
        raise Abandoned
    conversation, compaction = running
    request = preview.build_summary_request(tx, conversation, compaction)
    if not request.sources:
        raise staleness.build_stale_error()
    return compaction, request, compactions.load_summary_chunks(tx, conversation.key, job.number)


def _extract_in_subprocess(
    url: URL, job: CompactionJob, report: ProgressCallback
) -> CheckedSummary:
    compaction, request, _ = read_in_current_thread(url, _read_inputs, job)
    return _extract_summary(compaction, request, report)


def _extract_summary(
    compaction: Compaction, request: SummaryRequest, report: ProgressCallback
) -> CheckedSummary:
    carryover = plan_carryover(request)
    summary = embedded.summarize_sources(
        carryover.request, lambda fraction: report(_build_progress(fraction))
    )
    if summary.is_empty and compaction.state.auto_confirm:
        raise NothingToCompact(f"{embedded.EMPTY_SUMMARY_WARNING} The summary was not applied.")
    report(_Progress(CompactionStage.CHECKING, _CHECKING_START, summary.text))
    return _assemble_summary(compaction, request, carryover, summary.text, summary.warnings)


def _complete_model_summary(
    compaction: Compaction, request: SummaryRequest, carryover: Carryover, model_text: str
) -> CheckedSummary:
    """Append extracted quotes to `model_text` within the unused tokens, and check the result."""
    text = embedded.append_quotes(carryover.request, model_text)
    return _assemble_summary(compaction, request, carryover, text)


def _assemble_summary(
    compaction: Compaction,
    request: SummaryRequest,
    carryover: Carryover,
    generated_text: str,
    warnings: Sequence[str] = (),
) -> CheckedSummary:
    """Combine the manual edits of earlier summaries with `generated_text`, and check the result."""
    text = carryover.build_summary(generated_text)
    if carryover.manual_text and (excess_tokens := count_tokens(text) - request.max_tokens) > 0:
        warning = (
            f"The summary exceeds its size by {excess_tokens:,} tokens, because manual edits are "
            "always kept. Edit it to shorten them."
        )
        warnings = [*warnings, warning]
    summary = preview.check_summary(compaction, request, text, carryover.manual_spans)
    return summary._replace(warnings=to_json(warnings))


def _precompute_effect(
    tx: Transaction, models: Models, job: CompactionJob, summary: CheckedSummary
) -> Precomputed[PromptEffect] | None:
    """Measure the effect of `summary` before the write, if the write will apply it."""
    if (running := _find_running(tx, job)) is None or not running[1].state.auto_confirm:
        return None
    conversation, compaction = running
    _check_applicable(compaction)
    return preview.measure_effect(tx, models, conversation, summary.apply_to(compaction))


def _store_summary(
    tx: Transaction,
    models: Models,
    job: CompactionJob,
    summary: CheckedSummary,
    effect: Precomputed[PromptEffect] | None,
) -> Conversation | None:
    """Finish the attempt. Return the conversation if another auto-compaction may be due."""
    if (running := _find_running(tx, job)) is None:
        return None
    conversation, compaction = running
    _check_applicable(compaction)
    compaction = actions.finish_attempt(tx, compaction, summary)
    if not compaction.state.auto_confirm:
        lifecycle.publish_change(tx, conversation, compaction)
        return None
    effect = preview.measure_effect(tx, models, conversation, compaction, effect)
    actions.confirm_preview(tx, models, conversation, compaction, effect)
    # Messages that were appended while the job ran can keep the conversation over its threshold.
    if effect.value.reaches_threshold:
        return conversations.get_conversation(tx, conversation.key)
    return None


def _store_progress(tx: Transaction, job: CompactionJob, progress: _Progress) -> bool:
    """Store `progress`, and return whether the attempt is still running."""
    if (running := _find_running(tx, job)) is None:
        return False
    _, compaction = running
    _check_applicable(compaction)
    fraction = max(progress.fraction, compaction.attempt.fraction)
    compactions.update_current_attempt(
        tx, compaction, stage=progress.stage, fraction=fraction, text=progress.draft
    )
    tx.changed_ids.add(compaction.id)
    return True


def _store_chunk(tx: Transaction, job: CompactionJob, digest: str, chunk: SummaryChunk) -> None:
    if _find_running(tx, job):
        compactions.insert_summary_chunk(tx, job.conversation_key, job.number, digest, chunk)


def store_failure(tx: Transaction, job: CompactionJob, failure: Failure) -> None:
    if running := _find_running(tx, job):
        lifecycle.abort_attempt(tx, *running, failure)


def _find_running(tx: Transaction, job: CompactionJob) -> tuple[Conversation, Compaction] | None:
    """Return the conversation and the compaction, unless the attempt of `job` has ended."""
    conversation = conversations.get_conversation(tx, job.conversation_key)
    compaction = conversation and compactions.get_compaction(tx, job.conversation_key, job.number)
    if conversation and compaction and compaction.status == CompactionStatus.RUNNING:
        return (
            (conversation, compaction) if compaction.attempt.number == job.attempt_number else None
        )
    return None


def _check_applicable(compaction: Compaction) -> None:
    """Raise an error if the attempt is stale and `auto_confirm` is set.

    Without `auto_confirm`, a stale preview is still useful.
    """
    if compaction.state.auto_confirm and compaction.attempt.stale:
        raise staleness.build_stale_error()
