"""The order of messages on an active branch, where inactive messages leave gaps in the seqs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from ..records import SEQ_STEP


class MessageOrder:
    def __init__(self, inactive_addresses: Iterable[tuple[int, int]]) -> None:
        self._inactive_seqs: dict[int, list[int]] = {}
        for conversation_key, seq in sorted(set(inactive_addresses)):
            self._inactive_seqs.setdefault(conversation_key, []).append(seq)
        # The position of each gap in a numbering that omits inactive messages.
        self._gap_positions = {
            conversation_key: [seq - index * SEQ_STEP for index, seq in enumerate(seqs)]
            for conversation_key, seqs in self._inactive_seqs.items()
        }

    def get_neighbor(self, conversation_key: int, seq: int, offset: int) -> tuple[int, int]:
        """Return the address `offset` active messages after the active message at `seq`."""
        if conversation_key not in self._inactive_seqs:
            return conversation_key, seq + offset * SEQ_STEP
        position = (
            seq + (offset - bisect_left(self._inactive_seqs[conversation_key], seq)) * SEQ_STEP
        )
        return conversation_key, position + bisect_right(
            self._gap_positions[conversation_key], position
        ) * SEQ_STEP
