"""Fetching a source URL with its service's adapter, within a timeout."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

import httpx

from ...core.errors import InvalidInput, SourceFailed
from ...core.values import sanitize_json
from . import github, google_drive, hubspot, sharepoint, web
from .client import SourceClient, TokenRejected
from .kinds import DEFAULT_ENDPOINTS, MAX_LINK_CHARACTERS, Page
from .network import Network
from .tokens import TokenCache

FETCH_TIMEOUT_SECONDS = 30
MAX_TITLE_CHARACTERS = 200

_FETCHERS = {
    "URL": web.fetch_page,
    "REPOSITORY": github.fetch_page,
    "HUBSPOT": hubspot.fetch_page,
    "SHAREPOINT": sharepoint.fetch_page,
    "GOOGLE_DRIVE": google_drive.fetch_page,
}


class SourceReader:
    def __init__(self, allowed_hosts: Sequence[str], endpoints: Mapping[str, str]) -> None:
        self._network = Network(allowed_hosts)
        self._endpoints = endpoints
        self._tokens = TokenCache()

    async def fetch_page(self, kind: str, link: str, credential: str | None) -> Page:
        if kind not in _FETCHERS:
            raise InvalidInput(f"{kind} is not a live kind. Use one of {', '.join(_FETCHERS)}.")
        url = _parse_link(link)
        custom_endpoint = self._endpoints.get(kind)
        client = SourceClient(
            self._network,
            kind,
            endpoint=custom_endpoint or DEFAULT_ENDPOINTS.get(kind, ""),
            # A configured endpoint may be a private host, which only its own kind may access.
            trusted_host=httpx.URL(custom_endpoint).host if custom_endpoint else None,
            get_token=partial(self._tokens.get_token, credential),
        )
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
                page = await _FETCHERS[kind](client, url)
        except TimeoutError:
            raise SourceFailed(
                f"The request to {url.host} timed out after {FETCH_TIMEOUT_SECONDS} seconds. Retry "
                "later."
            ) from None
        except TokenRejected as error:
            self._tokens.evict_token(kind, credential)
            raise SourceFailed(str(error)) from None
        except ValueError, LookupError, TypeError, AttributeError:
            raise SourceFailed(
                f"The response for {url.host} is not in the format that {kind} blocks require. "
                "Check `source`, and THREADFOLD_SOURCE_ENDPOINTS if it is set."
            ) from None
        title = " ".join(page.title.split())[:MAX_TITLE_CHARACTERS]
        return Page(sanitize_json(title or url.host), sanitize_json(page.text))

    async def aclose(self) -> None:
        self._tokens.close()
        await self._network.aclose()


def _parse_link(link: str) -> httpx.URL:
    link = link.strip()
    if len(link) > MAX_LINK_CHARACTERS:
        raise InvalidInput(
            f"`source` has {len(link):,} characters, but the limit is {MAX_LINK_CHARACTERS:,}. Use "
            "a shorter URL."
        )
    malformed_error = InvalidInput(
        "`source` is not a valid http or https URL. Use the form https://HOST/PATH."
    )
    # Browsers hide the scheme, so people leave it out.
    lacks_scheme = "://" not in link.partition("?")[0]
    try:
        url = httpx.URL(f"https://{link}" if lacks_scheme else link)
        host = url.host
    except httpx.InvalidURL, ValueError:
        raise malformed_error from None
    if url.scheme not in ("http", "https") or not host or "%" in host:
        raise malformed_error
    if (lacks_scheme and "." not in host) or not 0 <= (url.port or 0) <= 65535:
        raise malformed_error
    if url.userinfo:
        raise InvalidInput(
            "`source` contains a user name or password. Remove the credentials from the URL."
        )
    return url
