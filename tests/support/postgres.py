"""A private PostgreSQL server in a temporary directory, listening on 127.0.0.1."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from .api import wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_postgres_programs():
    """Return the directory of initdb and pg_ctl, which Debian does not put on the PATH."""
    candidates = [
        shutil.which("pg_ctl"),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))[::-1],
    ]
    return next((Path(path).resolve().parent for path in candidates if path), None)


class Postgres:
    def __init__(self, parent=None):
        self.directory = Path(tempfile.mkdtemp(prefix="threadfold-postgres-", dir=parent))
        self.port = None
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        if find_postgres_programs() is None:
            raise RuntimeError("PostgreSQL is not installed: no pg_ctl was found.")
        if self._user:
            shutil.chown(self.directory, self._user)
        self._run_program("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync")
        # The port is chosen last, which minimizes the time in which another process can bind it.
        self.port = find_free_port()
        self.start()
        return self

    def __exit__(self, *_):
        if (self.directory / "data" / "postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "-m", "immediate", check=False)
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.directory} -c max_connections=300"
        self._run_program("pg_ctl", "start", "-w", "-o", options, "-l", self.directory / "log")

    def stop(self, mode="fast"):
        self._run_program("pg_ctl", "stop", "-w", "-m", mode)

    def get_url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self, tablespace_directory=None):
        """Create an empty database, and return its URL."""
        name = f"threadfold_{secrets.token_hex(4)}"
        if tablespace_directory:
            (tablespace := tablespace_directory / name).mkdir()
            if self._user:
                shutil.chown(tablespace, self._user)
            self.execute(f"CREATE TABLESPACE {name} LOCATION '{tablespace}'")
        self.execute(
            f"CREATE DATABASE {name} TABLESPACE {name if tablespace_directory else 'pg_default'}"
        )
        return self.get_url(name)

    def execute(self, sql, url=None):
        """Execute `sql`, and return its rows, if any."""
        with psycopg.connect(url or self.get_url(), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.description and cursor.fetchall()

    @contextmanager
    def run_pgbouncer(self, url, **settings):
        """Run PgBouncer in front of this server, and yield the pooled equivalent of `url`."""
        program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
        if program is None:
            raise RuntimeError("PgBouncer is not installed: no pgbouncer was found.")
        port = find_free_port()
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "auth_type": "any"}
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={self.port} user=postgres",
            "[pgbouncer]",
            "unix_socket_dir =",
            *(f"{name} = {value}" for name, value in settings.items()),
        ]
        (config := self.directory / f"pgbouncer-{port}.ini").write_text("\n".join(lines) + "\n")

        def is_listening():
            assert process.poll() is None, "PgBouncer exited."
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return True

        with subprocess.Popen(
            [program, "-q", config], user=self._user, cwd=self.directory
        ) as process:
            try:
                wait_until(is_listening)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    def _run_program(self, program, *arguments, check=True):
        subprocess.run(
            [find_postgres_programs() / program, "-D", self.directory / "data", *arguments],
            user=self._user,
            cwd=self.directory,
            check=check,
            stdout=subprocess.DEVNULL,
        )
