"""Content versions, which let an edit detect a concurrent change (optimistic concurrency)."""

from hashlib import blake2b

from .errors import Conflict, describe_value
from .records import Block, Compaction, Message

type Editable = Message | Block | Compaction


def _get_editable_content(record: Editable) -> tuple[str, str]:
    """Return the name of the record's type, and the text that an edit could overwrite."""
    match record:
        case Message():
            return "message", record.body
        case Block():
            return "block", f"{record.title}\0{'' if record.is_live else record.content}"
        case Compaction():
            return "summary", f"{record.attempt.number}\0{record.summary}"


def compute_version(record: Editable) -> str:
    return blake2b(_get_editable_content(record)[1].encode(), digest_size=8).hexdigest()


def check_version(record: Editable, expected_version: str | None) -> None:
    if expected_version is not None and expected_version != compute_version(record):
        name = _get_editable_content(record)[0]
        raise Conflict(
            f"`ifVersion` is {describe_value(expected_version)}, but the {name} has changed since "
            "that version. Read its current `version`, then retry."
        )
