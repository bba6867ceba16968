"""Tool records: one line for each tool call and its result.

    read_file(path=src/app.py) → (300 lines)
    edit_file(path=src/app.py, …) → Edit applied.
    bash(cmd=pytest) → … FAILED test_app.py::test_login | 1 failed, 41 passed

A last argument of "…" replaces multiline or file content, and marks the call as a write.
"""

import re
from collections import Counter
from typing import Any

from ...text.punctuation import ELLIPSIS
from ..request import SourceToolCall
from . import results

ARROW = " → "
_NO_CALL = "result"
# Lengths are in characters.
_MAX_ARGUMENT_LENGTH = 160
_MAX_ARGUMENTS_LENGTH = 400
_MAX_SCANNED_CHARACTERS = 50_000
_MAX_PATHS = 20
# Of one tool's truncated results with the same template, only this many latest are kept.
_MAX_SAMPLES = 3

_PATH_KEY = re.compile(r"path|file(?:_?name)?$", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w/.-])(?:[\w.-]*+/)*+[\w-]{2,}+\.[a-z]{1,4}(?![\w(.])")
_OPERATION_KEYS = ("command", "action", "operation")
# These arguments differ between runs of the same command, so they are ignored.
_IGNORED_KEYS = ("description", "explanation", "justification", "thought", "timeout")
_WRITES = re.compile(r"edit(?!or)|write|patch|replace(?!_\w*edit)|insert|create|append|save", re.I)
_READS = re.compile(r"(?<![a-z])(?:read|view|open|cat|head|nl|sed -n)(?![a-z])", re.IGNORECASE)


def format_record(call: SourceToolCall | None, result: str | None) -> str:
    signature = f"{' '.join(call.name.split())}({_format_arguments(call)})" if call else _NO_CALL
    is_file_content = (
        bool(_READS.search(signature) and _PATH.search(signature)) and "|" not in signature
    )
    outcome = (
        "(no result)"
        if result is None
        else results.summarize_result(result, is_file_content=is_file_content)
    )
    return signature.replace(ARROW, " -> ") + ARROW + outcome


def is_write_record(record: str) -> bool:
    return record.partition(ARROW)[0].endswith(f", {ELLIPSIS})")


def is_failure(record: str) -> bool:
    return results.mentions_failure(record.partition(ARROW)[2])


def is_refusal(record: str) -> bool:
    return results.mentions_refusal(record.partition(ARROW)[2])


def flag_current_records(records: list[str]) -> list[bool]:
    """Return, for each of `records`, whether no later call supersedes it or makes it redundant."""
    samples: Counter[tuple[str, str]] = Counter()
    replaced: set[str] = set()
    failed: set[str] = set()
    flags: list[bool] = []
    for record in reversed(records):
        signature = record if record.startswith(_NO_CALL + ARROW) else record.partition(ARROW)[0]
        # A failed write does not supersede an earlier successful one.
        seen = failed if is_write_record(record) and is_failure(record) else replaced
        outcome = record.partition(ARROW)[2]
        sample = (signature.partition("(")[0], results.mask_numbers(outcome))
        samples[sample] += outcome.endswith(ELLIPSIS) and not is_write_record(record)
        is_new = signature not in replaced and signature not in seen
        flags.append(is_new and (samples[sample] <= _MAX_SAMPLES or is_write_record(record)))
        seen.add(signature)
    return flags[::-1]


def parse_arguments(arguments: str) -> dict[str, Any]:
    value = results.try_parse_json(arguments)
    return value if isinstance(value, dict) else {"": arguments}


def _format_arguments(call: SourceToolCall) -> str:
    fields = parse_arguments(call.arguments)
    if "command" in fields or "cmd" in fields:
        fields = {key: value for key, value in fields.items() if key not in _IGNORED_KEYS}
    values = {key: results.format_value(value) for key, value in fields.items()}
    is_write = any("\n" in value.strip() for value in values.values())
    if paths := [key for key in values if _PATH_KEY.search(key) or _is_path(values[key])]:
        # All edits of one file get the same signature, whatever their text, and so do all reads.
        operation = " ".join([call.name, *(values.get(key, "") for key in _OPERATION_KEYS)])
        is_write = is_write or bool(_WRITES.search(operation))
        if is_write or _READS.search(operation):
            values = {k: v for k, v in values.items() if k in paths or k in _OPERATION_KEYS}
    joined = ", ".join(
        f"{key}={_format_argument(value)}".lstrip("=") for key, value in values.items()
    )
    if is_write:
        return f"{' '.join(joined.split())}, {ELLIPSIS}"
    return results.truncate_line(joined, _MAX_ARGUMENTS_LENGTH)


def _is_path(value: str) -> bool:
    return len(value) <= _MAX_ARGUMENT_LENGTH and "/" in value and bool(_PATH.fullmatch(value))


def _format_argument(value: str) -> str:
    """Return the first line of `value`, and the paths in the rest of a patch or a script."""
    first, _, rest = value.strip().partition("\n")
    first = results.truncate_line(first, _MAX_ARGUMENT_LENGTH)
    paths = dict.fromkeys(_PATH.findall(rest[:_MAX_SCANNED_CHARACTERS]))
    return " ".join([first, *[path for path in paths if path not in first][:_MAX_PATHS]])
