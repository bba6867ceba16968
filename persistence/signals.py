"""Change notifications without a payload. A notified subscriber reads the database."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Added to `Transaction.changed_ids` by a write that deletes or replaces content, as opposed to a
# setting. On SQLite, it schedules a vacuum.
ERASED = "erased"


class Signals:
    def __init__(self) -> None:
        self._watchers_by_id: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def watch_id(self, id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set whenever the record with `id` may have changed."""
        event = asyncio.Event()
        watchers = self._watchers_by_id.setdefault(id, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.remove(event)
            if not watchers:
                del self._watchers_by_id[id]

    def notify_watchers(self, ids: Iterable[str]) -> None:
        for id in ids:
            for event in self._watchers_by_id.get(id, ()):
                event.set()

    def notify_all_watchers(self) -> None:
        self.notify_watchers(self._watchers_by_id)
