"""Calling the model for a chat request, and relaying its answer to the client."""

import asyncio
import secrets
from collections.abc import Awaitable
from contextlib import suppress

from ..adapters import llm
from ..core import ids
from ..core.chat_request import ChatRequest
from ..core.completion import Completion
from ..core.errors import ModelFailed, ThreadfoldError, Unavailable
from ..core.records import Message
from ..domain.chat.turns import plan_turn_call
from ..domain.replying import CallPlan
from . import auto_compaction
from .app_context import AppContext
from .relay import Relay
from .reply_job import INTERRUPTED_MESSAGE, ReplyWriter, convert_error, get_task_name

_SUMMARY_TIMEOUT_SECONDS = 60


def start_stored_reply(
    app: AppContext, group: str, request: ChatRequest, reply: Message, *, is_large_recall: bool
) -> Relay:
    relay = Relay(reply.id, ids.format_conversation_id(reply.conversation_key))
    writer = ReplyWriter(app, reply, relay, request)

    async def call_model() -> Completion:
        plan = await _plan_call_after_compaction(app, group, request, reply, is_large_recall)
        return await writer.call_model(plan)

    outcome = writer.store_reply(relay.run_while_connected(call_model()))
    app.background.start_task(get_task_name(reply), _relay_outcome, relay, outcome)
    return relay


async def _plan_call_after_compaction(
    app: AppContext, group: str, request: ChatRequest, reply: Message, is_large_recall: bool
) -> CallPlan:
    """Plan the call. If the prompt would omit unsummarized messages, wait for compaction first."""
    arguments = app.models, request.parameters, reply
    plan = await app.read(group, plan_turn_call, *arguments, in_subprocess=is_large_recall)
    with suppress(TimeoutError):
        async with asyncio.timeout(_SUMMARY_TIMEOUT_SECONDS):
            while plan.omits_messages and await auto_compaction.wait_for_summary(
                app, plan.conversation
            ):
                plan = await app.read(
                    group, plan_turn_call, *arguments, in_subprocess=is_large_recall
                )
    return plan


def start_stateless_reply(app: AppContext, group: str, plan: CallPlan) -> Relay:
    relay = Relay(secrets.token_hex(12), None)

    async def call_model() -> Completion | ThreadfoldError:
        try:
            call = llm.complete_chat(app.models, plan.call, lambda _: None, relay=relay.add_chunk)
            return await relay.run_while_connected(call)
        except Exception as error:
            return convert_error(error)
        finally:
            app.stateless_request_counts[group] -= 1

    app.stateless_request_counts[group] += 1
    app.background.start_task(f"Answering {relay.reply_id}", _relay_outcome, relay, call_model())
    return relay


async def _relay_outcome(relay: Relay, pending: Awaitable[Completion | ThreadfoldError]) -> None:
    """End `relay` with the outcome of `pending`, including an exception or a cancellation."""
    outcome = ModelFailed(INTERRUPTED_MESSAGE)
    try:
        outcome = await pending
    except Unavailable as error:
        outcome = error
        raise
    finally:
        relay.set_outcome(outcome)
