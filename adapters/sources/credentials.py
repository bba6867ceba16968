"""Validating the credential for a source kind. Error messages never include the secret."""

import json
import re
from typing import Any

from ...core.errors import InvalidInput
from .kinds import normalize_service_kind

_TOKEN = re.compile(r"(?:bearer +)?([\w.~+/=!*$-]{1,16384})", re.ASCII | re.IGNORECASE)
# The Azure command line and portal each have their own names for the same three values.
_MICROSOFT_NAMES = {
    "tenant_id": ("tenant_id", "tenantId", "tenant"),
    "client_id": ("client_id", "clientId", "appId"),
    "client_secret": ("client_secret", "clientSecret", "password", "secret"),
}


def check_credential(kind: str, secret: str) -> str:
    """Validate `secret`, and return its stored form: a bare token or compact JSON."""
    kind = normalize_service_kind(kind)
    secret = secret.removeprefix("\ufeff").strip()
    check_json = {
        "GOOGLE_DRIVE": _check_google_credential,
        "SHAREPOINT": _check_microsoft_credential,
    }.get(kind)
    if check_json and secret.startswith("{"):
        try:
            fields = json.loads(secret)
        except json.JSONDecodeError as error:
            raise InvalidInput(
                f"The {kind} credential is not valid JSON at line {error.lineno}. Pass the "
                "complete JSON file."
            ) from None
        return json.dumps(check_json(fields), sort_keys=True, separators=(",", ":"))
    if token := _TOKEN.fullmatch(secret.strip("\"'")):
        return token[1]
    alternative = ", or a JSON credential" if check_json else ""
    raise InvalidInput(
        f"The {kind} credential is malformed; expected an access token without "
        f"whitespace{alternative}. Pass the value exactly as it was issued."
    )


def _check_google_credential(fields: dict[str, Any]) -> dict[str, Any]:
    from .google_sign_in import load_credentials

    try:
        load_credentials(fields)
    except ValueError, TypeError, KeyError, AttributeError:
        raise InvalidInput(
            "The GOOGLE_DRIVE credential has missing or invalid fields; expected a service "
            "account's key file, or JSON with an authorized user's `client_id`, `client_secret` "
            "and `refresh_token`."
        ) from None
    return fields


def _check_microsoft_credential(fields: dict[str, Any]) -> dict[str, Any]:
    checked = {}
    for name, aliases in _MICROSOFT_NAMES.items():
        value = next((fields[alias] for alias in aliases if alias in fields), None)
        if not isinstance(value, str) or not value.strip():
            raise InvalidInput(
                f"The SHAREPOINT credential lacks {name}. Pass JSON with non-empty strings for "
                f"{', '.join(_MICROSOFT_NAMES)}."
            )
        checked[name] = value.strip()
    authority = str(fields.get("authority", "https://login.microsoftonline.com"))
    if not authority.startswith("https://"):
        raise InvalidInput(
            "`authority` in the SHAREPOINT credential must be an https URL, such as "
            "https://login.microsoftonline.com."
        )
    return checked | {"authority": authority.rstrip("/").removesuffix(f"/{checked['tenant_id']}")}
