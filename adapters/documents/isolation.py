"""Parsing in a child process, because time and memory limits cannot be applied to a thread."""

import asyncio
import errno
import signal
from weakref import WeakKeyDictionary

from ...core.errors import InvalidInput, LimitExceeded
from ..child_process import ChildExited, ChildProcess
from .limits import (
    MAX_CONCURRENT_PARSERS,
    PARSER_MEMORY_BYTES,
    PARSER_TIMEOUT_SECONDS,
    QUEUE_TIMEOUT_SECONDS,
    format_mebibytes,
)
from .parsing import parse_with_limits
from .text import Document

_ERROR_CLASSES = {error.code: error for error in (InvalidInput, LimitExceeded)}
_semaphores = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


async def parse_in_child(file_format: str, data: bytes, charset: str | None) -> Document:
    loop = asyncio.get_running_loop()
    semaphore = _semaphores.setdefault(loop, asyncio.Semaphore(MAX_CONCURRENT_PARSERS))
    try:
        await asyncio.wait_for(semaphore.acquire(), QUEUE_TIMEOUT_SECONDS)
    except TimeoutError:
        raise LimitExceeded(
            f"too many documents are being parsed, and no parser became available within "
            f"{QUEUE_TIMEOUT_SECONDS} seconds. Try again shortly."
        ) from None
    try:
        return await _run_parser(file_format, data, charset)
    finally:
        semaphore.release()


async def _run_parser(file_format: str, data: bytes, charset: str | None) -> Document:
    process = ChildProcess(is_trusted=False)
    arguments = (file_format, data, charset, PARSER_MEMORY_BYTES)
    try:
        async with asyncio.timeout(PARSER_TIMEOUT_SECONDS):
            _, result = await process.submit_call(parse_with_limits, arguments)
    except TimeoutError:
        raise LimitExceeded(
            f"parsing timed out after {PARSER_TIMEOUT_SECONDS} seconds. Split the file, or save it "
            "as text."
        ) from None
    except ChildExited as error:
        # Native code aborts when an allocation fails.
        if error.status in (errno.ENOMEM, -signal.SIGABRT):
            raise LimitExceeded(
                f"parsing requires more than {format_mebibytes(PARSER_MEMORY_BYTES)} of memory. "
                "Split the file."
            ) from None
        raise InvalidInput(
            f"the {file_format} parser exited with status {error.status}. Save the file as text."
        ) from None
    finally:
        await asyncio.shield(process.kill_process())
    if "code" in result:
        raise _ERROR_CLASSES[result["code"]](result["message"])
    return Document(**result)
