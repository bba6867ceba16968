"""Map-reduce summarisation with a model.

Short input takes one call. Long input is split into chunks, whose facts are listed concurrently,
each within its token allocation. A short overview precedes the lists, so no fact is rewritten
twice. Adjacent chunks are merged only if their allocations are too small for separate lists.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from hashlib import sha256
from itertools import compress, groupby
from math import log

from ...completion import Completion, WindowExceeded
from ...errors import ModelFailed
from ...formats.chat import ChatMessage, count_message_tokens
from ...reasoning import strip_inline_reasoning
from ...usage import Usage
from ...values import to_json
from ..request import SummaryRequest
from .allocation import plan_summary, prepend_overview
from .progress import ProgressTracker
from .prompts import SummaryTask, build_messages, format_background, is_refusal, strip_tags
from .splitting import InputChunk, LabeledText, pack_chunks, trim_text

# Output dominates latency, so input is split at this size even if it fits the context window.
_MAX_CHUNK_TOKENS = 5000
_MIN_CHUNK_TOKENS = 150
_MIN_LIST_TOKENS = 150
_LINE_TOKENS = 30
_MAX_OVERVIEW_TOKENS = 500
_MAX_BACKGROUND_TOKENS = 1500
# For the delimiter tags, whose suffixes tokenize differently in each request.
_DELIMITER_TOKENS = 100
_MAX_ATTEMPTS = 3
# New messages shift every allocation slightly, so the cache key rounds it to a power of this.
_SIZE_STEP = 1.3


@dataclass(frozen=True, slots=True)
class SummaryChunk:
    text: str
    usage: Usage


@dataclass(frozen=True, slots=True)
class SummaryModel:
    """The summariser's interface to a model."""

    name: str
    # Takes the messages, the reply's token limit, and a callback for the text so far.
    complete: Callable[[list[ChatMessage], int, Callable[[str], None]], Awaitable[Completion]]
    token_budget: int
    max_reply_tokens: int
    # Held during each call, and shared with other summaries.
    semaphore: AbstractAsyncContextManager[object]
    concurrency: int
    is_reasoning_model: bool = False


async def write_summary(
    writer: SummaryModel,
    request: SummaryRequest,
    *,
    finished: Mapping[str, SummaryChunk],
    save: Callable[[str, SummaryChunk], Awaitable[None]],
    report: Callable[[float, str], None],
) -> SummaryChunk:
    """Return the summary, calling the model only for chunks that are not in `finished`.

    The returned usage includes the reused chunks.
    """
    job = _MapReduceJob(writer, request, finished, save, ProgressTracker(report))
    if not (text := await job.build_summary()):
        raise ModelFailed(
            f"No part of the summary from {writer.name} fits in the limit of "
            f"{request.max_tokens:,} tokens. Raise `maxTokens`."
        )
    report(1.0, text)
    return SummaryChunk(
        text, sum((summary_chunk.usage for summary_chunk in job.used_chunks.values()), Usage())
    )


def _has_small_allocation(chunk: InputChunk) -> bool:
    return chunk.allocation < _MIN_LIST_TOKENS


