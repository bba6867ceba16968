"""The exception classes, one for each of the server's error codes."""


class ThreadfoldError(Exception):
    """The base class of the client's exceptions. `code` is the server's error code."""

    code: str = "INTERNAL"


class Unauthenticated(ThreadfoldError):
    """Raised when the API key or JWT is missing or invalid."""

    code = "UNAUTHENTICATED"


class Forbidden(ThreadfoldError):
    """Raised when the credentials do not permit the operation."""

    code = "FORBIDDEN"


class NotFound(ThreadfoldError):
    """Raised when an id is unknown, or is not accessible with the credentials."""

    code = "NOT_FOUND"


class InvalidInput(ThreadfoldError):
    """Raised when an argument is invalid."""

    code = "INVALID_INPUT"


class LimitExceeded(ThreadfoldError):
    """Raised when a request exceeds a size or rate limit."""

    code = "LIMIT_EXCEEDED"


class PinLimit(ThreadfoldError):
    """Raised when a conversation cannot have another pinned message."""

    code = "PIN_LIMIT"


class ContextOverflow(ThreadfoldError):
    """Raised when the required parts of the prompt exceed the token budget."""

    code = "CONTEXT_OVERFLOW"


class NothingToCompact(ThreadfoldError):
    """Raised when a compaction has no messages to summarize."""

    code = "NOTHING_TO_COMPACT"


class StalePreview(ThreadfoldError):
    """Raised when a compaction's sources changed after its summary was written."""

    code = "STALE_PREVIEW"


class Conflict(ThreadfoldError):
    """Raised when the operation conflicts with the current state on the server."""

    code = "CONFLICT"


class NoModel(ThreadfoldError):
    """Raised when the operation requires a model and the server has none configured."""

    code = "NO_MODEL"


class ModelFailed(ThreadfoldError):
    """Raised when the server's request to the model provider fails."""

    code = "MODEL_FAILED"


class SourceFailed(ThreadfoldError):
    """Raised when the server cannot read the source of a context block."""

    code = "SOURCE_FAILED"


class Unavailable(ThreadfoldError):
    """Raised when the server or its database is unreachable. A later retry can succeed."""

    code = "UNAVAILABLE"


_ERROR_TYPES = {error_type.code: error_type for error_type in ThreadfoldError.__subclasses__()}


def create_error(code: str, message: str) -> ThreadfoldError:
    """Return the exception for `code`, or a plain `ThreadfoldError` if the code is unknown."""
    error = _ERROR_TYPES.get(code, ThreadfoldError)(message)
    error.code = code
    return error
