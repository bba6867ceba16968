"""Parsing the timestamps in a file. An ambiguous date is rejected."""

import re
from datetime import UTC, datetime
from typing import Any

from ...core.errors import InvalidInput
from .fields import JsonObject

_TIME_FIELDS = ("created_at", "create_time", "timestamp", "inserted_at")
_EPOCH_TEXT = re.compile(r"\d{9,}(\.\d+)?")
# In seconds this is the year 5138, so a larger number is in a smaller unit.
_MAX_EPOCH_SECONDS = 1e11
_MAX_TIMESTAMP_LENGTH = 100
_YEAR_FIRST = re.compile(r"\d{4}")
# JavaScript's "GMT+0100 (CET)", whose sign dateutil would reverse as POSIX does.
_OFFSET_NAMES = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$")
_PROBE_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))


def pop_time(record: JsonObject) -> datetime | None:
    """Remove and return the timestamp of a message or conversation. The default zone is UTC."""
    for field in _TIME_FIELDS:
        value = record.pop(field, None)
        if value is None or value == "":
            continue
        try:
            return _parse_timestamp(value)
        except ValueError, ArithmeticError, OSError:
            raise _make_date_error(value, "is not a time") from None
    return None


def make_time_field(timestamp: datetime | None) -> JsonObject:
    return {"created_at": timestamp.isoformat().replace("+00:00", "Z")} if timestamp else {}


def _parse_timestamp(value: Any) -> datetime:
    if type(value) in (float, int):
        while abs(value) >= _MAX_EPOCH_SECONDS and abs(value) < _MAX_EPOCH_SECONDS * 1e9:
            value /= 1000
        return datetime.fromtimestamp(value, UTC)
    if not isinstance(value, str) or len(value) > _MAX_TIMESTAMP_LENGTH:
        raise ValueError
    if _EPOCH_TEXT.fullmatch(text := value.strip()):
        return _parse_timestamp(float(text))
    try:
        timestamp = datetime.fromisoformat(text.upper())
    except ValueError:
        timestamp = _parse_date_text(text)
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _parse_date_text(text: str) -> datetime:
    from dateutil.parser import parse

    def resolve_zone(name: str | None, offset: int | None) -> Any:
        if name and offset is None:
            raise _make_date_error(
                text, f"is ambiguous: {name} does not specify an offset from UTC"
            )
        return offset

    normalized = _OFFSET_NAMES.sub("", text)
    first, second = (
        parse(normalized, default=default, tzinfos=resolve_zone) for default in _PROBE_DEFAULTS
    )
    if first != second:
        raise _make_date_error(text, "lacks its day, month or year")
    if not _YEAR_FIRST.match(normalized) and not (
        first == parse(normalized, tzinfos=resolve_zone, dayfirst=True)
        and first == parse(normalized, tzinfos=resolve_zone, yearfirst=True)
    ):
        raise _make_date_error(text, "is ambiguous: day, month and year could be in another order")
    return first


def _make_date_error(value: Any, problem: str) -> InvalidInput:
    excerpt = repr(value)[:_MAX_TIMESTAMP_LENGTH]
    return InvalidInput(
        f"The date {excerpt} {problem}. Use ISO 8601, such as 2026-03-01T09:30:00Z."
    )
