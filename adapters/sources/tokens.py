"""Exchanging a group's credential for the bearer token of a request."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib import import_module

import httpx
from cachetools import LRUCache

from ...core.errors import SourceFailed
from .client import SourceClient
from .kinds import format_credential_command

MAX_CACHED_SIGN_INS = 1000
SIGN_IN_TIMEOUT_SECONDS = 15

RequestSender = Callable[[httpx.Request], httpx.Response]

_SIGN_IN_MODULES = {"GOOGLE_DRIVE": ".google_sign_in", "SHAREPOINT": ".microsoft_sign_in"}


@dataclass(slots=True)
class _SignIn:
    # A closure over the library's credential object, which caches and renews the token.
    token_provider: Callable[[], str] | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class TokenCache:
    """An LRU cache of OAuth sessions.

    The cache key includes the full secret, so only callers with the same secret share a token.
    """

    def __init__(self) -> None:
        self._sign_ins = LRUCache[tuple[str, str | None], _SignIn](MAX_CACHED_SIGN_INS)
        # These threads block on the event loop, so they must not exhaust its default executor.
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="sign-in")

    async def get_token(self, secret: str | None, client: SourceClient) -> str | None:
        kind = client.kind
        if kind == "URL" or (kind == "REPOSITORY" and not secret):
            return None
        if not secret:
            raise SourceFailed(
                f"The group has no {kind} credential. Run {format_credential_command(kind)}."
            )
        if kind not in _SIGN_IN_MODULES or not secret.startswith("{"):
            return secret
        sign_in = self._sign_ins.setdefault((kind, secret), _SignIn())
        loop = asyncio.get_running_loop()
        async with sign_in.lock:
            return await loop.run_in_executor(
                self._threads, _acquire_token, sign_in, secret, client, loop
            )

    def evict_token(self, kind: str, secret: str | None) -> None:
        self._sign_ins.pop((kind, secret), None)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _acquire_token(
    sign_in: _SignIn, secret: str, client: SourceClient, loop: asyncio.AbstractEventLoop
) -> str:
    def send_request(request: httpx.Request) -> httpx.Response:
        """Send a library's blocking request, applying the SSRF protection and size limit."""
        future = asyncio.run_coroutine_threadsafe(client.send_with_retries(request), loop)
        try:
            response = future.result(SIGN_IN_TIMEOUT_SECONDS)
        except TimeoutError:
            future.cancel()
            raise SourceFailed(
                f"Signing in at {request.url.host} timed out after {SIGN_IN_TIMEOUT_SECONDS} "
                "seconds. Retry later."
            ) from None
        if response.is_server_error:
            raise client.make_status_error(response)
        return response

    library = import_module(_SIGN_IN_MODULES[client.kind], __package__)
    try:
        token_provider = sign_in.token_provider or library.create_token_provider(
            json.loads(secret), client.endpoint, send_request
        )
        sign_in.token_provider = token_provider
        return token_provider()
    except SourceFailed:
        raise
    except Exception:  # The libraries' error messages can include secrets.
        raise SourceFailed(
            f"Signing in with the group's {client.kind} credential was refused: the credential is "
            f"invalid, revoked or expired. Run {format_credential_command(client.kind)}."
        ) from None
