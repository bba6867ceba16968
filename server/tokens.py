"""Verification of user JWTs, which the operator's identity provider issues."""

import asyncio
import logging
import time
from typing import Any

import jwt

from ..core import limits
from ..core.errors import Unauthenticated, Unavailable
from ..core.records import Actor
from ..core.values import sanitize_json
from .settings import Settings

logger = logging.getLogger(__name__)

_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
_PUBLIC_KEY_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
# The provider's clock may be ahead of the server's. The leeway does not extend `exp`, which
# `Authenticator` checks again.
_CLOCK_SKEW_SECONDS = 60
_FETCH_TIMEOUT_SECONDS = 5
_JWKS_CACHE_SECONDS = 300
# Anyone can send a JWT with an unknown `kid`, so fetches are rate limited.
_MIN_FETCH_INTERVAL_SECONDS = 2


class _JwksCache:
    """A cache of the provider's JSON Web Key Set, which serves stale keys during an outage."""

    def __init__(self, url: str) -> None:
        # Cloudflare can block urllib's default User-Agent.
        self._client = jwt.PyJWKClient(
            url,
            cache_jwk_set=False,
            timeout=_FETCH_TIMEOUT_SECONDS,
            headers={"User-Agent": "Threadfold"},
        )
        self._keys: dict[Any, Any] = {}
        self._is_reachable = False
        self._stale_at = self._refetch_at = 0.0
        self._fetch_lock = asyncio.Lock()

    async def get_key(self, key_id: str | None) -> Any:
        if key_id not in self._keys or time.monotonic() >= self._stale_at:
            async with self._fetch_lock:
                if time.monotonic() >= self._refetch_at:
                    await self._fetch_keys()
        if key_id in self._keys:
            return self._keys[key_id]
        if not self._is_reachable:
            raise Unavailable(
                "The signing keys at THREADFOLD_JWT_JWKS_URL cannot be fetched. Retry later."
            )
        raise jwt.InvalidKeyError("`kid` matches no key at THREADFOLD_JWT_JWKS_URL")

    async def _fetch_keys(self) -> None:
        try:
            signing_keys = await asyncio.to_thread(self._client.get_signing_keys)
        except jwt.PyJWTError, OSError, ValueError:
            logger.warning("Cannot read signing keys from THREADFOLD_JWT_JWKS_URL", exc_info=True)
            self._is_reachable = False
        else:
            self._keys, self._is_reachable = {key.key_id: key.key for key in signing_keys}, True
        self._stale_at = time.monotonic() + _JWKS_CACHE_SECONDS
        self._refetch_at = time.monotonic() + _MIN_FETCH_INTERVAL_SECONDS


class JwtVerifier:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jwks_cache = _JwksCache(settings.jwt_jwks_url) if settings.jwt_jwks_url else None

    async def verify_token(self, token: str) -> tuple[Actor, int]:
        """Return the actor that `token` identifies, and the token's expiry timestamp."""
        try:
            claims = jwt.decode(
                token,
                await self._load_verification_key(token),
                options={"require": ["exp", "sub"], "verify_aud": False},
                issuer=self._settings.jwt_issuer,
                leeway=_CLOCK_SKEW_SECONDS,
            )
            self._check_audience(claims)
            # Clerk sets this status until a required step, such as MFA, is complete.
            if claims.get("sts") == "pending":
                raise jwt.InvalidTokenError('`sts` is "pending", so the sign-in is not finished')
            group = self._settings.jwt_group or self._extract_group(claims)
            return Actor(group, _validate_name(claims["sub"], "sub")), int(
                float(claims["exp"]) * 1_000_000
            )
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            cause = sanitize_json(str(error))[:200].rstrip(".")
            raise Unauthenticated(f"The user JWT is invalid: {cause}. Sign in again.") from None

    def _check_audience(self, claims: dict[str, Any]) -> None:
        """Reject a JWT that the same identity provider issued for another application."""
        claim = self._settings.jwt_audience_claim
        if not any(
            item in self._settings.jwt_audience for item in _get_claim_strings(claims, claim)
        ):
            raise jwt.InvalidAudienceError(
                f"`{claim}` is missing or not in THREADFOLD_JWT_AUDIENCE"
            )

    def _extract_group(self, claims: dict[str, Any]) -> str:
        claim, prefix = self._settings.jwt_group_claim, self._settings.jwt_group_prefix
        groups = {item for item in _get_claim_strings(claims, claim) if item.startswith(prefix)}
        # Choosing the first of several groups would change the user's group when their order
        # changed.
        if len(groups) != 1:
            raise jwt.InvalidTokenError(
                f"`{claim}` must name exactly one group (starting with "
                f"THREADFOLD_JWT_GROUP_PREFIX, if that is set), but it names {len(groups)}"
            )
        return _validate_name(groups.pop().removeprefix(prefix), claim)

    async def _load_verification_key(self, token: str) -> jwt.Key:
        """Bind the configured key to the token's `alg`, which must suit that type of key."""
        header = jwt.get_unverified_header(token)
        allowed_algorithms = _PUBLIC_KEY_ALGORITHMS if self._jwks_cache else _SECRET_ALGORITHMS
        if header.get("alg") not in allowed_algorithms:
            raise jwt.InvalidAlgorithmError(f"`alg` must be one of {', '.join(allowed_algorithms)}")
        if self._jwks_cache:
            return jwt.Key.load(await self._jwks_cache.get_key(header.get("kid")), header["alg"])
        secret = self._settings.jwt_secret
        return jwt.Key.load(secret.get_secret_value() if secret else "", header["alg"])


def _get_claim_strings(claims: dict[str, Any], claim: str) -> list[str]:
    """Return the string values of `claim`, which is a claim's name or else a dotted path."""
    value: Any = claims
    for part in [claim] if claim in claims else claim.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return [
        item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
    ]


def _validate_name(name: str, claim: str) -> str:
    if not 0 < len(name) <= limits.NAME_CHARACTERS or sanitize_json(name) != name:
        raise jwt.InvalidTokenError(
            f"`{claim}` must be valid text of 1 to {limits.NAME_CHARACTERS} characters"
        )
    return name
