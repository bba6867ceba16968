"""Validating, authorizing and storing a conversation's settings."""

import json
from collections.abc import Mapping
from typing import Any

from ..adapters.models import Models
from ..core import limits
from ..core.errors import Forbidden, InvalidInput, describe_value
from ..core.formats import chat
from ..core.prompt.accounting import count_unfolded_tokens
from ..core.prompt.assembly import PromptOptions
from ..core.prompt.window import compute_window_length
from ..core.records import Actor, AutoCompaction, ChangeKind, Conversation, WindowSize
from ..core.values import get_timestamp, to_json
from ..persistence import conversations, events
from ..persistence.sql import Transaction
from . import access, prompts, titles

Settings = Mapping[str, Any]

# The default window depends on the other settings.
_DEFAULTS = Conversation._field_defaults | {"window_size": None}
_MAX_LENGTHS = {
    "title": limits.TITLE_CHARACTERS,
    "owner": limits.NAME_CHARACTERS,
    "external_id": limits.NAME_CHARACTERS,
    "model": limits.NAME_CHARACTERS,
    "system_prompt": limits.SETTING_CHARACTERS,
    "metadata": limits.SETTING_CHARACTERS,
}
_MIN_VALUES = {"token_budget": 1, "reserved_tokens": 0, "recall_tokens": 0}
# Below this budget, the ten messages that a compaction usually keeps can exceed the budget.
_SMALL_TOKEN_BUDGET = 32_000
# A back end uses these to restrict a user or to store its own data, so a user JWT cannot set them.
_API_KEY_SETTINGS = ("system_prompt", "model", "token_budget", "reserved_tokens", "metadata")


def _to_camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def build_columns(settings: Settings) -> dict[str, Any]:
    """Validate `settings` and return them as columns. None selects a setting's default."""
    columns = {name: value for name, value in settings.items() if name != "auto_compaction"}
    if columns.get("metadata") is not None:
        columns["metadata"] = to_json(columns["metadata"])
    for name, value in columns.items():
        if name in _MAX_LENGTHS:
            limits.check_length(_to_camel_case(name), value, _MAX_LENGTHS[name])
        if name in _MIN_VALUES:
            limits.check_at_least(_to_camel_case(name), value, _MIN_VALUES[name])
        if value is None or (name in ("title", "model") and not value.strip()):
            columns[name] = _DEFAULTS[name]
    if "title" in columns:
        columns["search_title"] = columns["title"].casefold()
        columns["title_seq"] = None if (settings["title"] or "").strip() else 0
    if "system_prompt" in columns:
        system = {"role": "system", "content": columns["system_prompt"]}
        columns["system_tokens"] = chat.count_message_tokens(system) if system["content"] else 0
    if "auto_compaction" in settings:
        columns |= _build_auto_compaction_columns(settings["auto_compaction"])
    return columns


def _build_auto_compaction_columns(auto_compaction: AutoCompaction | None) -> dict[str, Any]:
    if auto_compaction:
        if not 0 < auto_compaction.threshold <= 1:
            raise InvalidInput(
                f"`threshold` is {auto_compaction.threshold:g}; expected a fraction of the token "
                "budget that is above 0 and at most 1."
            )
        limits.check_at_least("keepRecent", auto_compaction.keep_recent, 0)
    return {
        "auto_threshold": auto_compaction and auto_compaction.threshold,
        "auto_size": auto_compaction and auto_compaction.size,
        "auto_keep_recent": auto_compaction and auto_compaction.keep_recent,
    }


def _resolve_token_budget(models: Models, conversation: Conversation) -> int:
    return conversation.token_budget or models.get_token_budget(conversation.model)


def _check_reserved_tokens(models: Models, conversation: Conversation) -> None:
    limits.compute_usable_budget(
        _resolve_token_budget(models, conversation), conversation.reserved_tokens
    )


def _apply_default_window(conversation: Conversation) -> Conversation:
    """Set an unset window size to FULL if auto-compaction is enabled, and otherwise to MEDIUM."""
    default = WindowSize.FULL if conversation.auto_compaction else WindowSize.MEDIUM
    return conversation._replace(window_size=conversation.window_size or default)


def apply_columns(conversation: Conversation, columns: Settings) -> Conversation:
    if not columns:
        return conversation
    explicit = set(conversation.explicit_settings.split())
    if "auto_threshold" in columns:
        explicit.add("auto_compaction")
    if "window_size" in columns:
        (explicit.add if columns["window_size"] else explicit.discard)("window_size")
    changes = {"explicit_settings": " ".join(sorted(explicit)), **columns}
    return _apply_default_window(conversation._replace(**changes))


