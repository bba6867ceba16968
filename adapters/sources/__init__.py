"""Reads live blocks from the web, GitHub, HubSpot, SharePoint and Google Drive.

The HTTP and authentication libraries load on first use, so importing this package is cheap.
"""

import asyncio
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from .credentials import check_credential
from .kinds import MAX_LINK_CHARACTERS, Page, check_endpoints

if TYPE_CHECKING:
    from .reader import SourceReader

__all__ = ["MAX_LINK_CHARACTERS", "Page", "Sources", "check_credential"]


class Sources:
    """A facade that creates its `SourceReader` on first use.

    `allowed_hosts` lists private hosts that may be fetched. `endpoints` maps a kind to its API URL.
    """

    def __init__(
        self, allowed_hosts: Sequence[str] = (), endpoints: Mapping[str, str] | None = None
    ) -> None:
        self._settings = (tuple(allowed_hosts), check_endpoints(endpoints or {}))
        self._reader: SourceReader | None = None
        self._creation_lock = asyncio.Lock()

    async def fetch_page(self, kind: str, link: str, credential: str | None) -> Page:
        """Fetch `link`. Raise `InvalidInput` for a malformed link, and otherwise `SourceFailed`."""
        async with self._creation_lock:
            reader = self._reader = self._reader or await asyncio.to_thread(self._create_reader)
        return await reader.fetch_page(kind, link, credential)

    async def aclose(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            await reader.aclose()

    def _create_reader(self) -> SourceReader:
        return import_module(".reader", __name__).SourceReader(*self._settings)
