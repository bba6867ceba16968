"""The stored life cycle of a model's reply: planned, streaming, and finished or stopped."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..adapters.models import Models
from ..core.chat_request import ModelParameters
from ..core.client_history import ClientHistory, is_accepted_prefill
from ..core.completion import CompletionRequest, PartialCompletion, hash_tools
from ..core.drafts import Draft, parse_drafts
from ..core.errors import Conflict, ErrorCode, Failure, InvalidInput
from ..core.formats import chat
from ..core.parameters import get_thinking_budget, replace_thinking_budget
from ..core.prompt.serialization import build_litellm_messages
from ..core.records import Actor, Block, Conversation, Message, MessageStatus, Reply
from ..core.usage import Usage
from ..persistence import conversations, messages
from ..persistence.sql import Transaction
from . import access, history, idempotency, linking, prompts
from .optimistic import Precomputed, reuse_or_compute

_STOPPED = Failure(ErrorCode.CONFLICT, "The reply was stopped before it ended.")


class CallPlan(NamedTuple):
    call: CompletionRequest
    prompt_tokens: int
    # Whether the budget forced out messages that no summary covers yet.
    omits_messages: bool
    conversation: Conversation


def find_replaced_reply(tx: Transaction, message: Message) -> Message | None:
    """Return the reply that regenerating `message` replaces, or None if there is no such reply."""
    last = messages.find_last_dialogue_message(tx, message.conversation_key)
    if message.role != "assistant" or message.branch or (last and last.seq > message.seq):
        raise Conflict(
            f"Message {message.id} is not the latest reply, so it cannot be regenerated. Pass the "
            "id of the last assistant message on the active branch."
        )
    is_failed = message.status == MessageStatus.FAILED
    if last is None or (is_failed and _get_first_seq(last) != message.reply.replaces):
        return None
    members = messages.expand_to_exchange(tx, last)
    if any(member.encoded_call_ids for member in members):
        raise Conflict(f"The reply {last.id} calls tools. Delete it, and call `sendMessage`.")
    if any(member.folded_by for member in members):
        raise Conflict(f"The reply {last.id} is folded into a summary. Undo its compaction first.")
    return last


def _get_first_seq(answer: Message) -> int:
    """Return the seq at which `answer` starts, including its reasoning and hosted tool calls."""
    return answer.exchange or answer.seq


def plan_new_reply(
    tx: Transaction,
    models: Models,
    actor: Actor,
    conversation_id: str,
    drafts: Sequence[Draft],
    idempotency_key: str | None,
    digest: str,
    precomputed: Precomputed[CallPlan] | None = None,
) -> tuple[Conversation, Message | Precomputed[CallPlan]]:
    """Return the conversation with the plan, or with the reply of an earlier equal request."""
    conversation = access.require_conversation(tx, actor, conversation_id)
    if (
        earlier := idempotency.find_previous_result(tx, conversation, idempotency_key, digest)
    ) is not None:
        if not earlier:
            raise Conflict(
                "The reply that was created with `idempotencyKey` has been deleted. Use a new "
                "idempotency key."
            )
        return conversation, earlier[0]
    history.check_no_streaming_reply(conversation)
    return conversation, reuse_or_compute(
        precomputed, conversation, lambda: plan_call(tx, models, conversation, drafts)
    )


def plan_regeneration(
    tx: Transaction,
    models: Models,
    actor: Actor,
    message_id: str,
    precomputed: Precomputed[CallPlan] | None = None,
) -> tuple[Conversation, Message | None, Precomputed[CallPlan]]:
    """Return the conversation, the reply that will be replaced, and the plan."""
    conversation, message = access.require_message(tx, actor, message_id)
    history.check_no_streaming_reply(conversation)
    replaced = find_replaced_reply(tx, message)
    plan = reuse_or_compute(
        precomputed, conversation, lambda: plan_call(tx, models, conversation, replaced=replaced)
    )
    return conversation, replaced, plan


def plan_call(
    tx: Transaction,
    models: Models,
    conversation: Conversation,
    drafts: Sequence[Draft] = (),
    replaced: Message | None = None,
    parameters: ModelParameters = ModelParameters(),
    blocks: Sequence[Block] | None = None,
) -> CallPlan:
    """Plan the call that answers `conversation` with `drafts` added and `replaced` removed."""
    model, client_messages = models.require_model(conversation.model), parameters.client_messages
    added = linking.build_linked_rows(
        tx, conversation, drafts, linking.compute_next_seqs(conversation, len(drafts))
    )
    overrides = prompts.PromptOverrides(
        blocks=blocks,
        removed=messages.expand_to_exchange(tx, replaced) if replaced else (),
        added=added,
        client_history=ClientHistory(model, client_messages) if client_messages else None,
    )
    options, values = prompts.resolve_options(models, conversation), parameters.values
    last = client_messages[-1] if client_messages else None
    is_prefill = last is not None and is_accepted_prefill(last, options.family, values)
    options = options._replace(for_reply=not is_prefill, tools_digest=hash_tools(values))
    prompt = prompts.build_prompt(tx, conversation, options, overrides)
    if not prompt.messages:
        raise InvalidInput(
            f"Conversation {conversation.id} has no message to reply to. Append a message first."
        )
    prompt_messages = build_litellm_messages(prompt)
    if last and is_prefill and last.get("prefix"):
        # Mistral accepts `prefix` only on the last message, so normalization has removed it.
        prompt_messages[-1]["prefix"] = last["prefix"]
    max_tokens = models.get_reply_tokens(model, parameters.max_tokens)
    if max_tokens <= get_thinking_budget(values) < (parameters.max_tokens or 0):
        # `max_tokens` was lowered to the model's limit, and the thinking budget must be less.
        values = replace_thinking_budget(values, max_tokens * 3 // 4)
    call = CompletionRequest(model, prompt_messages, max_tokens, values)
    return CallPlan(
        call, prompt.tokens + parameters.token_count, prompt.drops_window_messages, conversation
    )


def begin_reply(
    tx: Transaction, conversation: Conversation, writer: str, replaced: Message | None = None
) -> Message:
    """Add an empty STREAMING message, which the replica `writer` will fill."""
    seqs = linking.compute_next_seqs(conversation, 1)
    [reply] = linking.build_linked_rows(
        tx, conversation, parse_drafts([PartialCompletion().message]), seqs
    )
    details = Reply(writer, replaces=_get_first_seq(replaced) if replaced else None)
    reply = reply._replace(status=MessageStatus.STREAMING, encoded_reply=details.encode())
    history.add_messages(tx, conversation, [reply], reply_seq=reply.seq)
    return reply


def find_streaming_conversation(tx: Transaction, reply: Message) -> Conversation | None:
    """Return the conversation of `reply`, unless the reply has been stopped or deleted."""
    conversation = conversations.get_conversation(tx, reply.conversation_key)
    return conversation if conversation and conversation.reply_seq == reply.seq else None


def is_streaming(tx: Transaction, reply: Message) -> bool:
    return find_streaming_conversation(tx, reply) is not None


def store_partial_text(
    tx: Transaction, reply: Message, body: chat.ChatMessage, usage: Usage
) -> bool:
    """Store `body` if `reply` is still streaming, and return whether `body` was stored."""
    if streaming := is_streaming(tx, reply):
        history.store_partial_reply(tx, reply, body, replace(reply.reply, usage=usage))
    return streaming


def finish_reply(
    tx: Transaction, reply: Message, body: chat.ChatMessage, outcome: Reply
) -> Conversation | None:
    conversation = find_streaming_conversation(tx, reply)
    return conversation and _store_outcome(tx, conversation, reply, body, outcome)[0]


def stop_reply(
    tx: Transaction, conversation: Conversation, reply: Message
) -> tuple[Conversation, Message]:
    if reply.status != MessageStatus.STREAMING:
        if reply.encoded_reply is None:
            raise Conflict(
                f"Message {reply.id} is not a reply that the server generated, so it cannot be "
                "stopped. Pass the id of a reply with the status STREAMING."
            )
        return conversation, reply
    outcome = build_stopped_outcome(reply, reply.content, reply.usage)
    return _store_outcome(tx, conversation, reply, reply.chat_message, outcome)


def build_stopped_outcome(reply: Message, text: str, usage: Usage | None) -> Reply:
    # A partial regeneration stays readable, but does not replace the complete earlier reply.
    is_usable = text.strip() and not reply.reply.replaces
    return Reply(usage=usage, error=None if is_usable else _STOPPED, finish_reason="stopped")


def _store_outcome(
    tx: Transaction,
    conversation: Conversation,
    reply: Message,
    body: chat.ChatMessage,
    outcome: Reply,
) -> tuple[Conversation, Message]:
    last = messages.find_last_dialogue_message(tx, conversation.key)
    for failed in messages.list_failed_after(tx, conversation.key, last.seq if last else 0):
        conversation = history.delete_messages(tx, conversation, [failed])
    replaces = reply.reply.replaces
    if not outcome.error and last and _get_first_seq(last) == replaces:
        conversation = history.detach_messages(tx, conversation, _get_first_seq(last) - 1, last.seq)
    return history.end_reply(tx, conversation, reply, body, replace(outcome, replaces=replaces))
