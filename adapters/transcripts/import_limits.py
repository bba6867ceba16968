"""Size limits for an uploaded file, which keep one import from exhausting server resources."""

from collections import Counter
from collections.abc import Mapping

from ...core.errors import Failure, LimitExceeded
from .conversations import ReadResult


class ImportLimits:
    """Enforces `limits` on "bytes", "JSON values", "messages" or "conversations"."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self._limits = limits
        self._counts: Counter[str] = Counter()
        self._role_count = 0

    def add_count(self, unit: str, count: int) -> None:
        self._counts[unit] += count
        self._check_limit(unit, self._counts[unit])

    def count_chunk(self, chunk: bytes) -> None:
        """Estimate the counts in `chunk` before parsing, because parsing uses far more memory."""
        if self._limits:
            self.add_count("JSON values", sum(map(chunk.count, (b"{", b"[", b","))))
            self._role_count += chunk.count(b'"role"')
            self._check_limit("messages", self._role_count)

    def count_conversation(self, outcome: ReadResult) -> None:
        self.add_count("conversations", 1)
        self.add_count("messages", 0 if isinstance(outcome, Failure) else len(outcome.messages))

    def _check_limit(self, unit: str, count: int) -> None:
        if count > self._limits.get(unit, count):
            raise LimitExceeded(
                f"The file expands to more than {self._limits[unit]:,} {unit}. Import it with "
                "`threadfold import`, which has no such limit."
            )
