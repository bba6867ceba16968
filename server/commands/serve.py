"""`threadfold serve`."""

import asyncio
import os
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import uvicorn
from uvicorn.supervisors import Multiprocess

from ...core import limits
from ...core.errors import InvalidInput, Unavailable, describe_value
from ...persistence.database import parse_url
from ...resolvers import keys
from .. import logs
from ..app import GRACE_SECONDS, create_standalone_app
from ..auth import SESSION_SECONDS
from ..bootstrap import get_sqlite_path, lock_sqlite_database, open_app_context
from ..metrics import MULTIPROCESS_DIRECTORY_VARIABLE
from ..settings import Settings, load_settings


def run_server(host: str, port: int, workers: int) -> None:
    settings = load_settings()
    url = parse_url(settings.database_url)
    if workers > 1 and get_sqlite_path(url):
        raise InvalidInput(
            f"--workers is {workers}, but SQLite supports only one process, because it cannot "
            "notify others of changes. Use --workers 1, or set THREADFOLD_DATABASE_URL to a "
            "PostgreSQL URL."
        )
    config = uvicorn.Config(
        f"{create_standalone_app.__module__}:create_standalone_app",
        factory=True,
        workers=workers,
        lifespan="on",
        log_config=logs.build_logging_config(settings.log_level),
        # The URLs of sign-in links and GET queries contain secrets and user text.
        access_log=False,
        server_header=False,
        ws_max_size=limits.REQUEST_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=GRACE_SECONDS,
        # Long enough that a busy worker is not killed. Other replicas take over a frozen worker's
        # jobs before this timeout.
        timeout_worker_healthcheck=30,
    )
    _prepare_process()
    with lock_sqlite_database(url), _open_listener(host, port) as listener:
        asyncio.run(_print_startup_message(settings, host, listener.getsockname()[1]))
        if workers == 1:
            uvicorn.Server(config).run([listener])
            return
        with TemporaryDirectory() as metrics_directory:
            os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = metrics_directory
            Multiprocess(config, sockets=[listener]).run()


def _prepare_process() -> None:
    if not sys.warnoptions:
        # A library's warning can quote message text. Workers inherit the environment variable.
        warnings.simplefilter("ignore")
        os.environ["PYTHONWARNINGS"] = "ignore"
    # Each subscription can hold a socket, and the usual limit is 1,024 open files.
    with suppress(ImportError, ValueError, OSError):
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


@contextmanager
def _open_listener(host: str, port: int) -> Iterator[socket.socket]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Unavailable(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another with --port or --host."
        ) from None
    except TypeError:
        raise InvalidInput(
            "--host must be an IP address or a host name, such as 0.0.0.0, but is "
            f"{describe_value(host)}."
        ) from None
    with listener:
        yield listener


async def _print_startup_message(settings: Settings, host: str, port: int) -> None:
    url_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
        host, f"[{host}]" if ":" in host else host
    )
    base_url = f"http://{url_host}:{port}"
    # Opening the database also migrates it, and reports invalid settings before workers start.
    async with open_app_context(settings) as app:
        # A sign-in link is a secret, so it is printed only to a terminal and never to a log.
        if not sys.stdout.isatty():
            print(
                f"Threadfold is at {base_url}/graphql, and its console at {base_url}/", flush=True
            )
            return
        link = (
            f"{base_url}/signin?token={await keys.create_api_key(app, 'default', SESSION_SECONDS)}"
        )
    print(f"Threadfold is at {base_url}/graphql. These links sign your browser in:\n")
    print(f"  Console   {link}\n  GraphiQL  {link}&to=graphiql\n", flush=True)
