"""Summarises a tool result in one line."""

import re
import string
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import orjson

from ...text.blocks import is_code
from ...text.punctuation import ELLIPSIS

# Lengths are in characters.
_MAX_RESULT_LENGTH = 300
_MAX_LINE_LENGTH = 140
_TAIL_LINE_COUNT = 8
_MAX_SCANNED_LINES = 200
_MAX_STATUS_LINES = 3
_MAX_DEPTH = 6
# If more lines than this share a template, only the first and the last are kept.
_MAX_REPEATS = 2

_REFUSAL = re.compile(
    r"\b(?:denied|declined|refused|rejected|forbidden|blocked|cancell?ed|unauthori[sz]ed"
    r"|not (?:allowed|permitted|approved))\b",
    re.IGNORECASE,
)
_FAILURE = re.compile(
    rf"(?<!\b0 )(?<!\bno )(?:{_REFUSAL.pattern}|(?:error|exception)s?\b(?![.(])"
    r"|\b(?:fail(?:ed|ing|ures?|s)?|fatal|invalid|timed out|not found|no such"
    r"|exit(?:ed with)?[ _](?:code|status):? [1-9]))(?!: (?:null|false|0|\[\]))",
    re.IGNORECASE,
)
_SUCCESS = re.compile(r"\b(?:pass(?:ed|ing)?|ok|succe\w+)\b", re.IGNORECASE)
_COUNT = re.compile(r"(?<![\w.:/-])\d++ [a-z]|[a-z]: ?\d", re.IGNORECASE)
# A line of source code or search output, where the word "error" is not a status.
_SOURCE_LINE = re.compile(
    r"\s*+\d++(?:[\t|→]|:\D| {2}|$)|\S+\.\w{1,4}:(?:\d++:)?+(?:\s\s|[^\s\d:])|\S*/\S*$"
    r"|\s*+(?:#|//|(?:raise|throw|return|def|class|if|except|import|from|assert) )|.*[;{}(,]$"
)
_DIGITS = re.compile(r"\d+")


def summarize_result(result: str, *, is_file_content: bool = False) -> str:
    """Return a short `result` unchanged, or else its status lines, first lines or line count."""
    lines = [line for line in _split_result(result) if line.strip()]
    if sum(map(len, lines)) <= _MAX_RESULT_LENGTH:
        return " | ".join(" ".join(line.split()) for line, _ in groupby(lines)) or "(empty)"
    size = f"({len(lines)} lines)"
    if is_file_content and len(lines) > 1:
        return size
    outer_lines = [lines[0], *collapse_repeats(lines[1:][-_MAX_SCANNED_LINES:])[-_TAIL_LINE_COUNT:]]
    if status_lines := _find_status_lines([line[:_MAX_RESULT_LENGTH] for line in outer_lines]):
        return f"{ELLIPSIS} " + " | ".join(
            truncate_line(line, _MAX_LINE_LENGTH) for line in status_lines
        )
    leading_lines = [line[:_MAX_RESULT_LENGTH] for line in lines[:_MAX_SCANNED_LINES]]
    if 2 * sum(bool(_SOURCE_LINE.match(line) or is_code(line)) for line in leading_lines) > len(
        leading_lines
    ):
        return size
    line_by_template: dict[str, str] = {}
    for line in leading_lines:
        line_by_template.setdefault(mask_numbers(line), truncate_line(line, _MAX_LINE_LENGTH))
    parts = [*line_by_template.values(), *[ELLIPSIS] * (len(line_by_template) < len(lines))]
    return truncate_line(" | ".join(parts), _MAX_RESULT_LENGTH)


def mask_numbers(line: str) -> str:
    return _DIGITS.sub("0", line.strip())


def mentions_failure(text: str) -> bool:
    return bool(_FAILURE.search(text))


def mentions_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(text))


def _find_status_lines(lines: list[str]) -> list[str]:
    """Return the lines that report failures or count successes, or else the last success."""
    output_lines = [line for line in dict.fromkeys(lines) if not _SOURCE_LINE.match(line)]
    passes = [line for line in output_lines if _SUCCESS.search(line)]
    status_lines = [
        s for s in output_lines if mentions_failure(s) or (s in passes and _COUNT.search(s))
    ]
    best = sorted(status_lines, key=lambda line: bool(_COUNT.search(line)))[-_MAX_STATUS_LINES:]
    # A leading "status: ok" precedes the content, so it is not the outcome.
    return [line for line in status_lines if line in best] or [
        s for s in passes[-1:] if s != lines[0]
    ]


def collapse_repeats(lines: list[str]) -> list[str]:
    """Keep only the first and the last of the `lines` that differ only in their numbers."""
    lines = [line for line, _ in groupby(lines)]
    templates = list(map(mask_numbers, lines))
    totals, seen = Counter(templates), Counter[str]()
    kept: list[str] = []
    for line, template in zip(lines, templates, strict=True):
        seen[template] += 1
        is_repeated = totals[template] > _MAX_REPEATS and "0" in template and template != "0"
        if not is_repeated or seen[template] in (1, totals[template]):
            kept.append(line)
        elif kept[-1] != ELLIPSIS:
            kept.append(ELLIPSIS)
    return kept


def try_parse_json(text: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)


def format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    # A value that is nested too deeply to serialize is of no use in one line.
    with suppress(orjson.JSONEncodeError):
        return orjson.dumps(value).decode()
    return ELLIPSIS


def truncate_line(text: str, max_length: int) -> str:
    """Truncate `text` to one line of `max_length` at a word boundary, so no number is split."""
    text = " ".join(text[: 4 * max_length].split())
    if len(text) <= max_length:
        return text
    prefix = text[: max_length + 1]
    return f"{prefix.rpartition(' ')[0] or prefix.rstrip(string.printable)} {ELLIPSIS}".lstrip()


def _split_result(result: str) -> list[str]:
    value = try_parse_json(result)
    return (
        list(_flatten_json(value, "", 0)) if isinstance(value, dict | list) else result.splitlines()
    )


def _flatten_json(value: Any, key: str, depth: int) -> Iterator[str]:
    if isinstance(value, dict | list) and value and depth < _MAX_DEPTH:
        fields = value.items() if isinstance(value, dict) else ((key, element) for element in value)
        for name, child in fields:
            yield from _flatten_json(child, name, depth + 1)
    elif "\n" in (text := format_value(value)):
        yield from text.splitlines()
    elif text:
        yield f"{key}: {text}" if key else text
