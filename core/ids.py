"""Public ids. Each contains its conversation key, so one access check covers all child records."""

import re
import secrets
from enum import StrEnum
from typing import NamedTuple

_KEY_BITS = 39
_ID_PATTERN = re.compile(r"([a-z]+)_([0-9a-f]{10})(?:_([0-9a-f]{1,10})(?:_[0-9a-f]{1,10})?)?")


class Kind(StrEnum):
    CONVERSATION = "conv"
    MESSAGE = "msg"
    BRANCH = "br"
    BLOCK = "blk"
    COMPACTION = "cmp"


class ParsedId(NamedTuple):
    kind: str
    key: int
    number: int


def generate_key() -> int:
    """Return a random conversation key, so that ids do not reveal the number of conversations."""
    return secrets.randbits(_KEY_BITS)


def format_conversation_id(conversation_key: int) -> str:
    return f"conv_{conversation_key:010x}"


def format_child_id(kind: Kind, conversation_key: int, number: int) -> str:
    return f"{kind}_{conversation_key:010x}_{number:x}"


def parse_id(id: str) -> ParsedId:
    """Parse `id`. A malformed id yields a key that matches no conversation."""
    match = _ID_PATTERN.fullmatch(id)
    if match is None:
        return ParsedId("", -1, 0)
    return ParsedId(match[1], int(match[2], 16), int(match[3] or "0", 16))
