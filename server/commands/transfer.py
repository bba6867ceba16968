"""`threadfold import` and `threadfold export`."""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...adapters import transcripts
from ...core.errors import ErrorCode, Failure, InvalidInput, NotFound
from ...core.ids import format_conversation_id
from ...core.records import Actor
from ...domain import access
from ...domain.import_export import exports
from ...domain.import_export.extending import Extension
from ...persistence import conversations, groups
from ...persistence.transfer import create_file_atomically
from ...resolvers import imports, keys
from ...resolvers.caller import Caller
from ...workers.processes import Processes
from ..bootstrap import open_app_context
from ..settings import load_settings
from .terminal import format_count, open_input, print_status, show_progress_bar, write_output

# A smaller file is imported in less time than subprocesses take to start.
_MIN_PARALLEL_IMPORT_BYTES = 4_000_000


async def import_file(file: Path, group: str, encoding: str | None) -> None:
    counts: Counter[str] = Counter()
    async with open_app_context(load_settings()) as app:
        # This process serves no turns, so the import can use more subprocesses than in a server.
        app.long_task_pool = Processes(4)
        caller = Caller(app, Actor(keys.check_group_name(group)))
        with open_input(file) as (data, name), show_progress_bar("Importing") as report_progress:
            is_large = (
                data.seek(0, os.SEEK_END) >= _MIN_PARALLEL_IMPORT_BYTES and os.cpu_count() != 1
            )
            items = transcripts.read_transcripts(
                data, name, encoding=encoding, progress=report_progress
            )
            async for outcome in imports.import_items(caller, items, use_processes=is_large):
                if isinstance(outcome, Extension):
                    counts.update(extended=1, added=outcome.added_count)
                elif not isinstance(outcome, Failure):
                    counts.update(imported=1, messages=outcome.message_count)
                elif outcome.code == ErrorCode.CONFLICT:
                    counts.update(duplicates=1)
                else:
                    counts.update(skipped=1)
                    print_status(f"Skipped {outcome.message}")
        if counts["imported"]:
            await caller.write(groups.ensure_group, group)
    if not (counts["imported"] or counts["extended"] or counts["duplicates"]):
        raise InvalidInput(
            f"No conversation in the file could be imported ({counts['skipped']:,} skipped). "
            "Correct the reported errors, and import the file again."
        )
    write_output(_format_import_report(counts, group))


def _format_import_report(counts: Counter[str], group: str) -> str:
    report = (
        f"Imported {format_count(counts['imported'], 'conversation')} with "
        f"{format_count(counts['messages'], 'message')} into the group {group}.\n"
    )
    if counts["extended"]:
        report += (
            f"Added {format_count(counts['added'], 'message')} to "
            f"{format_count(counts['extended'], 'conversation')} that had been imported before.\n"
        )
    if counts["duplicates"]:
        report += f"Skipped {counts['duplicates']:,} that had been imported before.\n"
    if counts["skipped"]:
        report += f"Skipped {counts['skipped']:,} that could not be read.\n"
    return report


async def export_conversations(
    ids: list[str] | None, group: str, format: str, output: Path | None
) -> None:
    async with open_app_context(load_settings()) as app:
        caller = Caller(app, Actor(keys.check_group_name(group)))
        for id in ids or ():
            await caller.read(access.require_conversation, caller.actor, id)
        ids = ids or list(
            map(format_conversation_id, await caller.read(conversations.list_group_keys, group))
        )
        is_redirected = output is not None or not sys.stdout.isatty()
        with (
            _open_output(output) as write,
            show_progress_bar("Exporting", enabled=is_redirected) as report_progress,
        ):
            exported_count = 0
            for id in ids:
                try:
                    write(
                        await caller.read(
                            exports.export_conversation, caller.actor, id, format, math.inf
                        )
                        + "\n"
                    )
                except NotFound:
                    continue  # A running server deleted the conversation after it was listed.
                exported_count += 1
                report_progress(exported_count / len(ids))
    print_status(f"Exported {format_count(exported_count, 'conversation')} of the group {group}.")


@contextmanager
def _open_output(output: Path | None) -> Iterator[Callable[[str], object]]:
    if output is None:
        yield write_output
        return
    with (
        create_file_atomically(output) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file.write
