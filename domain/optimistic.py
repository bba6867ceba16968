"""Optimistic concurrency: compute on a read snapshot, and verify the result in the write.

Building a prompt or comparing a history takes too long to hold the write lock. A reader therefore
computes the value first. The write reuses the value if the conversation is unchanged, and otherwise
recomputes the value under the lock, so that a busy conversation cannot starve the operation.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..core.records import Conversation


class Precomputed[Value](NamedTuple):
    value: Value
    version: tuple[object, ...]


def reuse_or_compute[Value](
    precomputed: Precomputed[Value] | None,
    conversation: Conversation,
    compute: Callable[[], Value],
    *other_inputs: object,
) -> Precomputed[Value]:
    """Return `precomputed` if `conversation` and `other_inputs` are unchanged, or recompute."""
    version = (conversation.snapshot_version, *other_inputs)
    if precomputed is not None and precomputed.version == version:
        return precomputed
    return Precomputed(compute(), version)
