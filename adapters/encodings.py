"""Resolving user-supplied labels to text encodings."""

import codecs

import webencodings

from ..core.errors import InvalidInput
from ..core.values import sanitize_json

# Python also lists transformations, such as idna, among its encodings.
_CODE_PAGES = ("cp", "mac-", "iso8859", "utf-16", "utf-32", "utf-8", "euc_", "gb")


def find_encoding(label: str) -> webencodings.Encoding | None:
    """Return the encoding with the WHATWG or Python name `label`, or None."""
    if encoding := webencodings.lookup(label):
        return encoding if encoding.name != "replacement" else None
    try:
        codec = codecs.lookup(label)
    except LookupError, ValueError:
        return None
    web_encoding = webencodings.lookup(codec.name)
    if web_encoding and web_encoding.name != "replacement":
        return web_encoding
    return webencodings.Encoding(codec.name, codec) if codec.name.startswith(_CODE_PAGES) else None


def normalize_encoding(label: str | None) -> str | None:
    """Return the canonical name for `label`, or None if it is empty. Raise if it is unknown."""
    if not label:
        return None
    if encoding := find_encoding(label):
        return encoding.name
    raise InvalidInput(
        f'The encoding "{sanitize_json(label[:40])}" is unknown. Set `encoding` to a label such as '
        "windows-1252 or shift_jis."
    )
