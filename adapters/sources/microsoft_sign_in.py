"""Microsoft Graph access tokens, issued and renewed by MSAL."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx
from msal import ConfidentialClientApplication

from .tokens import RequestSender


def create_token_provider(
    fields: dict[str, Any], endpoint: str, send: RequestSender
) -> Callable[[], str]:
    def send_request(
        method: str, url: str, params: Any = None, data: Any = None, headers: Any = None, **_: Any
    ) -> httpx.Response:
        return send(httpx.Request(method, url, params=params or None, data=data, headers=headers))

    application = ConfidentialClientApplication(
        fields["client_id"],
        client_credential=fields["client_secret"],
        authority=f"{fields['authority']}/{fields['tenant_id']}",
        instance_discovery=False,
        http_client=SimpleNamespace(
            get=partial(send_request, "GET"), post=partial(send_request, "POST")
        ),
    )
    scopes = [str(httpx.URL(endpoint).join("/.default"))]
    return lambda: (application.acquire_token_for_client(scopes) or {})["access_token"]
