"""URL blocks: a web page, or a document on the web."""

import httpx

from .client import SourceClient
from .files import get_suffix, parse_download
from .kinds import Page


async def fetch_page(client: SourceClient, link: httpx.URL) -> Page:
    response = await client.request_path(str(link), headers={"Accept": "text/html, */*;q=0.8"})
    # The name comes from `link`, because the URL after a redirect may contain a signature.
    name = link.path.rstrip("/").rpartition("/")[2] or link.host
    suffix = get_suffix(response.headers.get("Content-Type", ""))
    return await parse_download(name, response.content, suffix, response.charset_encoding)
