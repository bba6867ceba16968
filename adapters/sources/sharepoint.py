"""SHAREPOINT blocks: a shared file, through Microsoft Graph."""

import re
from base64 import urlsafe_b64encode
from urllib.parse import quote

import httpx

from ...core.errors import InvalidInput
from ..documents.limits import MAX_FILE_BYTES
from .client import SourceClient
from .files import parse_download
from .kinds import Page

_HOST = re.compile(r".+\.sharepoint(-mil)?\.(com|us|cn|de)|1drv\.ms|onedrive\.live\.com")
_PDF_CONVERSION_SUFFIXES = (".doc", ".rtf", ".odt", ".ppt", ".odp", ".xls", ".ods")
# A deck that is too large to fetch is often small enough as a PDF.
_LARGE_PDF_CONVERSION_SUFFIXES = (".pptx", ".xlsx")
# This header redeems the link for one request, without granting permanent access.
_HEADERS = {"Prefer": "redeemSharingLinkIfNecessary"}


async def fetch_page(client: SourceClient, link: httpx.URL) -> Page:
    if not _HOST.fullmatch(link.host) or (link.path == "/" and not link.query):
        raise InvalidInput(
            f"`source` (host {link.host[:100]}) is not the URL of a SharePoint or OneDrive file. "
            'Use the file\'s sharing URL, from its "Copy link" button.'
        )
    share_id = urlsafe_b64encode(str(link).encode()).decode().rstrip("=")
    api = f"/shares/u!{share_id}/driveItem"
    item = (await client.request_path(api, headers=_HEADERS)).json()
    name = item["name"]
    if "file" not in item:
        raise InvalidInput(
            "`source` is the URL of a directory or a site; expected a file. Use the sharing URL of "
            "one file."
        )
    is_large = item.get("size", 0) > MAX_FILE_BYTES
    if name.lower().endswith(_PDF_CONVERSION_SUFFIXES + _LARGE_PDF_CONVERSION_SUFFIXES * is_large):
        drive, file = quote(item["parentReference"]["driveId"]), quote(item["id"])
        pdf = await client.request_path(
            f"/drives/{drive}/items/{file}/content", params={"format": "pdf"}
        )
        return await parse_download(name, pdf.content, ".pdf")
    return await parse_download(
        name, (await client.request_path(f"{api}/content", headers=_HEADERS)).content
    )
