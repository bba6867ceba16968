"""GraphQL over HTTP and server-sent events, with retries. This module performs no I/O."""

import json
import random
from collections.abc import Generator, Iterator
from typing import Any

import httpx

from .errors import InvalidInput, ThreadfoldError, Unavailable, create_error
from .plans import Plan, Request
from .records import Json

_INITIAL_BACKOFF_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 8
_CONNECT_TIMEOUT_SECONDS = 5
# These errors occur before the server receives anything, so any request can be retried.
_CONNECTION_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_RETRYABLE_STATUS_CODES = (429, 502, 503, 504)

# An HTTP plan yields a request, and receives its response or its transport error.
# It can also yield a number of seconds to sleep.
type HttpPlan[Result] = Generator[httpx.Request | float, Any, Result]


class Endpoint:
    """A server's GraphQL endpoint, with the credentials and the retry policy for it."""

    def __init__(self, url: str, key: str, timeout: float, max_retries: int) -> None:
        if not url.startswith(("http://", "https://")):
            # Only the prefix is shown, because the value may be a key that was passed as `url`.
            raise InvalidInput(f"`url` starts with {url[:8]!r}; expected http:// or https://.")
        self._url = httpx.URL(url.rstrip("/").removesuffix("/graphql") + "/graphql")
        self._host = self._url.netloc.decode()
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        connect_timeout = min(timeout, _CONNECT_TIMEOUT_SECONDS)
        self._timeouts = httpx.Timeout(timeout, connect=connect_timeout).as_dict()
        self._read_timeout = timeout
        self._max_retries = max_retries

    def build_request(self, request: Request, accept: str = "application/json") -> httpx.Request:
        body = {"query": request.document, "variables": request.variables}
        read_timeout = self._read_timeout + request.wait_seconds
        return httpx.Request(
            "POST",
            self._url,
            content=json.dumps(body, default=_serialize_model),
            headers=self._headers | {"Accept": accept},
            extensions={"timeout": self._timeouts | {"read": read_timeout}},
        )

    def parse_response(self, status_code: int, body: bytes) -> Json:
        """Return the data of a GraphQL response, or raise its error."""
        try:
            return _extract_data(json.loads(body))
        except ValueError, LookupError, AttributeError:
            error_type = Unavailable if status_code in _RETRYABLE_STATUS_CODES else ThreadfoldError
            raise error_type(
                f"{self._host} returned HTTP {status_code} with a body that is not a GraphQL "
                "response. Check `url`, and any proxy in front of the server."
            ) from None

    def get_retry_delay(self, error: Exception, request: Request, retry_count: int) -> float:
        """Return the backoff in seconds, or raise `Unavailable` if no retry is allowed."""
        is_safe = request.idempotent or isinstance(error, _CONNECTION_ERRORS)
        if is_safe and retry_count < self._max_retries:
            backoff = min(_INITIAL_BACKOFF_SECONDS * 2**retry_count, _MAX_BACKOFF_SECONDS)
            return backoff * random.uniform(0.75, 1)
        if isinstance(error, Unavailable):
            raise error
        raise Unavailable(
            f"The request to {self._host} failed after {retry_count} retries (`retries` is "
            f"{self._max_retries}): {error!r}. Check `url`, and that `threadfold serve` is running."
        ) from error

    def _send_with_retries(self, request: Request) -> HttpPlan[Json]:
        http_request, retry_count = self.build_request(request), 0
        while True:
            outcome = yield http_request
            if isinstance(outcome, httpx.Response):
                try:
                    return self.parse_response(outcome.status_code, outcome.content)
                except Unavailable as error:
                    outcome = error
            yield self.get_retry_delay(outcome, request, retry_count)
            retry_count += 1

    def to_http_plan[Result](self, plan: Plan[Result]) -> HttpPlan[Result]:
        """Translate each GraphQL request of `plan` into HTTP requests and retry delays."""
        try:
            step = next(plan)
            while True:
                try:
                    if isinstance(step, Request):
                        result = yield from self._send_with_retries(step)
                    else:
                        result = yield step
                except ThreadfoldError as error:
                    step = plan.throw(error)
                else:
                    step = plan.send(result)
        except StopIteration as stop:
            return stop.value


def _extract_data(response: Json) -> Json:
    """Return the data of a decoded GraphQL response, or raise its first error."""
    if errors := response.get("errors"):
        code = errors[0].get("extensions", {}).get("code", ThreadfoldError.code)
        raise create_error(code, errors[0]["message"])
    return response["data"]


def _serialize_model(value: Any) -> Any:
    """Serialize a Pydantic model, which is how provider SDKs represent their messages."""
    if not hasattr(value, "model_dump"):
        raise InvalidInput(
            f"An argument contains a value of type `{type(value).__name__}`; only JSON values "
            "and Pydantic models can be sent."
        )
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)


class Subscription:
    """The parser and retry state of one subscription over server-sent events.

    The server sends the current state first, so reconnecting after a failure loses nothing.
    """

    def __init__(self, endpoint: Endpoint, request: Request) -> None:
        self._endpoint, self._request = endpoint, request
        self._buffer, self._retry_count = b"", 0
        self.is_complete = False

    def start_attempt(self) -> httpx.Request:
        """Reset the parser, and return the HTTP request that opens the stream."""
        self._buffer = b""
        return self._endpoint.build_request(self._request, accept="text/event-stream")

    def parse_events(self, chunk: bytes) -> Iterator[Any]:
        """Yield the root field of each event that `chunk` completes."""
        # httpx's `iter_lines` also splits at U+2028, which can occur unescaped in JSON.
        *lines, self._buffer = (self._buffer + chunk).split(b"\n")
        for line in lines:
            if line == b"event: complete":
                self.is_complete = True
            elif line.startswith(b"data: {"):
                [event] = _extract_data(json.loads(line.removeprefix(b"data: "))).values()
                self._retry_count = 0
                yield event

    def finish_attempt(self, response: httpx.Response) -> None:
        """Raise an error unless the stream ended with the `complete` event."""
        if not response.is_success:
            self._endpoint.parse_response(response.status_code, self._buffer)
        if not self.is_complete:
            raise Unavailable("The server closed the subscription before its `complete` event.")

    def record_failure(self, error: Exception) -> float:
        """Count a failed attempt, and return the delay in seconds before the next one."""
        delay = self._endpoint.get_retry_delay(error, self._request, self._retry_count)
        self._retry_count += 1
        return delay
