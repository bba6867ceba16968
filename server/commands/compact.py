"""`threadfold compact`, which runs the server's compaction in a temporary database."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ...adapters import transcripts
from ...core.errors import ErrorCode, Failure, InvalidInput, ModelFailed, NothingToCompact
from ...core.records import Actor, Compaction, Conversation
from ...core.summaries.sizing import MIN_SOURCE_MESSAGES
from ...core.transcript import Transcript
from ...core.values import sanitize_json, to_datetime
from ...domain.compaction import planning
from ...domain.import_export.extending import Extension
from ...resolvers import compactions, conversations, imports, subscriptions
from ...resolvers.caller import Caller
from ...workers import compaction_job
from ...workers.app_context import CompactionJob
from ..bootstrap import open_app_context
from ..settings import load_settings
from .terminal import format_count, open_input, print_status, show_progress_bar, write_output

# No prompt is built, so only the requested size limits the summary.
_UNBOUNDED_SETTINGS = {"token_budget": 2**31 - 1, "auto_compaction": None}


async def compact_transcript(
    file: Path, size: str, max_tokens: int | None, instructions: str | None, encoding: str | None
) -> None:
    def run_job_in_process(job: CompactionJob) -> None:
        app.background.start_task(
            f"Compacting {job.conversation_key}", compaction_job.run_job, app, job
        )

    request = planning.CompactionRequest(size, max_tokens, sanitize_json(instructions))
    with TemporaryDirectory() as directory, open_input(file) as (data, name):
        settings = load_settings().model_copy(
            update={"database_url": f"sqlite:///{directory}/compact.db"}
        )
        async with open_app_context(settings, run_job_in_process) as app:
            caller = Caller(app, Actor("default"))
            items = map(
                _mark_if_undated, transcripts.read_transcripts(data, name, encoding=encoding)
            )
            outcomes = imports.import_items(caller, items, should_index=False)
            match [
                outcome
                async for outcome in outcomes
                if not isinstance(outcome, Extension) and not _is_duplicate(outcome)
            ]:
                case [Conversation() as conversation]:
                    _print_summary(await _summarize_conversation(caller, conversation, request))
                case [Failure() as failure]:
                    raise InvalidInput(failure.message)
                case results:
                    await _summarize_conversations(caller, results, request)


def _mark_if_undated[Item](item: Item) -> Item:
    """Give an undated transcript the timestamp zero, which summaries omit.

    Its messages would otherwise be dated with the time of the import.
    """
    if not isinstance(item, Transcript) or item.created_at:
        return item
    if any(isinstance(message, dict) and message.get("created_at") for message in item.messages):
        return item
    return replace(item, created_at=to_datetime(0))


def _is_duplicate(outcome: Conversation | Failure) -> bool:
    return isinstance(outcome, Failure) and outcome.code == ErrorCode.CONFLICT


async def _summarize_conversations(
    caller: Caller, outcomes: list[Conversation | Failure], request: planning.CompactionRequest
) -> None:
    summary_count = 0
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            print_status(f"Skipped {outcome.message}")
            continue
        try:
            _print_summary(
                await _summarize_conversation(caller, outcome, request),
                f"# {outcome.title}\n\n",
                "\n",
            )
            summary_count += 1
        except NothingToCompact as error:
            print_status(f"Skipped {error}")
    if not summary_count:
        raise NothingToCompact(
            "The file contains no conversation that can be compacted. Compaction requires at least "
            f"{MIN_SOURCE_MESSAGES} source messages."
        )


async def _summarize_conversation(
    caller: Caller, conversation: Conversation, request: planning.CompactionRequest
) -> Compaction:
    await conversations.update_conversation(caller, conversation.id, _UNBOUNDED_SETTINGS)
    try:
        compaction = await compactions.start_compaction(caller, conversation.id, request)
    except NothingToCompact:
        raise NothingToCompact(
            f'"{conversation.title[:100]}": The conversation is too short. Compaction requires '
            f"{MIN_SOURCE_MESSAGES} messages that are not system messages, pinned or already "
            "compacted."
        ) from None
    with show_progress_bar("Compacting") as report_progress:
        async for progress in subscriptions.stream_compaction_progress(caller, compaction.id):
            compaction = progress.compaction
            report_progress(progress.fraction)
    if compaction.error:
        raise ModelFailed(compaction.error.message)
    return compaction


def _print_summary(compaction: Compaction, heading: str = "", separator: str = "") -> None:
    write_output(f"{heading}{compaction.summary}\n{separator}")
    attempt = compaction.attempt
    tokens_after = attempt.tokens_after or 0
    print_status(
        f"{format_count(attempt.source_count, 'message')}: "
        f"{attempt.tokens_before:,} tokens to {tokens_after:,}, "
        f"{1 - tokens_after / attempt.tokens_before:.0%} saved "
        f"({attempt.model}, {attempt.processing_ms:,} ms)."
    )
