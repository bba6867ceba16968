"""REPOSITORY blocks: a GitHub repository, or one of its directories or files."""

import asyncio
import re
from urllib.parse import quote

import httpx

from ...core.errors import InvalidInput, SourceFailed
from ..documents.limits import format_mebibytes
from .archive import extract_archive_text
from .client import SourceClient
from .files import parse_download
from .kinds import Page
from .network import ResponseTooLarge

MAX_ARCHIVE_BYTES = 50 << 20
MAX_REF_SEGMENTS = 8

_LINK = re.compile(r"/([\w-]+/[\w.-]+?)(?:\.git)?(?:/(tree|blob|commit)/(.+?))?/?", re.ASCII)


async def fetch_page(client: SourceClient, link: httpx.URL) -> Page:
    # GitHub's API is on api.HOST, and GitHub Enterprise Server's is on HOST itself.
    site = httpx.URL(client.endpoint).host.removeprefix("api.")
    parts = _LINK.fullmatch(link.path)
    is_known_site = link.host.removeprefix("www.") in (site, "github.com")
    if not parts or not is_known_site or {".", ".."} & set(link.path.split("/")):
        raise InvalidInput(
            f"`source` ({(link.host + link.path)[:100]!r}) is not the URL of a GitHub repository, "
            "directory or file. Use https://github.com/OWNER/REPO or "
            "https://github.com/OWNER/REPO/tree/REF/PATH."
        )
    repository, view, ref_and_path = parts.groups()
    api = f"/repos/{repository}"
    commit, path = (
        await _resolve_ref(client, api, ref_and_path.split("/")) if ref_and_path else ("", "")
    )
    title = f"{repository}/{path}".rstrip("/")
    if view == "blob" and path:
        response = await client.request_path(
            f"{api}/contents/{quote(path)}",
            params={"ref": commit},
            headers={"Accept": "application/vnd.github.raw+json"},
        )
        # In a repository, HTML is source code.
        suffix = ".txt" if path.lower().endswith((".html", ".htm", ".xhtml")) else ""
        return await parse_download(title, response.content, suffix)
    try:
        response = await client.request_path(
            f"{api}/zipball/{commit}".rstrip("/"), max_bytes=MAX_ARCHIVE_BYTES
        )
    except ResponseTooLarge:
        raise SourceFailed(
            f"The ZIP archive of {repository[:100]} is larger than "
            f"{format_mebibytes(MAX_ARCHIVE_BYTES)}. Use the URLs of single files."
        ) from None
    return Page(title, await asyncio.to_thread(extract_archive_text, response.content, path))


async def _resolve_ref(client: SourceClient, api: str, segments: list[str]) -> tuple[str, str]:
    """Split `segments` into a commit and a path. A ref can contain slashes, so try each prefix."""
    for end in range(1, min(len(segments), MAX_REF_SEGMENTS) + 1):
        response = await client.request_path(
            f"{api}/commits/{quote('/'.join(segments[:end]), safe='')}",
            headers={"Accept": "application/vnd.github.sha"},
            allowed_statuses=(422,),
        )
        if response.is_success:
            return quote(response.text.strip()), "/".join(segments[end:])
    raise SourceFailed(
        f"No branch, tag or commit of the repository matches {'/'.join(segments)[:100]!r}. Check "
        "the ref in `source`."
    )
