"""A real `threadfold serve` process on 127.0.0.1.

with Server(f"sqlite:///{directory}/test.db", model="openai/scripted") as server:
    server.create_client().create(title="Hello")
"""

import asyncio
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
from threadfold.resolvers import keys
from threadfold.server.bootstrap import open_app_context
from threadfold.server.settings import Settings

from .api import TIMEOUT_SECONDS, Api, wait_until

PROGRAM = Path(sys.executable).with_name("threadfold")


def build_environment(**settings):
    """Return an environment with only these Threadfold `settings`, and no provider API keys."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith("THREADFOLD_") or name.endswith(("_API_KEY", "_API_BASE")))
    }
    # Each process would otherwise compile the package again.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return inherited | {
        f"THREADFOLD_{name.upper()}": str(value) for name, value in settings.items()
    }


def run_command(*arguments, input=None, **settings):
    return subprocess.run(
        [PROGRAM, *map(str, arguments)],
        env=build_environment(**settings),
        input=input,
        capture_output=True,
        text=True,
        timeout=300,
    )


class Server:
    """A server process, configured by keyword arguments.

    The keywords are the settings in docs/settings.md, in lower case and without the prefix.
    """

    # The command line to run instead of the installed command.
    launcher = ()

    def __init__(self, database_url, *arguments, **settings):
        self.database_url = database_url
        self.settings = {"database_url": database_url, **settings}
        # The first start binds any free port, and restarts reuse that port.
        self.port = 0
        self._arguments = arguments
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._clients, self._spare_keys = [], []
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.stop()
        self._log.close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self, wait=True):
        self.process = subprocess.Popen(
            [*(self.launcher or [PROGRAM]), "serve", "--port", str(self.port), *self._arguments],
            env=build_environment(**self.settings),
            stdout=self._log,
            stderr=self._log,
        )
        return self.wait_until_healthy() if wait else self

    def wait_until_healthy(self):
        try:
            with httpx.Client(trust_env=False, verify=False, timeout=TIMEOUT_SECONDS) as client:
                wait_until(lambda: self._is_healthy(client), TIMEOUT_SECONDS)
        except BaseException as error:
            self.kill()
            error.add_note(f"The server did not start:\n{self.log}")
            raise
        return self

    def _is_healthy(self, client):
        assert self.process.poll() is None
        if not self.port:
            if not (startup_message := re.search(r"Threadfold is at .*:(\d+)/", self.log)):
                return False
            self.port = int(startup_message[1])
        try:
            return client.get(f"{self.url}/health").raise_for_status()
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        # `pread` leaves the file offset unchanged, which the server shares for its writes.
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    @property
    def errors(self):
        return [line for line in self.log.splitlines() if '"level": "ERROR"' in line]

    def run_command(self, *arguments, input=None):
        return run_command(*arguments, input=input, **self.settings)

    def create_key(self, group=None):
        """Create an API key in `group`, or in a new group, without starting a subprocess."""
        if group:
            return self._create_keys([group])[0]
        if not self._spare_keys:
            # Keys are created in batches, because opening the database is the slow part.
            self._spare_keys = self._create_keys(f"group-{secrets.token_hex(4)}" for _ in range(20))
        return self._spare_keys.pop()

    def _create_keys(self, groups):
        async def insert_keys():
            async with open_app_context(Settings(database_url=self.database_url)) as app:
                return [await keys.create_api_key(app, group) for group in groups]

        # The calling thread may already be running an event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, insert_keys()).result()

    def create_client(self, key=None):
        self._clients.append(Api(self.url, key or self.create_key()))
        return self._clients[-1]


@contextmanager
def run_server(database_url, *arguments, **settings):
    """Yield a running server, and assert afterwards that it logged no errors."""
    with Server(database_url, *arguments, **settings) as server:
        yield server
        assert not server.errors, server.errors
