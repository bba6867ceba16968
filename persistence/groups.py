"""Queries on groups, their API keys, and their credentials for live sources."""

from typing import NamedTuple

from sqlalchemy import select

from ..core.values import get_timestamp
from .sql import Statement, Transaction, bind_parameter, build_insert_if_absent
from .tables import api_keys, credentials, groups

_api_key, _credential = api_keys.c, credentials.c

_INSERT_GROUP = build_insert_if_absent(groups)
_API_KEY_BY_DIGEST = Statement(select(api_keys).where(_api_key.digest == bind_parameter("digest")))
_ALL_API_KEYS = Statement(select(api_keys).order_by(_api_key.group_name, _api_key.created_at))
_DELETE_EXPIRED = Statement(api_keys.delete().where(_api_key.expires_at < bind_parameter("now")))
_SECRET = Statement(
    select(_credential.secret).where(
        _credential.group_name == bind_parameter("group"),
        _credential.kind == bind_parameter("kind"),
    )
)
_CREDENTIALS = Statement(
    select(_credential.group_name, _credential.kind).order_by(
        _credential.group_name, _credential.kind
    )
)


class ApiKey(NamedTuple):
    digest: str
    id: str
    group_name: str
    created_at: int
    # Set for the keys of browser sign-in links.
    expires_at: int | None


def ensure_group(tx: Transaction, name: str) -> None:
    tx.execute_statement(_INSERT_GROUP, name=name, created_at=get_timestamp())


def insert_api_key(tx: Transaction, api_key: ApiKey) -> None:
    ensure_group(tx, api_key.group_name)
    tx.execute_statement(_DELETE_EXPIRED, now=get_timestamp())
    tx.insert_rows(api_keys, [api_key])


def find_api_key(tx: Transaction, digest: str) -> ApiKey | None:
    row = tx.fetch_row(_API_KEY_BY_DIGEST, digest=digest)
    return row and ApiKey._make(row)


def list_api_keys(tx: Transaction) -> list[ApiKey]:
    return list(map(ApiKey._make, tx.fetch_rows(_ALL_API_KEYS)))


def delete_api_key(tx: Transaction, id: str) -> bool:
    return tx.delete_rows(api_keys, id=id) > 0


def set_credential(tx: Transaction, group: str, kind: str, encrypted_secret: str) -> None:
    ensure_group(tx, group)
    delete_credential(tx, group, kind)
    tx.insert_rows(credentials, [(group, kind, encrypted_secret)])


def delete_credential(tx: Transaction, group: str, kind: str) -> bool:
    return tx.delete_rows(credentials, group_name=group, kind=kind) > 0


def get_credential(tx: Transaction, group: str, kind: str) -> str | None:
    return tx.fetch_value(_SECRET, group=group, kind=kind)


def list_credential_kinds(tx: Transaction) -> list[tuple[str, str]]:
    return tx.fetch_rows(_CREDENTIALS)