class _MapReduceJob:
    def __init__(
        self,
        writer: SummaryModel,
        request: SummaryRequest,
        finished: Mapping[str, SummaryChunk],
        save: Callable[[str, SummaryChunk], Awaitable[None]],
        progress: ProgressTracker,
    ) -> None:
        self.writer, self.request, self.progress = writer, request, progress
        self.finished, self.save = finished, save
        self.used_chunks: dict[str, SummaryChunk] = {}
        self.token_budget = writer.token_budget
        self.background = ""
        # The maximum source tokens and reply tokens of one call.
        self.max_input_tokens = self.max_output_tokens = 0
        self.min_rejected_tokens = writer.token_budget

    async def build_summary(self) -> str:
        while True:
            await asyncio.to_thread(self._compute_limits)
            try:
                text = await self._compose_text()
                return await asyncio.to_thread(trim_text, text, self.request.max_tokens)
            except WindowExceeded:
                # The context window is smaller than configured. Unchanged chunks are reused.
                self.token_budget = self.token_budget * 2 // 3
                while self.token_budget >= self.min_rejected_tokens:
                    self.token_budget = self.token_budget * 2 // 3

    def _compute_limits(self) -> None:
        self.background = format_background(
            self.request.background, min(_MAX_BACKGROUND_TOKENS, self.token_budget // 6)
        )
        framing_tokens = sum(
            map(
                count_message_tokens,
                self._build_messages(SummaryTask.WHOLE, "", self.request.max_tokens),
            )
        )
        self.max_input_tokens = self.token_budget - framing_tokens - _DELIMITER_TOKENS
        self.max_output_tokens = min(self.writer.max_reply_tokens, self.token_budget // 2)
        if self.max_input_tokens < _MIN_CHUNK_TOKENS:
            raise ModelFailed(
                f"The context window of {self.writer.name} leaves "
                f"{max(self.max_input_tokens, 0)} tokens for the text to summarise; "
                f"at least {_MIN_CHUNK_TOKENS} are required. "
                "Shorten the instructions, or use a model with a larger window."
            )

    def _build_messages(
        self, task: SummaryTask, material: str, max_tokens: int
    ) -> list[ChatMessage]:
        return build_messages(
            task,
            material,
            max_tokens,
            background=self.background,
            instructions=self.request.instructions,
        )

    async def _compose_text(self) -> str:
        max_tokens = self.request.max_tokens
        overview_tokens = min(_MAX_OVERVIEW_TOKENS, max_tokens // 5)
        # The margin is for the overview's label and the blank lines between the lists.
        lists_tokens = (max_tokens - overview_tokens) * 49 // 50 - 5
        chunk_tokens = min(self.max_input_tokens, _MAX_CHUNK_TOKENS)
        rewrite_tokens = min(chunk_tokens, max(self.max_output_tokens * 3 // 4, _MIN_CHUNK_TOKENS))
        plan = await asyncio.to_thread(
            plan_summary, self.request, lists_tokens, chunk_tokens, rewrite_tokens
        )
        if len(plan.all_chunks) == 1 or lists_tokens < 2 * _MIN_LIST_TOKENS:
            return await self._reduce_chunks(SummaryTask.WHOLE, plan.all_chunks, max_tokens)
        chunks = await self._merge_small_chunks(plan.new_chunks)
        lists = await self._list_facts(
            chunks, [max(int(chunk.allocation), _LINE_TOKENS) for chunk in chunks]
        )
        facts = "\n\n".join(filter(None, [plan.carried_facts, *lists]))
        self.progress.suffix = facts
        overview_input = await self._repack_texts(
            [LabeledText("", text) for text in (plan.old_overview, facts) if text]
        )
        return prepend_overview(
            await self._reduce_chunks(SummaryTask.OVERVIEW, overview_input, overview_tokens), facts
        )

    async def _reduce_chunks(
        self, task: SummaryTask, chunks: Sequence[InputChunk], max_tokens: int
    ) -> str:
        """Return one text for all `chunks`, which are condensed until they fit in one call."""
        [merged] = await self._merge_small_chunks(
            [chunk._replace(allocation=0) for chunk in chunks]
        )
        self.progress.start_round([max_tokens], is_last=True)
        return await self._summarize_chunk(0, task, merged, max_tokens)

    async def _merge_small_chunks(self, chunks: Sequence[InputChunk]) -> Sequence[InputChunk]:
        """Condense and merge adjacent `chunks` with allocations too small for separate lists."""
        # At most a third of a call's input, so that each round reduces the number of chunks.
        list_tokens = min(_MIN_LIST_TOKENS, self.max_input_tokens // 3)
        while True:
            runs = [list(run) for _, run in groupby(chunks, _has_small_allocation)]
            merge_flags = [len(run) > 1 and _has_small_allocation(run[0]) for run in runs]
            if not (
                small_chunks := [chunk for run in compress(runs, merge_flags) for chunk in run]
            ):
                return chunks
            lists = iter(await self._list_facts(small_chunks, [list_tokens] * len(small_chunks)))
            chunks = []
            for run, should_merge in zip(runs, merge_flags, strict=True):
                if should_merge:
                    run = await self._repack_texts(
                        [LabeledText("", next(lists), e.allocation) for e in run]
                    )
                chunks += run

    async def _repack_texts(self, texts: Sequence[LabeledText]) -> list[InputChunk]:
        return await asyncio.to_thread(pack_chunks, texts, self.max_input_tokens)

    async def _list_facts(
        self, chunks: Sequence[InputChunk], token_limits: Sequence[int]
    ) -> list[str]:
        self.progress.start_round(token_limits, is_last=False)
        lists = [""] * len(chunks)
        pending_indexes = iter(range(len(chunks)))
        failures: list[Exception] = []

        # The worker count is bounded so that a long input does not starve other summaries. After a
        # failure, workers start no new call, but finish and save the calls in flight.
        async def run_worker() -> None:
            while not failures and (index := next(pending_indexes, None)) is not None:
                try:
                    lists[index] = await self._summarize_chunk(
                        index, SummaryTask.CHUNK, chunks[index], token_limits[index]
                    )
                except Exception as failure:
                    failures.append(failure)

        async with asyncio.TaskGroup() as workers:
            for _ in range(min(self.writer.concurrency, len(chunks))):
                workers.create_task(run_worker())
        if failures:
            raise failures[0]
        return lists

    async def _summarize_chunk(
        self, index: int, task: SummaryTask, chunk: InputChunk, max_tokens: int
    ) -> str:
        size_bucket = round(log(max(max_tokens, 1), _SIZE_STEP))
        key_fields = [self.writer.name, size_bucket, self._build_messages(task, chunk.text, 0)]
        cache_key = sha256(to_json(key_fields).encode()).hexdigest()
        if not (result := self.used_chunks.get(cache_key) or self.finished.get(cache_key)):
            try:
                result = await self._call_model(index, task, chunk, max_tokens)
            except WindowExceeded:
                rejected_tokens = self.token_budget - self.max_input_tokens + chunk.tokens
                self.min_rejected_tokens = min(self.min_rejected_tokens, rejected_tokens)
                raise
            await self.save(cache_key, result)
            if duplicate := self.used_chunks.get(
                cache_key
            ):  # An identical chunk was in flight, and billed too.
                result = SummaryChunk(result.text, result.usage + duplicate.usage)
        self.used_chunks[cache_key] = result
        text = await asyncio.to_thread(trim_text, result.text, max_tokens)
        self.progress.finish_chunk(index, text)
        return text

    async def _call_model(
        self, index: int, task: SummaryTask, chunk: InputChunk, max_tokens: int
    ) -> SummaryChunk:
        writer, usage, max_reply_tokens = self.writer, Usage(), self.max_output_tokens
        max_tokens = min(max_tokens, max_reply_tokens * 3 // 4)
        # The limit only stops runaway output. A reply that is merely long is trimmed.
        reply_limit = (
            max_reply_tokens
            if writer.is_reasoning_model
            else min(max_reply_tokens, max_tokens * 3 // 2 + 256)
        )

        def report_draft_progress(draft: str) -> None:
            self.progress.update_draft(index, strip_inline_reasoning(draft))

        for _ in range(_MAX_ATTEMPTS):
            messages = self._build_messages(task, chunk.text, max_tokens)
            async with writer.semaphore:
                reply = await writer.complete(messages, reply_limit, report_draft_progress)
            usage += reply.usage
            answer = strip_inline_reasoning(reply.text)
            if is_refusal(answer, chunk.text):
                raise ModelFailed(
                    f"{writer.name} refused to write the summary. "
                    'Set `model` to another model or to "embedded".'
                )
            if not reply.is_truncated and (text := strip_tags(answer)):
                return SummaryChunk(text, usage)
            max_tokens, reply_limit = max_tokens * 2 // 3, max_reply_tokens
        raise ModelFailed(
            f"The summary from {writer.name} reached the output token limit or had no text in "
            f"{_MAX_ATTEMPTS} attempts. Lower `size` or `maxTokens`, or use another model."
        )
