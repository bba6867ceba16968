"""Requesting, regenerating and stopping a model's reply."""

from collections.abc import Callable

from ..core import limits
from ..core.drafts import parse_drafts
from ..core.records import Conversation, Message
from ..domain import access, history, idempotency, replying
from ..persistence.sql import Transaction
from ..workers import reply_job, turns
from ..workers.shielding import run_shielded
from .caller import Caller, offload_if_large


async def send_message(
    caller: Caller, conversation_id: str, content: str | None, idempotency_key: str | None
) -> Message:
    limits.check_not_blank("content", content)
    items = [] if content is None else [{"role": "user", "content": content}]
    drafts = await offload_if_large(parse_drafts, items)
    digest = await offload_if_large(idempotency.compute_request_digest, {"send": content})

    arguments = caller.models, caller.actor, conversation_id, drafts, idempotency_key, digest

    def begin_reply(tx: Transaction) -> tuple[Message, replying.CallPlan | None]:
        conversation, plan = replying.plan_new_reply(tx, *arguments, precomputed)
        if isinstance(plan, Message):
            return plan, None
        reply_job.check_reply_limit(tx, caller.app, caller.actor.group)
        conversation, _ = history.append_drafts(tx, conversation, drafts)
        reply = replying.begin_reply(tx, conversation, caller.app.replica)
        idempotency.record_result(tx, idempotency_key, digest, [reply])
        return reply, plan.value

    conversation = await caller.read(access.require_conversation, caller.actor, conversation_id)
    await _prepare_prompt(caller, conversation)
    is_large = turns.is_large_recall(conversation.recall_tokens)
    _, result = await caller.read(replying.plan_new_reply, *arguments, in_subprocess=is_large)
    if isinstance(result, Message):
        return result
    precomputed = result
    return await run_shielded(_start_reply(caller, begin_reply))


async def regenerate_reply(caller: Caller, id: str) -> Message:
    arguments = caller.models, caller.actor, id

    def begin_reply(tx: Transaction) -> tuple[Message, replying.CallPlan | None]:
        conversation, replaced, plan = replying.plan_regeneration(tx, *arguments, precomputed)
        reply_job.check_reply_limit(tx, caller.app, caller.actor.group)
        return replying.begin_reply(tx, conversation, caller.app.replica, replaced), plan.value

    conversation, _ = await caller.read(access.require_message, caller.actor, id)
    await _prepare_prompt(caller, conversation)
    is_large = turns.is_large_recall(conversation.recall_tokens)
    *_, precomputed = await caller.read(
        replying.plan_regeneration, *arguments, in_subprocess=is_large
    )
    return await run_shielded(_start_reply(caller, begin_reply))


async def _prepare_prompt(caller: Caller, conversation: Conversation) -> None:
    caller.models.require_model(conversation.model)
    await turns.prepare_prompt(caller.app, conversation, conversation.recall_tokens)


async def _start_reply(
    caller: Caller, begin_reply: Callable[[Transaction], tuple[Message, replying.CallPlan | None]]
) -> Message:
    """Store the reply and start its task.

    Callers shield this function from cancellation, so that every stored reply has a task.
    """
    reply, plan = await caller.write(begin_reply)
    if plan:
        reply_job.start_reply(caller.app, reply, plan)
    return reply


async def stop_reply(caller: Caller, id: str) -> Message:
    conversation, reply = await caller.write(
        lambda tx: replying.stop_reply(tx, *access.require_message(tx, caller.actor, id))
    )
    turns.schedule_background_work(caller.app, conversation)
    return reply
