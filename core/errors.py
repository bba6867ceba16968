"""Expected errors, each with a machine-readable code and a message with the cause and remedy."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

_MAX_QUOTED_LENGTH = 100
_JSON_TYPE_NAMES: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "a boolean",
    type(None): "null or missing",
}


class ErrorCode(StrEnum):
    UNAUTHENTICATED = "UNAUTHENTICATED"
    FORBIDDEN = "FORBIDDEN"
    NOT_FOUND = "NOT_FOUND"
    INVALID_INPUT = "INVALID_INPUT"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    PIN_LIMIT = "PIN_LIMIT"
    CONTEXT_OVERFLOW = "CONTEXT_OVERFLOW"
    NOTHING_TO_COMPACT = "NOTHING_TO_COMPACT"
    STALE_PREVIEW = "STALE_PREVIEW"
    CONFLICT = "CONFLICT"
    NO_MODEL = "NO_MODEL"
    MODEL_FAILED = "MODEL_FAILED"
    SOURCE_FAILED = "SOURCE_FAILED"
    UNAVAILABLE = "UNAVAILABLE"
    INTERNAL = "INTERNAL"


@dataclass(frozen=True, slots=True)
class Failure:
    """An error as a value that is stored or reported, instead of raised."""

    code: ErrorCode
    message: str


def describe_type(value: object) -> str:
    """Return the JSON type of `value` for an error message, without disclosing its content."""
    return _JSON_TYPE_NAMES.get(type(value), "a number")


def describe_value(value: object) -> str:
    """Return a string quoted and truncated for an error message, or else the type of `value`."""
    return repr(value[:_MAX_QUOTED_LENGTH]) if isinstance(value, str) else describe_type(value)


class ThreadfoldError(Exception):
    code: ClassVar[ErrorCode]

    @property
    def failure(self) -> Failure:
        return Failure(self.code, str(self))


class Unauthenticated(ThreadfoldError):
    code = ErrorCode.UNAUTHENTICATED


class Forbidden(ThreadfoldError):
    code = ErrorCode.FORBIDDEN


class NotFound(ThreadfoldError):
    code = ErrorCode.NOT_FOUND


class InvalidInput(ThreadfoldError):
    code = ErrorCode.INVALID_INPUT


class LimitExceeded(ThreadfoldError):
    code = ErrorCode.LIMIT_EXCEEDED


class TooManyReplies(LimitExceeded):
    """Raised when a group has too many streaming replies. A later retry can succeed."""


class PinLimit(ThreadfoldError):
    code = ErrorCode.PIN_LIMIT


class ContextOverflow(ThreadfoldError):
    code = ErrorCode.CONTEXT_OVERFLOW


class NothingToCompact(ThreadfoldError):
    code = ErrorCode.NOTHING_TO_COMPACT


class StalePreview(ThreadfoldError):
    code = ErrorCode.STALE_PREVIEW


class Conflict(ThreadfoldError):
    code = ErrorCode.CONFLICT


class NoModel(ThreadfoldError):
    code = ErrorCode.NO_MODEL


class ModelFailed(ThreadfoldError):
    code = ErrorCode.MODEL_FAILED


class SourceFailed(ThreadfoldError):
    code = ErrorCode.SOURCE_FAILED


class InternalError(ThreadfoldError):
    """Raised for an unexpected failure, whose details are logged."""

    code = ErrorCode.INTERNAL


class Unavailable(ThreadfoldError):
    """Raised when the database is unreachable or not writable. A later retry can succeed."""

    code = ErrorCode.UNAVAILABLE


class WriteRejected(Unavailable):
    """Raised when the database is reachable, but its storage is full, failing or read-only."""
