"""Memoization of per-word functions, which is effective because most words in a text repeat."""

from collections.abc import Callable

_MAX_KEY_LENGTH = 32
_MAX_ENTRIES = 60_000


class _WordCache[T](dict[str, T]):
    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> T:
        value = self._compute(key)
        if len(key) <= _MAX_KEY_LENGTH:
            if len(self) >= _MAX_ENTRIES:
                self.clear()
            self[key] = value
        return value


def memoize_words[T](compute: Callable[[str], T]) -> Callable[[str], T]:
    """Memoize `compute` like `lru_cache`, but skip long keys so that memory stays bounded."""
    return _WordCache(compute).__getitem__
