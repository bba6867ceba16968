"""The function that a parser's child process executes."""

import errno
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module

from ...core.errors import InvalidInput, ThreadfoldError
from .limits import PARSER_TIMEOUT_SECONDS


def parse_with_limits(
    file_format: str, data: bytes, charset: str | None, max_memory_bytes: int
) -> dict[str, str]:
    """Limit the current process, parse `data`, and return the fields of a Document or a Failure."""
    module_name = {"PDF": "pdf", "HTML": "html"}.get(file_format, "office")
    parse = getattr(import_module(f".{module_name}", __package__), f"parse_{module_name}")
    _set_resource_limits(max_memory_bytes)
    try:
        result = parse(data, charset) if file_format == "HTML" else parse(data)
    except ThreadfoldError as error:
        result = error.failure
    except MemoryError:
        os._exit(errno.ENOMEM)  # Serializing a response could fail too.
    except Exception:  # Parsers raise exceptions of any type for corrupt input.
        message = f"the file is corrupt, or is not in {file_format} format. Save it again."
        result = InvalidInput(message).failure
    return asdict(result)


def _set_resource_limits(max_memory_bytes: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    # The CPU limit terminates a parser whose server was killed before the timeout.
    limits = {resource.RLIMIT_AS: max_memory_bytes, resource.RLIMIT_CPU: PARSER_TIMEOUT_SECONDS + 5}
    for name, limit in limits.items():
        with suppress(ValueError, OSError):  # The limit is already lower, or is unsupported.
            resource.setrlimit(name, (limit, limit))
