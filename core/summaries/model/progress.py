"""Progress and draft reporting for a summary that a model writes."""

from collections.abc import Callable, Sequence

_CHARACTERS_PER_TOKEN = 4
# The number of rounds is unknown, so each but the last takes this fraction of what remains.
_ROUND_FRACTION = 0.85
# The maximum progress of a chunk until its reply is complete.
_MAX_UNFINISHED_FRACTION = 0.95
# The draft is rebuilt after this many characters have changed, or 1% of it if that is more.
_MIN_CHANGED_CHARACTERS = 12


class ProgressTracker:
    """Tracks rounds of concurrently written summary chunks. The fraction never decreases."""

    def __init__(self, report_progress: Callable[[float, str], None]) -> None:
        self._report_progress = report_progress
        self._fraction = 0.0
        # Text that follows the chunks in every draft.
        self.suffix = ""
        self.start_round([], is_last=False)

    def start_round(self, token_counts: Sequence[int], *, is_last: bool) -> None:
        """Start a round whose chunks are expected to have `token_counts`."""
        self._expected = [max(1, size) * _CHARACTERS_PER_TOKEN for size in token_counts]
        self._texts = [""] * len(token_counts)
        self._done = [0.0] * len(token_counts)
        self._start = self._fraction
        self._span = (1 - self._fraction) * (
            _MAX_UNFINISHED_FRACTION if is_last else _ROUND_FRACTION
        )
        self._unreported = self._reported = 0

    def update_draft(self, index: int, text: str) -> None:
        self._record_progress(
            index, text, min(len(text), self._expected[index] * _MAX_UNFINISHED_FRACTION)
        )

    def finish_chunk(self, index: int, text: str) -> None:
        self._record_progress(index, text, self._expected[index])

    def _record_progress(self, index: int, text: str, done_characters: float) -> None:
        self._unreported += abs(len(text) - len(self._texts[index]))
        self._texts[index], self._done[index] = text, done_characters
        is_finished = done_characters == self._expected[index]
        if not is_finished and self._unreported < max(
            _MIN_CHANGED_CHARACTERS, self._reported // 100
        ):
            return
        draft = "\n\n".join(filter(None, [*self._texts, self.suffix]))
        self._unreported, self._reported = 0, len(draft)
        fraction = self._start + self._span * sum(self._done) / sum(self._expected)
        self._fraction = max(self._fraction, fraction)
        self._report_progress(self._fraction, draft)
