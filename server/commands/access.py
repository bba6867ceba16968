"""`threadfold key` and `threadfold credential`."""

from ...core.values import to_datetime
from ...persistence import groups
from ...resolvers import keys
from ..bootstrap import open_app_context
from ..settings import load_settings
from .terminal import print_status, write_output


async def create_key(group: str) -> None:
    async with open_app_context(load_settings()) as app:
        print(await keys.create_api_key(app, group))


async def list_keys() -> None:
    async with open_app_context(load_settings()) as app:
        for key in await app.database.read(groups.list_api_keys):
            expiry = key.expires_at and f"\tsign-in link, until {to_datetime(key.expires_at):%F}"
            write_output(
                f"{key.id}\t{key.group_name}\t{to_datetime(key.created_at):%F %R}{expiry or ''}\n"
            )


async def revoke_key(id: str) -> None:
    async with open_app_context(load_settings()) as app:
        await keys.revoke_api_key(app, id)
    print_status("Revoked the API key.")


async def set_credential(group: str, kind: str, secret: str) -> None:
    async with open_app_context(load_settings()) as app:
        await keys.set_credential(app, group, kind, secret)
    print_status("Stored the credential.")


async def list_credentials() -> None:
    async with open_app_context(load_settings()) as app:
        for group, kind in await app.database.read(groups.list_credential_kinds):
            write_output(f"{group}\t{kind}\n")


async def remove_credential(group: str, kind: str) -> None:
    async with open_app_context(load_settings()) as app:
        await keys.remove_credential(app, group, kind)
    print_status("Removed the credential.")
