"""Calling the model for a reply, and storing the reply while it streams."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from ..adapters import llm
from ..core.chat_request import ChatRequest
from ..core.completion import Completion, PartialCompletion
from ..core.errors import (
    Conflict,
    InternalError,
    ModelFailed,
    ThreadfoldError,
    TooManyReplies,
    Unavailable,
)
from ..core.formats.chat import ChatMessage
from ..core.records import Conversation, Message, Reply
from ..core.usage import Usage
from ..core.values import get_timestamp
from ..domain import replying
from ..domain.chat.turns import record_answer
from ..persistence import conversations, messages
from ..persistence.sql import Transaction
from . import turns
from .app_context import AppContext
from .progress import Abandoned, ProgressWriter, retry_on_outage
from .relay import Relay

logger = logging.getLogger(__name__)

INTERRUPTED_MESSAGE = "The server stopped during the reply. Regenerate the reply."
_STORE_INTERVAL_SECONDS = 0.03
# A relayed reply's client receives the text directly, so only subscribers read the database.
_RELAYED_STORE_INTERVAL_SECONDS = 0.25
# A reply's task starts shortly after its row is committed.
_TASK_START_TIMEOUT_MICROSECONDS = 10_000_000


def check_reply_limit(tx: Transaction, app: AppContext, group: str) -> None:
    limit = app.replies_per_group
    if conversations.count_replies(tx, group) + app.stateless_request_counts[group] >= limit:
        raise TooManyReplies(
            f"The group has {limit} replies in progress, which is the limit "
            "(THREADFOLD_REPLIES_PER_GROUP). Wait for one to finish."
        )


def start_reply(app: AppContext, reply: Message, plan: replying.CallPlan) -> None:
    writer = ReplyWriter(app, reply)
    app.background.start_task(get_task_name(reply), writer.store_reply, writer.call_model(plan))


def get_task_name(reply: Message) -> str:
    return f"Writing {reply.id}"


def convert_error(error: Exception) -> ThreadfoldError:
    """Return the error to report for a failed reply, and log `error` if it is unexpected."""
    if isinstance(error, ThreadfoldError):
        return error
    if isinstance(error, Abandoned):
        return Conflict("The reply ended early, because its conversation was rewound or deleted.")
    logger.error("A reply failed", exc_info=error)
    return InternalError("The reply failed unexpectedly. See the server's log.")


def _explain_empty_completion(completion: Completion) -> ModelFailed:
    if not completion.is_truncated:
        return ModelFailed("The model returned an empty reply. Retry, or use another model.")
    return ModelFailed(
        f"The model used all {completion.usage.output_tokens:,} output tokens before it wrote any "
        "text. Try again, or raise THREADFOLD_MODEL_REPLY_TOKENS."
    )


class ReplyWriter:
    """Stores one reply, from the first chunk of its model call to its final status."""

    _plan: replying.CallPlan | None = None

    def __init__(
        self,
        app: AppContext,
        reply: Message,
        relay: Relay | None = None,
        chat_request: ChatRequest | None = None,
    ) -> None:
        self._app, self._reply, self._relay, self._chat_request = app, reply, relay, chat_request
        self._progress = ProgressWriter(
            PartialCompletion(),
            lambda partial: app.database.write(
                replying.store_partial_text, reply, partial.message, self._estimate_usage()
            ),
            lambda: app.database.read(replying.is_streaming, reply),
            _RELAYED_STORE_INTERVAL_SECONDS if relay else _STORE_INTERVAL_SECONDS,
            stop_on_rejected_write=True,
        )

    async def call_model(self, plan: replying.CallPlan) -> Completion:
        self._plan, relay = plan, self._relay and self._relay.add_chunk
        return await llm.complete_chat(
            self._app.models, plan.call, self._progress.report_state, relay=relay
        )

    async def store_reply(
        self, call: Coroutine[Any, Any, Completion]
    ) -> Completion | ThreadfoldError:
        """Await `call` while storing its progress, then store and return its outcome."""
        reply, database = self._reply, self._app.database
        try:
            completion = await self._progress.run_with_progress(call)
        except Abandoned as abandonment:
            partial, usage = self._progress.state, self._estimate_usage()
            await self._store_outcome(
                partial.message, replying.build_stopped_outcome(reply, partial.text, usage)
            )
            stored = await database.read(messages.get_message, reply.conversation_key, reply.seq)
            if stored is None or stored.branch:
                return convert_error(abandonment)
            return Completion(partial.message, partial.text, "stop", usage)
        except asyncio.CancelledError:
            failure = self._build_failure(ModelFailed(INTERRUPTED_MESSAGE))
            await database.write(replying.finish_reply, reply, *failure)
            raise
        except Exception as raised:
            await self._store_outcome(*self._build_failure(error := convert_error(raised)))
            return error
        outcome = Reply(
            usage=completion.usage,
            error=_explain_empty_completion(completion).failure if completion.is_empty else None,
            finish_reason=completion.finish_reason,
            model=completion.model,
            tools_digest=completion.tools_digest,
        )
        await self._store_outcome(completion.message, outcome)
        return completion

    def _estimate_usage(self) -> Usage:
        if not (plan := self._plan):
            return Usage()
        output_tokens = self._progress.state.tokens
        return self._app.models.estimate_usage(plan.call.model, plan.prompt_tokens, output_tokens)

    def _build_failure(self, error: ThreadfoldError) -> tuple[ChatMessage, Reply]:
        partial = self._progress.state
        usage = self._estimate_usage() if partial.tokens else None
        return partial.message, Reply(usage=usage, error=error.failure)

    async def _store_outcome(self, body: ChatMessage, outcome: Reply) -> None:
        def finish_reply(tx: Transaction) -> Conversation | None:
            conversation = replying.finish_reply(tx, self._reply, body, outcome)
            if conversation and self._chat_request and not outcome.error:
                record_answer(tx, conversation, self._chat_request, body)
            return conversation

        try:
            conversation = await retry_on_outage(
                lambda: self._app.database.write(finish_reply), self._report_write_error
            )
        finally:
            self._app.reply_write_errors.pop(self._reply.id, None)
        if conversation:
            turns.schedule_background_work(self._app, conversation)

    def _report_write_error(self, error: Unavailable) -> None:
        """End the clients' streams immediately, while the write is still being retried."""
        self._app.reply_write_errors[self._reply.id] = str(error)
        self._app.database.signals.notify_watchers([self._reply.id])
        if self._relay:
            self._relay.set_outcome(error)


async def fail_orphaned_replies(
    app: AppContext, list_alive: Callable[[Transaction], set[str]]
) -> None:
    """Mark each streaming reply whose replica or task has ended as FAILED.

    Such a reply cannot be resumed.
    """

    def read_streaming_replies(tx: Transaction) -> tuple[list[Message], set[str]]:
        addresses = conversations.list_streaming_replies(tx)
        replies = [reply for address in addresses if (reply := messages.get_message(tx, *address))]
        return replies, list_alive(tx) if replies else set()

    replies, alive_replicas = await app.database.read(read_streaming_replies)
    for reply in replies:
        if reply.reply.writer == app.replica:
            is_overdue = reply.created_at + _TASK_START_TIMEOUT_MICROSECONDS < get_timestamp()
            is_orphaned = is_overdue and get_task_name(reply) not in app.background
        else:
            is_orphaned = reply.reply.writer not in alive_replicas
        if is_orphaned:
            outcome = Reply(usage=reply.usage, error=ModelFailed(INTERRUPTED_MESSAGE).failure)
            await app.database.write(replying.finish_reply, reply, reply.chat_message, outcome)
