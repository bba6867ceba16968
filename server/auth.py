"""Authentication of API keys, user JWTs and browser sessions."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ..core import limits
from ..core.errors import Unauthenticated
from ..core.records import Actor
from ..core.values import get_timestamp
from ..persistence import groups, sessions
from ..resolvers import keys
from ..workers.app_context import AppContext
from ..workers.shielding import run_shielded
from .settings import Settings

SESSION_PREFIX = "tfs_"
SESSION_SECONDS = 30 * 86_400
_MAX_CACHED_VERIFICATIONS = 10_000
# A JWT's signature is verified again after this interval. Its expiry is checked on every use.
_JWT_CACHE_SECONDS = 60


def _create_invalid_key_error() -> Unauthenticated:
    return Unauthenticated(
        "The API key is missing, unknown or revoked. Send `Authorization: Bearer KEY`. To create "
        "a key, run `threadfold key create GROUP`."
    )


def parse_bearer_secret(header: Any) -> str:
    scheme, _, secret = header.strip().partition(" ") if isinstance(header, str) else ("", "", "")
    return secret.strip() if scheme.lower() == "bearer" else ""


class Authenticator:
    def __init__(self, app: AppContext, settings: Settings) -> None:
        self.app = app
        self._jwt_verifier = None
        if settings.jwt_secret or settings.jwt_jwks_url:
            # Imported lazily, so that a server without JWT settings does not load cryptography.
            from .tokens import JwtVerifier

            self._jwt_verifier = JwtVerifier(settings)
        # Each secret's cache deadline and verification task. Concurrent requests share the task.
        self._verifications: dict[str, tuple[float, asyncio.Task[tuple[Actor, int | None]]]] = {}

    async def verify_secret(self, secret: str) -> tuple[Actor, int | None]:
        """Return the actor that `secret` identifies, and the secret's expiry timestamp."""
        cached_until, verification = self._verifications.get(secret, (0, None))
        if verification is None or time.monotonic() >= cached_until:
            verification = self._start_verification(secret)
        try:
            actor, expires_at = (
                verification.result() if verification.done() else await run_shielded(verification)
            )
        except Exception:
            self._verifications.pop(secret, None)
            raise
        if expires_at is not None and get_timestamp() >= expires_at:
            raise Unauthenticated(
                "The user JWT, session or sign-in link has expired. Sign in again."
            )
        return actor, expires_at

    async def sign_in(self, secret: str, replaced_session: str = "") -> str:
        """Exchange an API key or user JWT for a session secret, and end `replaced_session`.

        Other replicas may accept `replaced_session` for another `keys.CACHE_SECONDS`.
        """
        # A session cannot create another, which would remain valid after the first is signed out.
        if secret.startswith(SESSION_PREFIX):
            raise _create_invalid_key_error()
        actor, expires_at = await self.verify_secret(secret)
        session_secret = SESSION_PREFIX + secrets.token_hex(28)
        max_expires_at = get_timestamp() + SESSION_SECONDS * 1_000_000
        session = sessions.Session(
            keys.hash_secret(session_secret),
            actor.group,
            actor.subject,
            key_digest=None if actor.subject else keys.hash_secret(secret),
            expires_at=min(expires_at or max_expires_at, max_expires_at),
        )
        replaced_digest = keys.hash_secret(replaced_session) if replaced_session else None
        await self.app.database.write(sessions.insert_session, session, replaced_digest)
        self._verifications.pop(replaced_session, None)
        return session_secret

    async def sign_out(self, secret: str) -> None:
        """Delete the session, and wait until it has expired from every replica's cache."""
        await self.app.database.write(sessions.delete_session, keys.hash_secret(secret))
        await asyncio.sleep(keys.CACHE_SECONDS)

    def _start_verification(self, secret: str) -> asyncio.Task[tuple[Actor, int | None]]:
        if not 0 < len(secret) <= limits.TOKEN_CHARACTERS:
            raise _create_invalid_key_error()
        if secret.startswith(SESSION_PREFIX):
            verification, cache_seconds = self._verify_session(secret), keys.CACHE_SECONDS
        elif self._jwt_verifier is None or secret.startswith(keys.API_KEY_PREFIX):
            verification, cache_seconds = self._verify_api_key(secret), keys.CACHE_SECONDS
        else:
            verification, cache_seconds = (
                self._jwt_verifier.verify_token(secret),
                _JWT_CACHE_SECONDS,
            )
        if len(self._verifications) >= _MAX_CACHED_VERIFICATIONS:
            self._verifications.clear()
        task = asyncio.create_task(verification)
        self._verifications[secret] = time.monotonic() + cache_seconds, task
        return task

    async def _verify_api_key(self, secret: str) -> tuple[Actor, int | None]:
        key = await self.app.database.read(groups.find_api_key, keys.hash_secret(secret))
        if key is None:
            raise _create_invalid_key_error()
        return Actor(key.group_name), key.expires_at

    async def _verify_session(self, secret: str) -> tuple[Actor, int | None]:
        session = await self.app.database.read(sessions.find_session, keys.hash_secret(secret))
        if session is None:
            raise Unauthenticated(
                "The session was signed out, or its API key was revoked. Sign in again."
            )
        return Actor(session.group_name, session.subject), session.expires_at


class RequestClient:
    """The client of an HTTP request or a WebSocket, with the secret that it presented."""

    # Strawberry sets this from a socket's `connection_init`.
    connection_params: Any = None
    is_disconnected: Callable[[], Awaitable[bool]] | None = None

    def __init__(self, authenticator: Authenticator, secret: str) -> None:
        self.app = authenticator.app
        self.secret = secret
        self._authenticator = authenticator

    async def authenticate(self) -> Actor:
        return (await self._authenticator.verify_secret(self.secret))[0]
