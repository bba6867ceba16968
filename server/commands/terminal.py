"""Command input and output. Status messages go to standard error, so results can be piped."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def sanitize_for_terminal(text: str) -> str:
    """Replace the control characters in `text`, so that it cannot inject escape sequences."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text.replace("\r\n", "\n"))


def print_status(text: str) -> None:
    print(sanitize_for_terminal(text), file=sys.stderr)


def write_output(text: str) -> None:
    """Write `text` to standard output as UTF-8, sanitising it only for a terminal."""
    output = sanitize_for_terminal(text) if sys.stdout.isatty() else text
    sys.stdout.buffer.write(output.encode())
    sys.stdout.buffer.flush()


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def open_input(file: Path) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a seekable binary stream and a display name for `file`. "-" is standard input."""
    is_stdin = str(file) == "-"
    with nullcontext(sys.stdin.buffer) if is_stdin else file.open("rb") as data:
        if not is_stdin and data.seekable():
            yield data, file.name
            return
        with TemporaryFile() as copy:
            shutil.copyfileobj(data, copy)
            yield copy, "Imported conversation"


@contextmanager
def show_progress_bar(label: str, *, enabled: bool = True) -> Iterator[Callable[[float], None]]:
    if not (enabled and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=1)
        yield lambda fraction: progress.update(task, completed=fraction)
