"""The kinds of live block, their API endpoints, and the result of a fetch."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from ...core.errors import InvalidInput

MAX_LINK_CHARACTERS = 4096
DEFAULT_ENDPOINTS = {
    "REPOSITORY": "https://api.github.com",
    "HUBSPOT": "https://api.hubapi.com",
    "SHAREPOINT": "https://graph.microsoft.com/v1.0",
    "GOOGLE_DRIVE": "https://www.googleapis.com/drive/v3",
}


@dataclass(frozen=True, slots=True)
class Page:
    title: str
    text: str


def normalize_service_kind(kind: str) -> str:
    """Return the canonical name of `kind`. Raise unless the kind has an API and a credential."""
    name = kind.strip().upper().replace("-", "_")
    if name not in DEFAULT_ENDPOINTS:
        raise InvalidInput(
            f"The kind {kind[:100]!r} takes no credential or endpoint. Use one of "
            f"{', '.join(DEFAULT_ENDPOINTS)}."
        )
    return name


def _is_http_url(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def check_endpoints(endpoints: Mapping[str, str]) -> dict[str, str]:
    for kind, address in endpoints.items():
        if not _is_http_url(address):
            raise InvalidInput(
                f"The endpoint for {kind[:100]} must be an http or https URL with a host and a "
                "valid port."
            )
    return {
        normalize_service_kind(kind): address.rstrip("/") for kind, address in endpoints.items()
    }


def format_credential_command(kind: str) -> str:
    return f"`threadfold credential set GROUP {kind}`"
