"""Converting a downloaded file to a `Page`, with an LRU cache of parsed documents."""

import asyncio
from hashlib import sha256

from cachetools import LRUCache

from ...core.errors import InvalidInput, LimitExceeded, SourceFailed
from ..documents import read_document
from ..documents.text import Document
from .kinds import Page

MAX_CACHED_DOCUMENTS = 256
MAX_CACHED_CHARACTERS = 100_000

_OFFICE = "application/vnd.openxmlformats-officedocument"
XLSX = f"{_OFFICE}.spreadsheetml.sheet"
_SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "application/pdf": ".pdf",
    f"{_OFFICE}.wordprocessingml.document": ".docx",
    f"{_OFFICE}.presentationml.presentation": ".pptx",
    XLSX: ".xlsx",
}

# A source is usually unchanged when it is read again, and a parser's process is slow to start.
_document_cache = LRUCache[tuple[str, str | None, bytes], Document](MAX_CACHED_DOCUMENTS)


async def parse_download(
    name: str, data: bytes, suffix: str = "", charset: str | None = None
) -> Page:
    """Parse `data` in the format `suffix`, if the service reports one, or else that of `name`."""
    typed_name = name if name.lower().endswith(suffix) else name + suffix
    try:
        document = await _read_cached_document(typed_name, data, charset)
    except (InvalidInput, LimitExceeded) as error:
        raise SourceFailed(str(error)) from None
    return Page(document.title or name, document.text)


async def _read_cached_document(name: str, data: bytes, charset: str | None) -> Document:
    cache_key = (name, charset, (await asyncio.to_thread(sha256, data)).digest())
    document = _document_cache.get(cache_key) or await read_document(name, data, charset)
    if len(document.text) + len(document.title) <= MAX_CACHED_CHARACTERS:
        _document_cache[cache_key] = document
    return document


def get_suffix(media_type: str) -> str:
    """Return the file suffix for `media_type`, or "" if the file name must determine the format."""
    return _SUFFIXES.get(media_type.partition(";")[0].strip().lower(), "")
