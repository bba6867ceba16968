"""The HTTP client of every source kind, which handles redirects, rate limits and error statuses."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from ...core.errors import SourceFailed
from ..documents.limits import MAX_FILE_BYTES
from .kinds import format_credential_command
from .network import Network

MAX_REDIRECTS = 5
MAX_RETRIES = 2
MAX_BACKOFF_SECONDS = 5


class TokenRejected(SourceFailed):
    """Raised when the service responds with 401 to the bearer token."""


@dataclass(frozen=True, slots=True)
class SourceClient:
    """The client for one fetch. `get_token` is first called after the link has been validated."""

    network: Network
    kind: str
    endpoint: str
    trusted_host: str | None
    get_token: Callable[[SourceClient], Awaitable[str | None]]

    async def request_path(
        self,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        max_bytes: int = MAX_FILE_BYTES,
        allowed_statuses: Container[int] = (),
    ) -> httpx.Response:
        """Send a GET, or a POST of `json`. Raise for an error status not in `allowed_statuses`."""
        token = await self.get_token(self)
        request = httpx.Request(
            "GET" if json is None else "POST",
            self.endpoint + path,
            params=params,
            headers={**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})},
            json=json,
        )
        for _ in range(MAX_REDIRECTS + 1):
            response = await self.send_with_retries(request, max_bytes)
            if response.is_success or response.status_code in allowed_statuses:
                return response
            if not response.has_redirect_location or request.method != "GET":
                raise self.make_status_error(response)
            request = _build_redirect_request(request, response.headers["Location"])
        raise SourceFailed(
            f"`source` redirects more than {MAX_REDIRECTS} times. Use the final URL."
        )

    async def send_with_retries(
        self, request: httpx.Request, max_bytes: int = MAX_FILE_BYTES
    ) -> httpx.Response:
        """Send `request`, and retry with exponential backoff while it is rate limited."""
        attempt = 0
        while True:
            response = await self.network.send_request(request, max_bytes, self.trusted_host)
            if not _is_rate_limited(response):
                return response
            retry_after = _parse_retry_delay(response)
            backoff = 0.5 * 2**attempt if retry_after is None else retry_after
            if (
                attempt == MAX_RETRIES
                or backoff > MAX_BACKOFF_SECONDS
                or b"DAILY" in response.content
            ):
                when = f"in {math.ceil(retry_after):,} seconds" if retry_after else "later"
                raise SourceFailed(
                    f"The rate limit of {request.url.host} was exceeded. Try again {when}."
                )
            await asyncio.sleep(backoff)
            attempt += 1

    def make_status_error(self, response: httpx.Response) -> SourceFailed:
        status = response.status_code
        summary = (
            f"{response.url.host} returned HTTP {status} {httpx.codes.get_reason_phrase(status)}"
        )
        summary = summary.rstrip()
        if status >= 500:
            return SourceFailed(f"{summary}. Retry later.")
        if self.kind == "URL":
            return SourceFailed(
                f"{summary}. Check that the URL in `source` is accessible without signing in."
            )
        command = format_credential_command(self.kind)
        if status == 401:
            return TokenRejected(
                f"{summary}: the {self.kind} credential is invalid or has expired. Run {command}."
            )
        if b"exportSizeLimitExceeded" in response.content:
            return SourceFailed(f"{summary}: Google exports at most 10 MB. Split the file.")
        return SourceFailed(
            f"{summary}. Check the URL in `source`, and that the group has a credential with read "
            f"access to it: {command}."
        )


def _build_redirect_request(request: httpx.Request, location: str) -> httpx.Request:
    old_url = request.url
    try:
        new_url = old_url.join(location)
    except httpx.InvalidURL, ValueError:
        new_url = httpx.URL()
    if new_url.scheme not in ("http", "https") or not new_url.host:
        raise SourceFailed(
            f"{old_url.host} redirects to a location that is not an http or https URL. Check the "
            "URL in `source`."
        )
    if (new_url.scheme, new_url.netloc) == (old_url.scheme, old_url.netloc):
        return httpx.Request("GET", new_url, headers=request.headers)
    return httpx.Request("GET", new_url)


def _is_rate_limited(response: httpx.Response) -> bool:
    # GitHub and Google also throttle with 403, and SharePoint with 503.
    return response.status_code == 429 or (
        response.status_code in (403, 503)
        and (
            "Retry-After" in response.headers
            or response.headers.get("X-RateLimit-Remaining") == "0"
            or b"ratelimitexceeded" in response.content.lower()
        )
    )


def _parse_retry_delay(response: httpx.Response) -> float | None:
    headers = response.headers
    parsers = [
        lambda: float(headers["Retry-After"]),
        lambda: parsedate_to_datetime(headers["Retry-After"]).timestamp() - time.time(),
    ]
    if headers.get("X-RateLimit-Remaining") == "0":
        parsers.append(lambda: float(headers["X-RateLimit-Reset"]) - time.time())
    for parse_delay in parsers:
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := parse_delay()):
                return max(seconds, 0)
    return None
