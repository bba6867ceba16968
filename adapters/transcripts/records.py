"""Streaming the values of a JSON array or of JSON Lines, one in memory at a time.

The standard library parses each value. Unlike streaming parsers, it preserves lone surrogates and
integers of any size, and reports the position of an error.
"""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from itertools import chain, count
from typing import Any, NamedTuple

from ...core.errors import InvalidInput
from .. import encodings

_decode_json = json.JSONDecoder().raw_decode
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_LINE_END = re.compile("\n")
_INDENTED_OBJECT = re.compile(r"\{[ \r]*\n\s")
# An error within this distance of the buffer's end may be caused by a truncated token.
_MAX_TOKEN_LENGTH = 16
_PARSE_ERRORS = (ValueError, RecursionError)
# Common errors in hand-written JSON, keyed by the text at the error position.
_SYNTAX_HINTS = {
    ("```",): "a Markdown code fence",
    ("//", "/*", "#"): "a comment",
    ("'", "“"): "text must be in straight double quotes",
    ("\r", "\n"): "the line ends inside quotes",
}


class Record(NamedTuple):
    line: int
    # The number of the top-level array that contains the value, or 0 for none.
    array: int
    value: Any = None
    error: str | None = None
    characters: int = 0


def check_readable(group: list[Record]) -> None:
    if unreadable := next((record for record in group if record.error), None):
        raise InvalidInput(f"The entry on line {unreadable.line} is unreadable. {unreadable.error}")


def read_records(chunks: Iterator[bytes], encoding: str | None) -> Iterator[Record]:
    """Yield each top-level value or array item. JSON Lines resumes after an invalid line."""
    scanner = _JsonScanner(chunks, encoding)
    # In a file that begins with an object, an array is one more line of JSON Lines.
    arrays = count(1) if scanner.peek_character() == "[" else None
    while first := scanner.peek_character():
        start, array = scanner.line, 0
        try:
            if arrays and first == "[":
                for record in _read_array_items(scanner, next(arrays)):
                    array = record.array
                    yield record
            else:
                yield scanner.read_record(0)
        except _PARSE_ERRORS as error:
            cause = _describe_error(error, *scanner.origin)
            is_single_line = scanner.line == start and not scanner.matches_pattern(_INDENTED_OBJECT)
            if (array or not is_single_line) and not _is_truncated(error):
                cause += f" The rest of the {'line' if is_single_line else 'file'} was not read."
            yield Record(scanner.line, array, error=cause)
            if is_single_line:
                yield from _read_remaining_lines(scanner)
            return


def _read_array_items(scanner: _JsonScanner, array: int) -> Iterator[Record]:
    scanner.consume_character("[")
    while scanner.peek_character() != "]":
        yield scanner.read_record(array)
        if scanner.peek_character() != "]":
            scanner.consume_character(",")
    scanner.consume_character("]")


def _read_remaining_lines(scanner: _JsonScanner) -> Iterator[Record]:
    scanner.skip_line()
    while scanner.peek_character():
        line, column = scanner.line, scanner.column
        try:
            line_text = scanner.read_line().rstrip()
            yield Record(line, 0, json.loads(line_text), characters=len(line_text))
        except _PARSE_ERRORS as error:
            yield Record(line, 0, error=_describe_error(error, line, column))


def _describe_error(error: Exception, line: int, column: int) -> str:
    """Return a message for `error`, which occurred in text that starts at `line` and `column`."""
    if isinstance(error, RecursionError):
        return "The JSON is nested too deeply for the parser's recursion limit."
    if not isinstance(error, json.JSONDecodeError):
        return f"A JSON integer has too many digits; the limit is {sys.get_int_max_str_digits():,}."
    column = error.colno + (column - 1 if error.lineno == 1 else 0)
    position = f"line {line + error.lineno - 1}, column {column}"
    if _is_truncated(error):
        return f"The JSON is truncated at {position}."
    return f"Invalid JSON at {position}: {_get_syntax_hint(error)}."


