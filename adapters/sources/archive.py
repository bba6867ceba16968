"""Converting a zipped repository to one text, with each source file under its path."""

import stat
import zlib
from io import BytesIO
from zipfile import BadZipFile, ZipFile, ZipInfo

from ...core.errors import InvalidInput, SourceFailed
from ..documents.limits import MAX_TEXT_CHARACTERS, MAX_UNCOMPRESSED_BYTES
from ..documents.text import decode_text

MAX_SOURCE_FILE_BYTES = 256 << 10

_GENERATED_SUFFIXES = (
    ".lock",
    "-lock.json",
    "-lock.yaml",
    "go.sum",
    ".min.js",
    ".min.css",
    ".map",
    ".svg",
)


def extract_archive_text(data: bytes, directory: str) -> str:
    try:
        with ZipFile(BytesIO(data)) as archive:
            return _concatenate_files(archive, _list_files(archive, directory))
    except BadZipFile, zlib.error, EOFError:
        raise SourceFailed(
            "The repository's ZIP archive is corrupt or truncated. Retry later."
        ) from None


def _list_files(archive: ZipFile, directory: str) -> dict[str, ZipInfo]:
    # GitHub puts all files in one top-level directory that is named after the commit.
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    files = {
        path: entry
        for path, entry in sorted(entries.items())
        if not entry.is_dir() and (not directory or f"{path}/".startswith(f"{directory}/"))
    }
    if not files:
        raise SourceFailed(
            f"The repository has no files at /{directory[:100]}. Check the path in `source`."
        )
    return files


def _concatenate_files(archive: ZipFile, files: dict[str, ZipInfo]) -> str:
    sections = []
    length = unpacked = 0
    for path, entry in files.items():
        text = None
        if _is_source_file(path, entry):
            unpacked += entry.file_size
            text = _read_text_file(archive, entry)
        sections.append(f"==> {path} (left out) <==" if text is None else f"==> {path} <==\n{text}")
        length += len(sections[-1]) + 2
        if length > MAX_TEXT_CHARACTERS or unpacked > MAX_UNCOMPRESSED_BYTES:
            raise SourceFailed(
                f"The files at `source` contain more than {MAX_TEXT_CHARACTERS:,} characters. Use "
                "the URL of a smaller directory, or of one file."
            )
    return "\n\n".join(sections)


def _is_source_file(path: str, entry: ZipInfo) -> bool:
    is_link = stat.S_ISLNK(entry.external_attr >> 16)
    return (
        entry.file_size <= MAX_SOURCE_FILE_BYTES
        and not is_link
        and not path.endswith(_GENERATED_SUFFIXES)
    )


def _read_text_file(archive: ZipFile, entry: ZipInfo) -> str | None:
    with archive.open(entry) as file:
        try:
            return decode_text(file.read(MAX_SOURCE_FILE_BYTES)).rstrip()
        except InvalidInput:
            return None
