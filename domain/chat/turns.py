"""Storing a chat request as a turn, or planning its model call without storing anything."""

from typing import Any

from ...adapters.models import Models
from ...core.chat_request import ChatRequest, ModelParameters
from ...core.drafts import build_draft
from ...core.errors import Conflict, ContextOverflow
from ...core.fingerprints import HistoryFingerprints
from ...core.formats.chat import ChatMessage
from ...core.records import Actor, Conversation, Message, RequestFingerprint
from ...persistence import blocks, conversations, messages, request_fingerprints
from ...persistence.sql import Transaction
from .. import access, replying, settings, syncing
from .matching import Match, match_conversation

_INHERITED_SETTINGS = ("system_prompt", "system_tokens", "model", "token_budget", "reserved_tokens")


def build_template(models: Models, actor: Actor, request: ChatRequest) -> Conversation:
    """Return the conversation to create if `request` matches none."""
    owner = None if actor.subject else request.owner
    columns = settings.build_columns({"owner": owner, "external_id": request.chat_id})
    return settings.build_conversation(models, actor, columns)


def lock_match(
    tx: Transaction, request: ChatRequest, template: Conversation, match: Match
) -> Match:
    """Lock or create the conversation of `match`, and match again if its snapshot is outdated."""
    while not match.is_stateless:
        if match.conversation.key:
            current = conversations.get_conversation(tx, match.conversation.key)
            snapshot = match.conversation
        else:
            # If a concurrent request has created the chat id's conversation, this returns that one.
            current = conversations.insert_conversation(tx, template)
            snapshot = template._replace(key=current.key)
        if current and current.snapshot_version == snapshot.snapshot_version:
            return match._replace(sync=match.sync._replace(conversation=current))
        match = match_conversation(tx, request, template)
    return match


def begin_turn(
    tx: Transaction, models: Models, actor: Actor, request: ChatRequest, match: Match, writer: str
) -> Message:
    """Sync the locked conversation of `match` to the request, and add an empty streaming reply."""
    columns = _compute_settings(models, actor, match.conversation, request)
    conversation, _ = syncing.apply_sync(tx, models, actor, match.conversation, match.sync)
    if conversation != conversation._replace(**columns):
        # A user JWT may not set these columns, but the server must reserve tokens for its tools.
        conversation = settings.update_settings(
            tx, models, Actor(actor.group), conversation, columns
        )
    reply = replying.begin_reply(tx, conversation, writer)
    history = request.parameters.client_messages
    fingerprints = HistoryFingerprints(conversation.group_name, conversation.owner, history)
    digest = "" if request.chat_id else fingerprints.hash_prefix(len(history))
    has_system_prompt = request.history.system_prompt is not None
    last_request = RequestFingerprint(
        conversation.key, digest, len(history), reply.seq, has_system_prompt, *request.traits
    )
    request_fingerprints.set_last_request(tx, last_request)
    return reply


def _compute_settings(
    models: Models, actor: Actor, conversation: Conversation, request: ChatRequest
) -> dict[str, Any]:
    """Return the columns to store, so that compaction and `context` use the request's budget."""
    budget = conversation.token_budget or models.get_token_budget(request.model)
    reserved_tokens = request.parameters.token_count
    if not conversation.token_budget:
        prompt_budget = models.get_token_budget(request.model, request.parameters.max_tokens)
        reserved_tokens += max(0, budget - prompt_budget)
    if actor.subject is not None:
        # A user JWT cannot lower the limits that an API key has set.
        reserved_tokens = max(reserved_tokens, conversation.reserved_tokens)
        if request.model != (conversation.model or models.default):
            access.require_api_key(actor, "choose another model")
    if reserved_tokens >= budget:
        raise ContextOverflow(
            f"`tools`, `response_format` and `max_tokens` reserve {reserved_tokens:,} tokens, and "
            f"the budget is {budget:,}. Send fewer tools, or use a model with a larger context "
            "window."
        )
    managed_columns = settings.choose_managed_columns(conversation, budget)
    return {"model": request.model, "reserved_tokens": reserved_tokens, **managed_columns}


def plan_turn_call(
    tx: Transaction, models: Models, parameters: ModelParameters, reply: Message
) -> replying.CallPlan:
    # Nothing can be appended while `reply` streams, so the active branch is still the history.
    if (conversation := replying.find_streaming_conversation(tx, reply)) is None:
        raise Conflict(
            f"Another request changed the conversation before reply {reply.id} started. Retry the "
            "request."
        )
    return replying.plan_call(tx, models, conversation, parameters=parameters)


def record_answer(
    tx: Transaction, conversation: Conversation, request: ChatRequest, answer: ChatMessage
) -> None:
    """Store the fingerprints that match a later request without a chat id to `conversation`."""
    if not request.chat_id:
        history = request.parameters.client_messages
        fingerprints = HistoryFingerprints(conversation.group_name, conversation.owner, history)
        digests = fingerprints.hash_new_answer(answer)
        request_fingerprints.add_answer_fingerprints(tx, conversation.key, digests)


def plan_stateless_call(
    tx: Transaction, models: Models, actor: Actor, request: ChatRequest, template: Conversation
) -> replying.CallPlan:
    """Plan the call, with a conversation's summary, pins and blocks if the history extends it."""
    match = match_conversation(tx, request, template)
    sync, conversation, inherited_blocks = match.sync, match.conversation, None
    drafts, diverged = sync.new_drafts, sync.alignment.diverged
    replaced = _find_omitted_answer(tx, sync) if diverged else None
    if (diverged and not replaced) or sync.rewrites or any(each.role == "tool" for each in drafts):
        inherited_settings = {}
        if not match.is_side_request:
            # A turn that overlaps another keeps the settings and blocks, but no stored message.
            current = conversation._replace(**sync.changed_settings)
            inherited_settings = {name: getattr(current, name) for name in _INHERITED_SETTINGS}
            inherited_blocks = blocks.list_enabled(tx, conversation.key)
        conversation = template._replace(**inherited_settings)
        drafts, replaced = list(map(build_draft, request.history.messages)), None
        sync = syncing.plan_sync(tx, conversation, request.history._replace(messages=[]))
    access.check_roles(actor, (draft.role for draft in drafts))
    if sync.changed_settings:
        access.require_api_key(actor, "write a system prompt")
    columns = {**sync.changed_settings, **_compute_settings(models, actor, conversation, request)}
    conversation = conversation._replace(**columns)
    return replying.plan_call(
        tx, models, conversation, drafts, replaced, request.parameters, inherited_blocks
    )


def _find_omitted_answer(tx: Transaction, sync: syncing.SyncPlan) -> Message | None:
    """Return the last active message if it is an answer and the history omits only that message."""
    match messages.list_latest_active(tx, sync.conversation.key, 2):
        case [last, before] if last.role == "assistant" and before.seq == sync.alignment.last_seq:
            return last
    return None