def choose_managed_columns(conversation: Conversation, token_budget: int) -> dict[str, Any]:
    """Return the columns that enable auto-compaction, without overriding explicit settings."""
    explicit = conversation.explicit_settings.split()
    if "auto_compaction" in explicit:
        return {}
    keep_recent = 4 if token_budget < _SMALL_TOKEN_BUDGET else AutoCompaction().keep_recent
    auto_compaction = conversation.auto_compaction or AutoCompaction(keep_recent=keep_recent)
    window = {} if "window_size" in explicit else {"window_size": WindowSize.FULL}
    return {
        **_build_auto_compaction_columns(auto_compaction),
        **window,
        "explicit_settings": conversation.explicit_settings,
    }


def _to_api_value(models: Models, name: str, value: Any) -> Any:
    if name == "metadata":
        return json.loads(value or "null")
    return value or (models.default if name == "model" else None)


def _authorize_columns(
    models: Models, actor: Actor, old: Conversation, columns: Settings
) -> Settings:
    """Return the columns that `actor` may set.

    A caller with a user JWT may send a restricted column only with its current value.
    """
    if actor.subject is None:
        return columns
    for name in filter(columns.__contains__, _API_KEY_SETTINGS):
        if _to_api_value(models, name, columns[name]) != _to_api_value(
            models, name, getattr(old, name)
        ):
            access.require_api_key(actor, f"set or change `{_to_camel_case(name)}`")
    return {name: value for name, value in columns.items() if name not in _API_KEY_SETTINGS}


def resolve_owner(actor: Actor, requested_owner: str | None) -> str | None:
    if actor.subject is not None and requested_owner not in (None, actor.subject):
        raise Forbidden(
            f"`owner` is {describe_value(requested_owner)}, which differs from the subject of the "
            "user JWT. Omit `owner`."
        )
    return actor.subject or requested_owner


def build_conversation(models: Models, actor: Actor, columns: Settings) -> Conversation:
    """Return a validated conversation with `columns`, without storing it."""
    timestamp = get_timestamp()
    template = Conversation(0, actor.group, timestamp, timestamp)
    columns = _authorize_columns(models, actor, template, columns)
    owner = resolve_owner(actor, columns.get("owner"))
    conversation = apply_columns(template, {"window_size": None, **columns, "owner": owner})
    _check_reserved_tokens(models, conversation)
    return conversation


def update_settings(
    tx: Transaction, models: Models, actor: Actor, old: Conversation, columns: Settings
) -> Conversation:
    columns = _authorize_columns(models, actor, old, columns)
    if columns.get("title") == old.title and old.title_seq is not None:
        # A derived title that is resent unchanged stays linked to its source message.
        columns = {**columns, "title_seq": old.title_seq}
    new = apply_columns(old, columns)._replace(updated_at=get_timestamp())
    _check_reserved_tokens(models, new)
    if _rewrites_prompt(tx, models, old, new):
        new = new._replace(rewritten_seq=new.last_seq)
    names = sorted({*columns, "explicit_settings", "rewritten_seq", "updated_at"})
    conversations.update_conversation(tx, old, **{name: getattr(new, name) for name in names})
    if columns.get("title_seq") == 0:
        new = titles.store_derived_title(tx, new)
    events.publish_event(tx, new, ChangeKind.CONVERSATION_UPDATED)
    return new


def _rewrites_prompt(tx: Transaction, models: Models, old: Conversation, new: Conversation) -> bool:
    """Return whether changing the settings from `old` to `new` may change the prompt's prefix."""
    old_length, new_length = (
        compute_window_length(version.window_size, version.window_mode, version.active_count)
        for version in (old, new)
    )
    old_budget, new_budget = (
        _resolve_token_budget(models, version) - version.reserved_tokens for version in (old, new)
    )
    windows_differ = (old.window_size, old.window_mode) != (new.window_size, new.window_mode)
    if (
        old.system_prompt != new.system_prompt
        or (windows_differ and min(old_length, new_length) < old.active_count)
        or old.recall_scope != new.recall_scope
        or (old.recall_tokens and not new.recall_tokens and old_length < old.message_count)
    ):
        return True
    if new_budget <= old_budget:
        return False
    options = PromptOptions(old.window_size, max(old_budget, 1))
    return count_unfolded_tokens(prompts.build_prompt(tx, old, options)) > old_budget
