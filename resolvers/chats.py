"""Answering chat requests, in which a client sends its full message history every time."""

import asyncio

from ..core import limits
from ..core.chat_request import ChatRequest
from ..core.records import Conversation, Message
from ..domain import syncing
from ..domain.chat import turns as chat_turns
from ..domain.chat.matching import Match, match_conversation
from ..persistence import conversations
from ..persistence.sql import Transaction
from ..workers import chat_job, reply_job, turns
from ..workers.relay import Relay
from ..workers.shielding import run_shielded
from .caller import Caller

# A client that stops a reply can send its next request before the disconnection is stored.
_REPLY_END_DELAYS_SECONDS = (0.02, 0.05, 0.15)


async def check_history_length(caller: Caller, message_count: int) -> None:
    """Reject a history that is certain to exceed the limit, before validating its messages."""
    if message_count > limits.APPENDED_MESSAGES:
        stored_count = await caller.read(conversations.count_longest_history, caller.actor.group)
        syncing.check_new_message_count(message_count - stored_count)


async def answer_chat_request(caller: Caller, request: ChatRequest) -> Relay:
    template = chat_turns.build_template(caller.models, caller.actor, request)
    match = await caller.read(match_conversation, request, template)
    for delay_seconds in _REPLY_END_DELAYS_SECONDS:
        if match.conversation.reply_seq and not request.is_task:
            await asyncio.sleep(delay_seconds)
            match = await caller.read(match_conversation, request, template)
    await turns.prepare_prompt(caller.app, match.conversation, match.conversation.recall_tokens)
    relay = None
    if not match.is_stateless:
        # Shielded, so that a client that disconnects cannot leave a reply without a task.
        relay = await run_shielded(_start_stored_turn(caller, request, template, match))
    return relay or await _start_stateless_request(caller, request, template, match)


async def _start_stored_turn(
    caller: Caller, request: ChatRequest, template: Conversation, match: Match
) -> Relay | None:
    """Store `request` as a turn, start its reply, and return the reply's relay.

    Return None if a concurrent request has made `request` stateless.
    """
    app, actor = caller.app, caller.actor

    def store_request(tx: Transaction) -> Message | None:
        locked = chat_turns.lock_match(tx, request, template, match)
        if locked.is_stateless:
            return None
        reply_job.check_reply_limit(tx, app, actor.group)
        return chat_turns.begin_turn(tx, app.models, actor, request, locked, app.replica)

    reply = await caller.write(store_request)
    is_large_recall = turns.is_large_recall(match.conversation.recall_tokens)
    return reply and chat_job.start_stored_reply(
        app, actor.group, request, reply, is_large_recall=is_large_recall
    )


async def _start_stateless_request(
    caller: Caller, request: ChatRequest, template: Conversation, match: Match
) -> Relay:
    app, actor = caller.app, caller.actor
    await caller.read(reply_job.check_reply_limit, app, actor.group)
    plan = await caller.read(
        chat_turns.plan_stateless_call,
        app.models,
        actor,
        request,
        template,
        in_subprocess=turns.is_large_recall(match.conversation.recall_tokens),
    )
    return chat_job.start_stateless_reply(app, actor.group, plan)
