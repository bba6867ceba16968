"""In-process execution of the `threadfold` command, which avoids its startup time."""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from subprocess import CompletedProcess
from unittest.mock import patch

from threadfold.server.cli import main

from .server import build_environment


def run_command_in_process(*arguments, input="", **settings):
    """Run the command like `support.server.run_command`, but without a subprocess."""
    initial_data = {"stdin": input.encode(), "stdout": b"", "stderr": b""}
    streams = {
        name: io.TextIOWrapper(io.BytesIO(data), "utf-8") for name, data in initial_data.items()
    }
    with (
        patch.dict(os.environ, build_environment(**settings), clear=True),
        patch.multiple(sys, argv=["threadfold", *map(str, arguments)], **streams),
        # The calling thread may already be running an event loop.
        ThreadPoolExecutor(1) as thread,
    ):
        exception = thread.submit(main).exception()
    if not isinstance(exception, SystemExit):
        raise AssertionError("The command did not exit.") from exception
    status = exception.code
    if isinstance(status, str):
        print(status, file=streams["stderr"])
        status = 1
    for stream in streams.values():
        stream.seek(0)
    return CompletedProcess(arguments, status, streams["stdout"].read(), streams["stderr"].read())
