"""`threadfold backup`, `threadfold vacuum` and `threadfold move`."""

import asyncio
from pathlib import Path

from sqlalchemy import URL

from ...core.errors import InvalidInput, NotFound
from ...persistence import transfer
from ...persistence.database import parse_url
from ...persistence.vacuum import truncate_wal, vacuum_database
from ...workers import purge
from ..bootstrap import get_sqlite_path, lock_sqlite_database, open_app_context
from ..settings import Settings, load_settings
from .terminal import print_status, show_progress_bar


def _locate_sqlite_database(
    settings: Settings, hint: str = "Copy PostgreSQL with pg_dump."
) -> tuple[URL, Path]:
    url = parse_url(settings.database_url)
    if (path := get_sqlite_path(url)) is None:
        raise InvalidInput(
            f"THREADFOLD_DATABASE_URL is a PostgreSQL URL, but the command requires SQLite. {hint}"
        )
    if not path.is_file():
        raise NotFound(f"There is no database at {path}. Check THREADFOLD_DATABASE_URL.")
    return url, path


def _print_key_file_notice(url: URL, advice: str) -> None:
    if (file := get_sqlite_path(url, ".key")) and file.exists():
        print_status(f"Credentials are encrypted with the key in {file}. {advice}")


def back_up_database(file: Path) -> None:
    url, path = _locate_sqlite_database(load_settings())
    transfer.back_up_database(path, file)
    print_status(f"Wrote {file}.")
    _print_key_file_notice(url, "Back up that file too, in a separate location.")


async def run_vacuum() -> None:
    settings = load_settings()
    _, path = _locate_sqlite_database(settings, "On PostgreSQL, run VACUUM FULL.")
    async with open_app_context(settings) as app:
        # A server that was killed may have left a deletion unfinished.
        await purge.purge_expired(app)
    await asyncio.to_thread(truncate_wal, path)
    try:
        await asyncio.to_thread(vacuum_database, path)
    finally:
        # A failed VACUUM can also leave a WAL that fills the disk.
        await asyncio.to_thread(truncate_wal, path)
    print_status(f"Vacuumed {path}, which is now {path.stat().st_size / 2**20:,.1f} MiB.")


async def move_database(target_url: str) -> None:
    settings, target = load_settings(), parse_url(target_url)
    source, _ = _locate_sqlite_database(settings)
    if get_sqlite_path(target):
        raise InvalidInput(
            "The target is a SQLite URL; expected a postgresql:// URL. To copy to SQLite, use "
            "`threadfold backup`."
        )
    with lock_sqlite_database(source), show_progress_bar("Copying") as report_progress:
        counts = await asyncio.to_thread(transfer.move_database, source, target, report_progress)
    print_status(
        f"Moved {counts['conversations']:,} conversation(s) with {counts['messages']:,} messages, "
        f"and {counts['api_keys']:,} key(s). Set THREADFOLD_DATABASE_URL to the new database."
    )
    _print_key_file_notice(source, "Set THREADFOLD_SECRET_KEY to that file's text.")
