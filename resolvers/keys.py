"""A group's API keys, and its credentials for live sources."""

import asyncio
import secrets
from hashlib import sha256

from ..adapters.sources import check_credential
from ..adapters.sources.kinds import normalize_service_kind
from ..core import limits
from ..core.errors import InvalidInput, NotFound, describe_value
from ..core.values import get_timestamp, sanitize_json
from ..persistence import groups
from ..workers.app_context import AppContext

API_KEY_PREFIX = "tf_"
# How long a server caches the result of looking up an API key.
CACHE_SECONDS = 1
_ID_LENGTH = len(API_KEY_PREFIX) + 8


def hash_secret(api_key: str) -> str:
    # Apart from its id, an API key is 192 random bits, so a slow hash would add nothing.
    return sha256(api_key.encode(errors="replace")).hexdigest()


def check_group_name(name: str) -> str:
    limits.check_length("group", name, limits.NAME_CHARACTERS)
    if not name.strip() or name != name.strip() or not name.isprintable():
        raise InvalidInput(
            f"`group` is {describe_value(name)}; expected printable text with no leading or "
            "trailing spaces."
        )
    return name


async def create_api_key(app: AppContext, group: str, lifetime_seconds: int | None = None) -> str:
    api_key = API_KEY_PREFIX + secrets.token_hex(28)
    expires_at = lifetime_seconds and get_timestamp() + lifetime_seconds * 1_000_000
    record = groups.ApiKey(
        hash_secret(api_key),
        api_key[:_ID_LENGTH],
        check_group_name(group),
        get_timestamp(),
        expires_at,
    )
    await app.database.write(groups.insert_api_key, record)
    return api_key


async def revoke_api_key(app: AppContext, key_or_id: str) -> None:
    """Delete the API key, and wait until it has expired from the cache of every server."""
    key_id = sanitize_json(key_or_id.strip()[:_ID_LENGTH])
    if not await app.database.write(groups.delete_api_key, key_id):
        raise NotFound(
            f"No API key has the id {key_id!r}. Run `threadfold key list` to see the ids of the "
            "API keys."
        )
    await asyncio.sleep(CACHE_SECONDS)


async def set_credential(app: AppContext, group: str, kind: str, secret: str) -> None:
    encrypted = app.vault.encrypt_secret(check_credential(kind, secret))
    await app.database.write(
        groups.set_credential, check_group_name(group), normalize_service_kind(kind), encrypted
    )


async def remove_credential(app: AppContext, group: str, kind: str) -> None:
    group, kind = check_group_name(group), normalize_service_kind(kind)
    if not await app.database.write(groups.delete_credential, group, kind):
        raise NotFound(
            f"Group {group!r} has no {kind} credential. Run `threadfold credential list`."
        )
