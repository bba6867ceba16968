"""The storage forms of JSON and timestamps: text and integers, identical on every database."""

import json
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any

from .errors import InvalidInput, LimitExceeded

JSON_DEPTH = 64

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# The standard library's encoder, because it keeps integers of any size exact.
_ENCODERS = {
    sort_keys: json.JSONEncoder(
        ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=sort_keys
    ).encode
    for sort_keys in (False, True)
}


def sanitize_json(value: Any, depth: int = JSON_DEPTH) -> Any:
    """Replace NUL and unpaired surrogates in `value`, which databases reject, with U+FFFD."""
    if isinstance(value, str):
        if value.isascii() and "\0" not in value:
            return value
        return _UNSTORABLE.sub("\ufffd", value)
    if depth == 0:
        raise LimitExceeded(
            f"A JSON value is nested more than {JSON_DEPTH} levels deep. Reduce its nesting."
        )
    if isinstance(value, dict):
        return {sanitize_json(key): sanitize_json(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [sanitize_json(item, depth - 1) for item in value]
    return value


def is_small(value: Any, max_size: int = 20_000) -> bool:
    """Return whether the JSON `value` is small enough to process on the event loop."""
    stack = [value]
    while stack and max_size > 0:
        item = stack.pop()
        # A union would be built on every check, which takes three times as long as a tuple.
        if isinstance(item, (str, bytes)):
            max_size -= len(item)
        elif isinstance(item, (dict, list)):
            max_size -= 50 * len(item)
            if max_size > 0:
                stack.extend(item.values() if isinstance(item, dict) else item)
    return max_size > 0


def to_json(value: Any, *, sort_keys: bool = False) -> str:
    try:
        return _ENCODERS[sort_keys](value)
    except TypeError, ValueError:
        raise InvalidInput(
            "A value is not valid JSON: it contains NaN, Infinity or a non-JSON type. Use only "
            "JSON types and finite numbers."
        ) from None


def get_byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def get_timestamp() -> int:
    """Return the current time in microseconds since 1970, the unit of all stored times."""
    return time.time_ns() // 1000


def to_microseconds(value: datetime) -> int:
    """Convert `value` to microseconds since 1970. A naive datetime is interpreted as UTC."""
    aware = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
