"""Text extraction from PDF, DOCX, XLSX, PPTX, HTML, Markdown, CSV and plain text files."""

import asyncio
from pathlib import PurePath

from ...core.errors import InvalidInput, LimitExceeded
from ...core.values import sanitize_json
from .. import encodings
from .isolation import parse_in_child
from .limits import MAX_FILE_BYTES, format_mebibytes
from .text import Document, build_document, decode_text

_FORMATS_BY_SUFFIX = {
    **{f".{name.lower()}": name for name in ("PDF", "DOCX", "XLSX", "PPTX", "HTML")},
    **{".htm": "HTML", ".xhtml": "HTML"},
}
_ZIP_SIGNATURE = b"PK\x03\x04"
_UNSUPPORTED_SUFFIXES = {
    *(".doc", ".rtf", ".odt", ".pages", ".epub", ".mht", ".mhtml"),
    *(".xls", ".xlsb", ".ods", ".numbers", ".ppt", ".odp"),
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".heic", ".tif", ".tiff"),
    *(".zip", ".gz", ".exe", ".mp3", ".mp4"),
}


async def extract_text(name: str, data: bytes, encoding: str | None = None) -> str:
    """Return the text of a file. Raise `InvalidInput` or `LimitExceeded` if it cannot be read."""
    return (await read_document(name, data, encodings.normalize_encoding(encoding))).text


async def read_document(name: str, data: bytes, charset: str | None = None) -> Document:
    """Return the text and title of a file. `charset` is the label from an HTTP header, if any."""
    try:
        return await _parse_file(PurePath(name.strip()).suffix.lower(), data, charset)
    except (InvalidInput, LimitExceeded) as error:
        raise type(error)(f'Cannot read "{sanitize_json(name[:100])}": {error}') from None


async def _parse_file(suffix: str, data: bytes, charset: str | None) -> Document:
    if len(data) > MAX_FILE_BYTES:
        raise LimitExceeded(
            f"the file has {len(data):,} bytes, which is larger than "
            f"{format_mebibytes(MAX_FILE_BYTES)}. Split the file."
        )
    if not data:
        raise InvalidInput("the file is empty (0 bytes). Check that it was saved.")
    if file_format := "PDF" if data.startswith(b"%PDF-") else _FORMATS_BY_SUFFIX.get(suffix):
        return await parse_in_child(file_format, data, charset)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InvalidInput(
            f"{suffix} files are not supported. Save the file as PDF, DOCX, XLSX, PPTX, HTML, "
            "Markdown, CSV or plain text."
        )
    if data.startswith(_ZIP_SIGNATURE):  # A download often has no suffix.
        return await parse_in_child("DOCX, XLSX or PPTX", data, charset)
    return await asyncio.to_thread(lambda: build_document(decode_text(data, charset)))
