"""Reading conversations from chat product exports, message files and Threadfold archives."""

from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO

from ...core.errors import Failure
from ...core.transcript import RawArchive, Transcript
from .. import encodings
from .files import ReadOptions, read_file
from .import_limits import ImportLimits


def read_transcripts(
    file: BinaryIO,
    name: str,
    *,
    encoding: str | None = None,
    limits: Mapping[str, int] | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Iterator[Transcript | RawArchive | Failure]:
    """Yield each conversation in the seekable `file`, or a `Failure` for an unreadable one.

    Raise `InvalidInput` if the file contains no conversations, and `LimitExceeded` if it exceeds
    `limits`. `progress` receives the fraction of the file that has been read, from 0 to 1.
    """
    counter = ImportLimits(limits or {})
    for outcome in read_file(
        file, name, ReadOptions(counter, encodings.normalize_encoding(encoding)), progress
    ):
        counter.count_conversation(outcome)
        yield outcome
    progress(1.0)
