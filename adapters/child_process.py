"""A child process that executes Python function calls and can be killed during a call."""

import asyncio
import json
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ..core.errors import InternalError
from . import child_main

type ProgressCallback = Callable[[Any], None]


class ChildExited(InternalError):
    def __init__(self, status: int) -> None:
        super().__init__(
            f"A worker process exited with status {status} before it returned a result. "
            "The server may be out of memory. Try again."
        )
        self.status = status


class ChildProcess:
    """A lazily started process, and the thread that performs all blocking I/O with it.

    An untrusted process executes only one call. Its result is decoded as JSON, never unpickled,
    and its standard error is discarded because parser warnings can quote the input.
    """

    def __init__(self, niceness: int = 0, *, is_trusted: bool = True) -> None:
        # -P keeps the working directory off the child's import path.
        options = json.dumps([niceness, is_trusted])
        self._command = [sys.executable, "-P", "-m", child_main.__name__, options]
        self._is_trusted = is_trusted
        self._executor = ThreadPoolExecutor(1, "child")
        self._process: Any = None
        self._is_stopped = False

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def submit_call(
        self, function: Any, arguments: tuple[Any, ...], report: ProgressCallback | None = None
    ) -> asyncio.Future[tuple[int, Any]]:
        """Return a future of (`RETURNED`, result) or (`RAISED`, exception).

        The future raises `ChildExited` if the process exits first or sends a malformed response.
        """
        return asyncio.wrap_future(
            self._executor.submit(self._run_call, function, arguments, report)
        )

    def _run_call(
        self, function: Any, arguments: tuple[Any, ...], report: ProgressCallback | None
    ) -> tuple[int, Any]:
        self._process = self._process or subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self._is_trusted else subprocess.DEVNULL,
        )
        process: Any = self._process
        with suppress(
            OSError, EOFError, UnicodeDecodeError, json.JSONDecodeError, pickle.UnpicklingError
        ):
            child_main.write_message(process.stdin, function, arguments, report is not None)
            while not self._is_stopped:
                kind, value = child_main.read_message(process.stdout, use_pickle=self._is_trusted)
                if not (report and kind == child_main.REPORTED):
                    return kind, value
                report(value)
        process.kill()
        raise ChildExited(process.wait())

    def kill_process(self) -> asyncio.Future[None]:
        """Kill the process, and return a future that completes when it has been reaped."""
        self._is_stopped = True
        if self._process:
            self._process.kill()
        reaped = asyncio.wrap_future(self._executor.submit(self._reap_process))
        self._executor.shutdown(wait=False)
        return reaped

    def _reap_process(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
