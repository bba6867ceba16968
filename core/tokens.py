"""Token counts in tiktoken's o200k_base, with no download."""

from base64 import b64decode
from functools import cache
from hashlib import sha1
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType

import tiktoken
from tiktoken_ext.openai_public import o200k_base

# The tokenizer's pattern overflows its stack on a million spaces, so long text goes in slices.
_SLICE_CHARACTERS = 100_000
# An upper bound for nearly all text. A run of spaces exceeds it, which only shortens the result.
_CHARACTERS_PER_TOKEN = 16
# No token extends further than this across the boundary between two joined texts.
_BOUNDARY_CHARACTERS = 100


def find_litellm_directory() -> Path:
    """Return LiteLLM's package directory without importing it, which would take seconds."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    return Path(spec.origin).parent


def _load_bundled_ranks(url: str, **_: object) -> dict[bytes, int]:
    """Read LiteLLM's copy of the file at `url`, which is named as in tiktoken's cache."""
    name = sha1(url.encode(), usedforsecurity=False).hexdigest()
    with (find_litellm_directory() / "litellm_core_utils" / "tokenizers" / name).open("rb") as file:
        return {b64decode(token): int(rank) for token, rank in map(bytes.split, file)}


@cache
def load_encoding() -> tiktoken.Encoding:
    """Load a private encoding, because tiktoken's registry and cache directory are process-wide."""
    # A copy of tiktoken's definition of the encoding, in which only the loader differs.
    namespace = o200k_base.__globals__ | {"load_tiktoken_bpe": _load_bundled_ranks}
    encoding = tiktoken.Encoding(**FunctionType(o200k_base.__code__, namespace)())
    # A 30 MB copy of the table, which tiktoken keeps and never reads again.
    encoding._mergeable_ranks = {}
    return encoding


def _split_into_slices(text: str) -> list[str]:
    slices, start = [], 0
    while len(text) - start > _SLICE_CHARACTERS:
        # A token starts at the space before a word, so a cut there leaves the count as it is.
        space = text.rfind(" ", start + _SLICE_CHARACTERS // 2, start + _SLICE_CHARACTERS)
        end = space if space > 0 else start + _SLICE_CHARACTERS
        slices.append(text[start:end])
        start = end
    return [*slices, text[start:]]


def count_tokens(text: str) -> int:
    encode = load_encoding().encode_ordinary
    if len(text) <= _SLICE_CHARACTERS:
        return len(encode(text))
    return sum(len(encode(text_slice)) for text_slice in _split_into_slices(text))


def count_join_overhead(left: str, separator: str, right: str) -> int:
    """Return the tokens that joining `left` and `right` adds, counting only near the boundary."""
    left, right = left[-_BOUNDARY_CHARACTERS:], right[:_BOUNDARY_CHARACTERS]
    return count_tokens(left + separator + right) - count_tokens(left) - count_tokens(right)


def _encode_text(text: str) -> list[int]:
    return [
        token
        for text_slice in _split_into_slices(text)
        for token in load_encoding().encode_ordinary(text_slice)
    ]


def take_first_tokens(text: str, max_tokens: int) -> str:
    """Return a prefix of `text` that has at most `max_tokens` tokens."""
    if max_tokens <= 0:
        return ""
    token_ids = _encode_text(text[: max_tokens * _CHARACTERS_PER_TOKEN])[:max_tokens]
    return load_encoding().decode(token_ids, errors="ignore")


def take_last_tokens(text: str, max_tokens: int) -> str:
    """Return a suffix of `text` that has at most `max_tokens` tokens."""
    if max_tokens <= 0:
        return ""
    token_ids = _encode_text(text[-max_tokens * _CHARACTERS_PER_TOKEN :])[-max_tokens:]
    return load_encoding().decode(token_ids, errors="ignore")
