"""Decoding and normalizing the text of a document."""

from dataclasses import dataclass

import webencodings

from ...core.errors import InvalidInput, LimitExceeded
from ...core.values import sanitize_json
from .. import encodings
from .limits import MAX_TEXT_CHARACTERS


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    title: str = ""


def decode_text(data: bytes, charset: str | None = None) -> str:
    """Decode `data` by its byte-order mark, or else by `charset`, or else as UTF-8."""
    encoding = encodings.find_encoding(charset or "") or webencodings.UTF8
    try:
        text, _ = webencodings.decode(data, encoding, errors="strict")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"line {line} is not valid {error.encoding.upper()}. The file is in another encoding, "
            "such as a Windows code page, or is not text. Save it as UTF-8, or upload it "
            "with its `encoding`, such as windows-1252 or shift_jis."
        ) from None
    # An isolated NUL is replaced later. Many NULs indicate binary data or UTF-16.
    if text.count("\0") > 1 + len(text) // 100:
        raise InvalidInput(
            "the file is binary, or UTF-16 with no byte-order mark. Save it as UTF-8 text, or "
            "upload it with its `encoding`, such as utf-16le."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_length(character_count: int) -> None:
    if character_count > MAX_TEXT_CHARACTERS:
        raise LimitExceeded(
            f"the text has more than {MAX_TEXT_CHARACTERS:,} characters. Split the file."
        )


def build_document(text: str, title: str = "") -> Document:
    text = text.rstrip().lstrip("\n")
    if not text:
        raise InvalidInput("the extracted text is empty. Check that the file contains text.")
    check_length(len(text))
    return Document(sanitize_json(text), sanitize_json(title))
