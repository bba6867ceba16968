"""Expose the test suite's server and client helpers to the benchmarks."""

import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support import agent_run
from support.api import wait_until
from support.postgres import Postgres, find_free_port
from support.server import Server

__all__ = ["Postgres", "Server", "agent_run", "find_free_port", "run_sqlite_server", "wait_until"]


@contextmanager
def run_sqlite_server(**settings):
    """Run a `Server` with `settings` on a temporary SQLite database."""
    with (
        TemporaryDirectory() as directory,
        Server(f"sqlite:///{directory}/bench.db", **settings) as server,
    ):
        yield server
