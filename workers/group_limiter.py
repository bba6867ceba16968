"""A concurrency limit that all groups share. One group can use at most half of the slots."""

import asyncio
from weakref import WeakValueDictionary


class GroupSemaphore:
    """The semaphore of one group.

    A waiter acquires a group slot before a shared slot, which bounds the number of one group's
    waiters in the shared queue.
    """

    def __init__(self, group_limit: int, shared_slots: asyncio.Semaphore) -> None:
        self._group_slots, self._shared_slots = asyncio.Semaphore(group_limit), shared_slots

    def locked(self) -> bool:
        return self._group_slots.locked() or self._shared_slots.locked()

    async def acquire(self) -> None:
        await self._group_slots.acquire()
        try:
            await self._shared_slots.acquire()
        except BaseException:
            self._group_slots.release()
            raise

    def release(self) -> None:
        self._shared_slots.release()
        self._group_slots.release()


class GroupLimiter:
    """A pool of `slot_count` slots, with a semaphore for each group that is using it."""

    def __init__(self, slot_count: int) -> None:
        self._group_limit, self._shared_slots = slot_count // 2, asyncio.Semaphore(slot_count)
        self._semaphores_by_group: WeakValueDictionary[str, GroupSemaphore] = WeakValueDictionary()

    def get_semaphore(self, group: str) -> GroupSemaphore:
        if (semaphore := self._semaphores_by_group.get(group)) is None:
            semaphore = self._semaphores_by_group[group] = GroupSemaphore(
                self._group_limit, self._shared_slots
            )
        return semaphore
