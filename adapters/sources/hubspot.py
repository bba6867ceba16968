"""HUBSPOT blocks: the non-empty properties of one CRM record, with their display labels."""

import re
from typing import Any

import httpx

from ...core.errors import InvalidInput, SourceFailed
from .client import SourceClient
from .files import parse_download
from .kinds import Page

# HubSpot supports each version for 18 months.
_VERSION = "2026-09"
_TYPE_IDS = {"contact": "0-1", "company": "0-2", "deal": "0-3", "ticket": "0-5"}
_LINK = re.compile(
    rf"/contacts/(?P<account>\d+)/(?:record/)?(?P<type>\d+-\d+|{'|'.join(_TYPE_IDS)})"
    r"/(?P<id>\d+)(?:/.*)?",
    re.ASCII,
)
_TITLE_PROPERTIES = ("dealname", "subject", "name", "hs_name", "email")


async def fetch_page(client: SourceClient, link: httpx.URL) -> Page:
    parts = _LINK.fullmatch(link.path)
    if not parts or not link.host.endswith(".hubspot.com"):
        raise InvalidInput(
            f"`source` ({(link.host + link.path)[:100]!r}) is not the URL of a HubSpot record. Use "
            "https://app.hubspot.com/contacts/ACCOUNT/record/0-1/ID."
        )
    type_id = _TYPE_IDS.get(parts["type"], parts["type"])
    # HubSpot returns only default properties unless they are listed, and the list exceeds a URL's
    # length.
    definitions = (await client.request_path(f"/crm/properties/{_VERSION}/{type_id}")).json()[
        "results"
    ]
    visible = {field["name"]: field for field in definitions if not field.get("hidden")}
    response = await client.request_path(
        f"/crm/objects/{_VERSION}/{type_id}/batch/read",
        json={
            "inputs": [{"id": parts["id"]}],
            "properties": [*visible],
            "propertiesWithHistory": [],
        },
    )
    record = next(iter(response.json()["results"]), None)
    if not record or _is_from_another_account(record, parts["account"]):
        raise SourceFailed(
            f"HubSpot record {parts['id'][:100]} of object type {type_id[:100]} was not found. "
            "Check that it has not been deleted, and that the group's credential is for account "
            f"{parts['account'][:100]}."
        )
    values = {name: value for name, value in record["properties"].items() if value}
    lines = [
        _format_property(visible[name], value)
        for name, value in sorted(values.items())
        if name in visible
    ]
    page = await parse_download("record", "\n".join(lines).encode(errors="replace"))
    return Page(_get_title(values) or f"HubSpot record {parts['id']}", page.text)


def _is_from_another_account(record: dict[str, Any], account: str) -> bool:
    # The token chooses the account, and the same id can name a different record there.
    own_link = _LINK.search(record.get("url") or "")
    return own_link is not None and own_link["account"] != account


def _format_property(field: dict[str, Any], value: str) -> str:
    labels = {option["value"]: option["label"] for option in field.get("options") or ()}
    if labels:
        value = "; ".join(labels.get(choice, choice) for choice in value.split(";"))
    return f"{field.get('label') or field['name']}: {value}"


def _get_title(values: dict[str, str]) -> str:
    person = f"{values.get('firstname', '')} {values.get('lastname', '')}".strip()
    return person or next((values[name] for name in _TITLE_PROPERTIES if name in values), "")
