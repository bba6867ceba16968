"""The stored records. The fields of each record are the columns of its table."""

from .blocks import Block, BlockKind
from .compactions import (
    EMBEDDED,
    Attempt,
    Compaction,
    CompactionSize,
    CompactionStage,
    CompactionState,
    CompactionStatus,
    InputKind,
)
from .conversations import (
    UNTITLED,
    Actor,
    AutoCompaction,
    ChangeKind,
    Conversation,
    RecallScope,
    RequestFingerprint,
    WindowMode,
    WindowSize,
)
from .messages import SEQ_STEP, Branch, Message, MessageStatus, Reply, number_to_seq, seq_to_number