def _get_syntax_hint(error: json.JSONDecodeError) -> str:
    after = error.doc[error.pos : error.pos + _MAX_TOKEN_LENGTH]
    hints = (hint for start, hint in _SYNTAX_HINTS.items() if after.startswith(start))
    return next(hints, error.msg.removesuffix(" at").lower())


def _is_truncated(error: Exception) -> bool:
    return isinstance(error, json.JSONDecodeError) and (
        error.pos >= len(error.doc) or error.msg.startswith("Unterminated string")
    )


def _create_decoder(head: bytes, encoding: str | None) -> codecs.IncrementalDecoder:
    """Return a decoder for the Unicode encoding detected in `head`, or else for `encoding`."""
    detected = json.detect_encoding(head)
    if detected == "utf-8" and (declared := encodings.find_encoding(encoding or "")):
        return declared.codec_info.incrementaldecoder("surrogatepass")
    return codecs.getincrementaldecoder(detected)("surrogatepass")


class _JsonScanner:
    """A scanner with a sliding buffer over the decoded text of a file."""

    def __init__(self, chunks: Iterator[bytes], encoding: str | None) -> None:
        head = next(chunks, b"")
        self._chunks = chain([head], chunks)
        self._decoder = _create_decoder(head, encoding)
        self._buffer = ""
        self._offset = 0
        # The line and column at which the buffer begins.
        self.origin = (1, 1)
        self.line = self.column = 1

    def peek_character(self) -> str:
        """Move to the next character that is not a space and return it, or "" at the end."""
        while not (match := _NOT_SPACE.search(self._buffer, self._offset)):
            self._advance_to(len(self._buffer))
            if not self._fill_buffer():
                return ""
        self._advance_to(match.start())
        return match[0]

    def matches_pattern(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self._buffer, self._offset))

    def consume_character(self, character: str) -> None:
        if self.peek_character() != character:
            raise json.JSONDecodeError(f"Expecting '{character}'", self._buffer, self._offset)
        self._advance_to(self._offset + 1)

    def read_record(self, array: int) -> Record:
        while True:
            try:
                value, end = _decode_json(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                may_be_truncated = (
                    _is_truncated(error) or len(self._buffer) - error.pos < _MAX_TOKEN_LENGTH
                )
                if not (may_be_truncated and self._fill_buffer()):
                    raise
            else:
                record = Record(self.line, array, value, characters=end - self._offset)
                self._advance_to(end)
                return record

    def read_line(self) -> str:
        return "".join(self._scan_line())

    def skip_line(self) -> None:
        for _ in self._scan_line():
            pass

    def _scan_line(self) -> Iterator[str]:
        while True:
            match = _LINE_END.search(self._buffer, self._offset)
            end = match.start() if match else len(self._buffer)
            yield self._buffer[self._offset : end]
            self._advance_to(end)
            if match or not self._fill_buffer():
                return

    def _advance_to(self, offset: int) -> None:
        last_break = self._buffer.rfind("\n", self._offset, offset)
        if last_break < 0:
            self.column += offset - self._offset
        else:
            self.line += self._buffer.count("\n", self._offset, offset)
            self.column = offset - last_break
        self._offset = offset

    def _fill_buffer(self) -> bool:
        """Discard consumed text, and at least double the buffer so that reparsing is linear."""
        pieces = [self._buffer[self._offset :]]
        needed_length = len(pieces[0])
        for chunk in self._chunks:
            try:
                pieces.append(self._decoder.decode(chunk))
            except UnicodeDecodeError as error:
                line = self.line + sum(piece.count("\n") for piece in pieces)
                line += error.object.count(b"\n", 0, error.start)
                raise InvalidInput(
                    f"Line {line} is not {error.encoding.upper()} text. Import a ZIP archive or "
                    "UTF-8 JSON, or pass the file's `encoding`, such as windows-1252."
                ) from None
            if (needed_length := needed_length - len(pieces[-1])) < 0:
                break
        if len(pieces) == 1:
            return False
        self._buffer, self._offset, self.origin = "".join(pieces), 0, (self.line, self.column)
        return True
