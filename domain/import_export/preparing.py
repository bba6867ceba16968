"""Validating imported conversations and counting their tokens, outside the write transaction."""

from collections.abc import Sequence
from typing import Any

from ...adapters.models import Models
from ...core import archive, limits
from ...core.drafts import Draft, parse_drafts
from ...core.errors import Failure, InvalidInput, ThreadfoldError
from ...core.records import Actor, AutoCompaction, WindowSize
from ...core.transcript import RawArchive, Transcript
from ...core.values import to_microseconds
from .. import access
from ..settings import build_columns, build_conversation
from . import restore
from .sources import compute_fingerprint, describe_source
from .storing import PreparedConversation, make_skip_failure

ImportItem = Transcript | RawArchive | Failure
_ValidatedItem = Transcript | archive.Archive | Failure

# Message bodies are hashed separately. The other fields would change the fingerprint of an export
# that an earlier release imported.
_NOT_FINGERPRINTED = {
    "titled": True,
    "explicit_settings": True,
    "messages": {"__all__": {"message", "model", "tools_digest"}},
    "compactions": {"__all__": {"manual_spans"}},
}


def prepare_batch(
    models: Models, actor: Actor, items: Sequence[ImportItem], read_at: int, imported_at: int
) -> list[PreparedConversation | Failure]:
    """Return a prepared conversation or a failure for each of `items`.

    Items without timestamps get consecutive times from `read_at`, which preserves the file's order.
    `imported_at` is when the import began, and is the same for every batch of one file.
    """
    return [
        _prepare_item(models, actor, item, default_time, imported_at)
        for default_time, item in enumerate(map(_validate_archive, items), read_at)
    ]


def _validate_archive(item: ImportItem) -> _ValidatedItem:
    if not isinstance(item, RawArchive):
        return item
    try:
        return archive.parse_archive(item.document)
    except ThreadfoldError as error:
        return make_skip_failure(item.title, error)


def _parse_messages(item: Transcript | archive.Archive) -> list[Draft]:
    if isinstance(item, Transcript):
        return parse_drafts(item.messages)
    formats = [entry.format.value for entry in item.messages]
    return parse_drafts([entry.message for entry in item.messages], formats, was_stored=True)


def _prepare_item(
    models: Models,
    actor: Actor,
    item: _ValidatedItem,
    default_time: int,
    imported_at: int,
) -> PreparedConversation | Failure:
    if isinstance(item, Failure):
        return item
    title = item.title if isinstance(item, Transcript) else item.settings.title
    source = None
    try:
        drafts = _parse_messages(item)
        access.check_roles(actor, (draft.role for draft in drafts))
        if isinstance(item, Transcript):
            drafts = _fill_timestamps(item, drafts)
            source = describe_source(actor, item, drafts, imported_at)
            columns, prepared_archive = _build_transcript_columns(actor, item, drafts), None
        elif len(drafts) != len(item.messages):
            raise InvalidInput(
                "An entry of `messages` has a tool result together with other content blocks. Move "
                "each tool result to a separate entry."
            )
        else:
            columns, prepared_archive = (
                _build_archive_columns(actor, item, drafts),
                restore.prepare_archive(actor, item),
            )
        columns = {"created_at": default_time, "updated_at": default_time} | columns
        return PreparedConversation(
            build_conversation(models, actor, columns), drafts, prepared_archive, source
        )
    except ThreadfoldError as error:
        return make_skip_failure(title, error)


def _fill_timestamps(transcript: Transcript, drafts: list[Draft]) -> list[Draft]:
    """Return `drafts` with each missing `created_at` copied from the previous message."""
    time = next((draft.created_at for draft in drafts if draft.created_at is not None), None)
    if transcript.created_at:
        time = to_microseconds(transcript.created_at)
    result = []
    for draft in drafts:
        result.append(draft._replace(created_at=time) if draft.created_at is None else draft)
        time = result[-1].created_at
    return result


def _build_transcript_columns(
    actor: Actor, transcript: Transcript, drafts: Sequence[Draft]
) -> dict[str, Any]:
    columns = build_columns({"title": transcript.title[: limits.TITLE_CHARACTERS]})
    times = [draft.created_at for draft in drafts if draft.created_at is not None]
    if transcript.created_at:
        times.append(to_microseconds(transcript.created_at))
    if times:
        columns |= {"created_at": min(times), "updated_at": max(times)}
    return columns | {"fingerprint": compute_fingerprint(actor, transcript.origin, drafts)}


def _build_archive_columns(
    actor: Actor, exported: archive.Archive, drafts: Sequence[Draft]
) -> dict[str, Any]:
    settings = exported.settings.model_dump()
    if not exported.titled:
        settings["title"] = None
    # Without `explicit_settings`, a setting with its default value is inferred not to be explicit.
    if auto_compaction := settings.pop("auto_compaction"):
        settings["auto_compaction"] = AutoCompaction(**auto_compaction)
    if settings["window_size"] == (WindowSize.FULL if auto_compaction else WindowSize.MEDIUM):
        del settings["window_size"]
    if exported.explicit_settings is not None:
        settings["explicit_settings"] = " ".join(sorted(set(exported.explicit_settings)))
    header = exported.model_dump_json(exclude=_NOT_FINGERPRINTED)
    return build_columns(settings | {"owner": actor.subject or settings["owner"]}) | {
        "created_at": to_microseconds(exported.created_at),
        "updated_at": to_microseconds(exported.updated_at),
        "fingerprint": compute_fingerprint(actor, header, drafts),
    }
