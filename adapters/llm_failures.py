"""Translating provider errors, whose original messages can contain the API key or the prompt."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx

from ..core.completion import CallFailed, WindowExceeded
from ..core.usage import Usage

_MESSAGES_BY_STATUS = {
    402: "requires payment (HTTP 402). Check the account's credit",
    403: "denied access (HTTP 403). Check that the provider's key may use this model",
    404: "was not found (HTTP 404). Check the model's name and THREADFOLD_API_BASE",
}
# Gemini's `status` corresponds to the `type` of other providers.
_LABEL_NAMES = ("code", "type", "status", "param")
_SAFE_LABEL_VALUE = re.compile(r"[\w.\[\]-]{1,64}")


class TransientFailure(CallFailed):
    """Raised for a transient failure, after which the call can be retried."""

    def __init__(
        self, message: str, status: int = 502, retry_after: float = 0, usage: Usage | None = None
    ) -> None:
        super().__init__(message, status)
        # The provider's `Retry-After` in seconds, and the usage that it billed for the failed call.
        self.retry_after, self.usage = retry_after, usage or Usage()


def build_interruption_error(model_name: str) -> TransientFailure:
    return TransientFailure(
        f"The reply from {model_name} was interrupted before it ended. Try again."
    )


def build_refusal_error(model_name: str) -> CallFailed:
    return CallFailed(
        f"{model_name} refused to answer, or its content filter stopped it. Change the text, "
        "or use another model.",
        400,
    )


def translate_error(
    raised: Exception, model_name: str, timeout: float, *, has_started: bool
) -> CallFailed:
    error = getattr(raised, "original_exception", None) or raised
    failure = _classify_error(error, model_name, timeout, has_started)
    error_body = _find_error_body(error)
    failure.labels = {
        label: value
        for label in _LABEL_NAMES
        if isinstance(value := error_body.get(label), str) and _SAFE_LABEL_VALUE.fullmatch(value)
    }
    return failure


def _classify_error(
    error: Exception, model_name: str, timeout: float, has_started: bool
) -> CallFailed:
    # LiteLLM is slow to import, and a call has loaded it by now.
    from litellm import exceptions

    status = getattr(error, "status_code", None) or 500
    if isinstance(error, TimeoutError | exceptions.Timeout):
        return TransientFailure(
            f"{model_name} sent no data for {timeout:g} seconds. Try again later.", 504
        )
    if (
        isinstance(error, exceptions.ContextWindowExceededError)
        or status == 413
        or "exceeds the context length" in str(error)  # Ollama's message.
    ):
        return WindowExceeded(
            f"The prompt is too long for {model_name}. Lower the conversation's `tokenBudget`, "
            "or set THREADFOLD_MODEL_WINDOW to the model's real window.",
            400,
        )
    if isinstance(error, exceptions.ContentPolicyViolationError):
        return build_refusal_error(model_name)
    # LiteLLM reports a missing OpenAI key, a cut stream and a failed connection all as a 500.
    if status == 401 or "Missing credentials" in str(error):
        return CallFailed(
            f"The API key for {model_name} is missing or was rejected. Set the provider's key "
            "variable, such as OPENAI_API_KEY, and restart the server."
        )
    if any(isinstance(cause, httpx.ConnectError) for cause in _iterate_causes(error)):
        return TransientFailure(
            f"{model_name} could not be reached. Check its server and THREADFOLD_API_BASE."
        )
    if status >= 500 and has_started:
        return build_interruption_error(model_name)
    if status == 429:
        message = f"{model_name} is over its rate limit or quota (HTTP 429). Try again later."
        return TransientFailure(message, 429, _parse_retry_after(error))
    if status >= 500 or status in (408, 409):
        message = f"{model_name} failed (HTTP {status}). Try again later."
        return TransientFailure(message, retry_after=_parse_retry_after(error))
    if status in _MESSAGES_BY_STATUS:
        return CallFailed(f"{model_name} {_MESSAGES_BY_STATUS[status]}.")
    return CallFailed(
        f"{model_name} rejected the request (HTTP {status}). Check that it accepts these messages, "
        "attachments and parameters.",
        400,
    )


def _iterate_causes(error: BaseException | None) -> Iterator[Any]:
    while error:
        yield error
        error = error.__context__


def _find_error_body(error: Exception) -> dict[str, Any]:
    """Return the provider's error object, which LiteLLM nests differently for each provider."""
    for cause in _iterate_causes(error):
        # An error in the middle of a stream has a body but no response.
        if isinstance(body := getattr(cause, "body", None), dict):
            return body
        with suppress(AttributeError, ValueError, httpx.StreamError):
            body = cause.response.json()
            return inner if isinstance(inner := body.get("error"), dict) else body
    return {}


def _parse_retry_after(error: Exception) -> float:
    headers = getattr(error, "litellm_response_headers", None) or {}
    try:
        return max(0, float(headers.get("retry-after", 0)))
    except ValueError:
        return 0
