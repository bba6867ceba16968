"""Google access tokens, issued and renewed by google-auth."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import httpx
from google.auth.credentials import Credentials
from google.oauth2 import credentials as user
from google.oauth2 import service_account

from .tokens import RequestSender

_SCOPES = ["https://www.googleapis.com/auth/drive.readonly"]


def load_credentials(fields: dict[str, Any]) -> Credentials:
    # Other credential types are unsupported, because they can specify files to read and programs to
    # run.
    if fields.get("type") == "service_account":
        return service_account.Credentials.from_service_account_info(fields, scopes=_SCOPES)
    return user.Credentials(
        token=None,
        refresh_token=fields["refresh_token"],
        client_id=fields["client_id"],
        client_secret=fields["client_secret"],
        token_uri=fields.get("token_uri", "https://oauth2.googleapis.com/token"),
    )


def create_token_provider(
    fields: dict[str, Any], _endpoint: str, send: RequestSender
) -> Callable[[], str]:
    credentials = load_credentials(fields)

    def send_request(
        url: str, method: str = "GET", body: Any = None, headers: Any = None, **_: Any
    ) -> SimpleNamespace:
        response = send(httpx.Request(method, url, content=body, headers=headers))
        return SimpleNamespace(
            status=response.status_code, headers=response.headers, data=response.content
        )

    def get_token() -> str:
        if not credentials.valid:
            credentials.refresh(send_request)
        return str(credentials.token)

    return get_token
