"""The data model of the embedded summariser: turns, blocks and segments."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from ...text.blocks import BlockType

_LABEL = re.compile(r"[:：]\**$|^\*\*[^*]+\.\*\*$")
_LABEL_ENDS = (":", "：", "*")
_MAX_LABEL_LENGTH = 100

# Receives the completed fraction of the work, and may raise to cancel.
type ProgressCallback = Callable[[float], None]


class SpeakerRole(Enum):
    PERSON = auto()
    ASSISTANT = auto()
    TOOL = auto()
    # A document, or an earlier summary's prose.
    NONE = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Turn:
    """One speaker's message, one tool call with its result, or one document."""

    role: SpeakerRole
    # The date line or title above the turn. `section` and `speaker` may be empty.
    section: str
    speaker: str
    text: str
    is_from_summary: bool = False
    # The names and arguments of the message's tool calls.
    call_text: str = ""
    # For a tool call, the lines that it wrote, which can be shown below its record.
    excerpt: tuple[str, ...] = ()
    # True for a verbatim transcript of speech.
    is_transcript: bool = False
    # True for a user's text that was sent together with tool results.
    is_beside_results: bool = False


@dataclass(slots=True, eq=False)
class SegmentRange:
    """Consecutive prose, a heading, a list, a table or code, as a range of segment indexes."""

    block_type: BlockType
    start: int
    end: int = 0
    # For code, the line that opens it, such as "```python".
    fence: str = ""


@dataclass(slots=True, eq=False)
class Segment:
    """The unit of selection: a sentence, a clause, a list item or a few lines of code."""

    index: int
    turn: Turn
    block: SegmentRange
    text: str
    # The index of the first segment on the same line.
    line_start_index: int
    # The index of the enclosing heading, lead-in or list item.
    parent_index: int | None = None
    # Whether the sentence starts in the previous segment, and whether it ends in a later one.
    continues_previous: bool = False
    continues_next: bool = False
    # The features: each term with its rarity, the cue flags of text/words.py, and the token count.
    terms: dict[str, float] = field(default_factory=dict)
    # The terms that do not merely repeat the message being answered.
    novel_terms: list[str] = field(default_factory=list)
    cues: int = 0
    tokens: int = 0

    @property
    def block_type(self) -> BlockType:
        return self.block.block_type

    @property
    def is_label(self) -> bool:
        """Whether the segment only introduces its children."""
        if self.block_type is BlockType.HEADING:
            return True
        return self.text.endswith(_LABEL_ENDS) and bool(
            _LABEL.search(self.text[-_MAX_LABEL_LENGTH:])
        )
