"""Finding the JSON in a file, which may be a zip or contain nested zips."""

import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import PureWindowsPath
from tempfile import TemporaryFile
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ...core.errors import Failure, InvalidInput
from .conversations import NoConversations, ReadResult, read_conversations
from .import_limits import ImportLimits
from .records import read_records

Progress = Callable[[float], None]

_CHUNK_BYTES = 1 << 20
_MAX_ZIP_DEPTH = 3
_ENCRYPTED_FLAG = 0x1
_EXPORT_NAME = re.compile(r"conversations(-\d+)?\.json", re.IGNORECASE)
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".zip")
# The exceptions that zipfile raises for corrupt data.
_CORRUPT_ZIP_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    OverflowError,
)


class ReadOptions(NamedTuple):
    """The options that apply to a file and to every file nested in it."""

    limits: ImportLimits
    encoding: str | None


def read_file(
    file: IO[bytes], name: str, options: ReadOptions, progress: Progress, depth: int = 0
) -> Iterator[ReadResult]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        return _read_zip(file, name, options, progress, depth + 1)
    options.limits.add_count("bytes", size)
    return _read_json(file, name, size, options, progress)


def _read_json(
    file: IO[bytes], name: str, size: int, options: ReadOptions, progress: Progress
) -> Iterator[ReadResult]:
    def read_chunks() -> Iterator[bytes]:
        while chunk := file.read(_CHUNK_BYTES):
            options.limits.count_chunk(chunk)
            yield chunk
            progress(min(file.tell() / size, 1.0))

    return read_conversations(read_records(read_chunks(), options.encoding), _parse_path(name).stem)


def _read_zip(
    file: IO[bytes], name: str, options: ReadOptions, progress: Progress, depth: int
) -> Iterator[ReadResult]:
    if depth > _MAX_ZIP_DEPTH:
        raise InvalidInput(
            f"The ZIP archive is nested {depth} levels deep; the limit is {_MAX_ZIP_DEPTH}. "
            "Extract the outer archive first."
        )
    try:
        archive = ZipFile(file)
    except _CORRUPT_ZIP_ERRORS:
        raise InvalidInput("The ZIP archive is corrupt or truncated. Download it again.") from None
    members = _select_members(archive.infolist())
    total_bytes = sum(member.file_size for member in members)
    # zipfile never reads past a member's declared size, so that size can be trusted.
    options.limits.add_count("bytes", total_bytes)
    has_results, bytes_read = False, 0
    for member in members:
        member_progress = _scale_progress(progress, bytes_read, member.file_size, total_bytes)
        bytes_read += member.file_size
        try:
            for outcome in _read_member(archive, member, name, options, member_progress, depth):
                has_results = True
                yield _prefix_failure(member, outcome)
        except InvalidInput as error:
            # Exports also contain account details and attachments, which are skipped silently.
            if isinstance(error, NoConversations) and not _is_export(member):
                continue
            if len(members) == 1 and not has_results:
                raise InvalidInput(f"{member.filename[-100:]}: {error}") from None
            has_results = True
            yield _prefix_failure(member, error.failure)
    if not has_results:
        raise NoConversations(
            "The ZIP archive contains no conversations.json and no JSON of chat messages. Import "
            "an archive that contains one of them."
        )


def _read_member(
    archive: ZipFile,
    member: ZipInfo,
    name: str,
    options: ReadOptions,
    progress: Progress,
    depth: int,
) -> Iterator[ReadResult]:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise InvalidInput(
            "The ZIP member is encrypted with a password. Extract the archive first."
        )
    # zipfile unpacks its other methods without a bound on memory.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise InvalidInput(
            f"The ZIP member uses compression method {member.compress_type}; expected 0 (stored) "
            "or 8 (Deflate). Extract the archive first."
        )
    if not _is_export(member):
        name = member.filename
    try:
        if member.header_offset < 0:
            raise BadZipFile
        with archive.open(member) as file:
            if not file.peek(2).startswith(b"PK"):  # pyright: ignore[reportAttributeAccessIssue]
                yield from _read_json(file, name, member.file_size, options, progress)
                return
            # ZipFile seeks backwards, and each such seek decompresses a nested zip from its start.
            with TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                yield from _read_zip(copy, name, options, progress, depth + 1)
    except _CORRUPT_ZIP_ERRORS:
        raise InvalidInput(
            "The ZIP member is corrupt or truncated. Download the archive again."
        ) from None


def _select_members(members: list[ZipInfo]) -> list[ZipInfo]:
    """Return the export's conversation files if there are any, or else all JSON and zip members."""
    candidates = [
        member
        for member in sorted(members, key=lambda member: member.filename)
        if member.filename.lower().endswith(_SUFFIXES)
        # macOS adds a "._name" file of attributes for each file that it zips.
        and not _parse_path(member.filename).name.startswith("._")
    ]
    return [member for member in candidates if _is_export(member)] or candidates


def _is_export(member: ZipInfo) -> bool:
    return bool(_EXPORT_NAME.fullmatch(_parse_path(member.filename).name))


def _parse_path(name: str) -> PureWindowsPath:
    """Parse `name` as a Windows path, which accepts both kinds of separator."""
    return PureWindowsPath(name)


def _scale_progress(progress: Progress, start: int, size: int, total: int) -> Progress:
    return lambda fraction: progress((start + fraction * size) / total)


def _prefix_failure(member: ZipInfo, outcome: ReadResult) -> ReadResult:
    if isinstance(outcome, Failure):
        return Failure(outcome.code, f"{member.filename[-100:]}: {outcome.message}")
    return outcome
