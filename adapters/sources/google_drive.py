"""GOOGLE_DRIVE blocks: a Doc, a Sheet, Slides, or a stored file."""

import re

import httpx

from ...core.errors import InvalidInput, SourceFailed
from .client import SourceClient
from .files import XLSX, get_suffix, parse_download
from .kinds import Page

_NATIVE_TYPE_PREFIX = "application/vnd.google-apps."
_EXPORT_TYPES = {"document": "text/markdown", "spreadsheet": XLSX, "presentation": "text/plain"}
# A published copy, at /d/e/…, has an id that the API does not know.
_ID_IN_PATH = re.compile(r"/d/(?!e/)([^/]+)")
_ID = re.compile(r"[\w-]+", re.ASCII)
# A Doc's Markdown ends with each of its pictures in base64.
_EMBEDDED_IMAGE = re.compile(rb"^\[image\d+\]: <data:.*", re.MULTILINE)


async def fetch_page(client: SourceClient, link: httpx.URL) -> Page:
    path_match = _ID_IN_PATH.search(link.path)
    file_id = path_match[1] if path_match else link.params.get("id", "")
    if link.host not in ("docs.google.com", "drive.google.com") or not _ID.fullmatch(file_id):
        raise InvalidInput(
            f"`source` (host {link.host[:100]}) is not the URL of a Google Doc, Sheet, Slides or "
            "Drive file; expected docs.google.com or drive.google.com, and a file id. For a "
            "published page, add a URL block."
        )
    resource_key = link.params.get("resourcekey", "")
    headers = (
        {"X-Goog-Drive-Resource-Keys": f"{file_id}/{resource_key}"}
        if _ID.fullmatch(resource_key)
        else {}
    )

    async def request_file(path: str = "", **params: str) -> httpx.Response:
        return await client.request_path(f"/files/{file_id}{path}", params=params, headers=headers)

    file = (await request_file(fields="name,mimeType", supportsAllDrives="true")).json()
    name, media_type = file["name"], file["mimeType"]
    if not media_type.startswith(_NATIVE_TYPE_PREFIX):
        download = await request_file(alt="media", supportsAllDrives="true")
        return await parse_download(name, download.content, get_suffix(media_type))
    native_type = media_type.removeprefix(_NATIVE_TYPE_PREFIX)
    if native_type not in _EXPORT_TYPES:
        raise SourceFailed(
            f"`source` is a Google {native_type[:100]}, which cannot be exported. Use the URL of a "
            "Doc, Sheet, Slides or Drive file."
        )
    exported = await request_file("/export", mimeType=_EXPORT_TYPES[native_type])
    if native_type == "spreadsheet":
        return await parse_download(name, exported.content, ".xlsx")
    return await parse_download(name, _EMBEDDED_IMAGE.sub(b"", exported.content), ".txt")
