"""Detecting whether a later statement may change an earlier statement.

`may_change` is the necessary condition that recall, the embedded summariser and the fidelity check
share. Recall uses only that condition, since a false positive costs one more quotation. The
summariser and the fidelity check also require a cue or a conflicting value.
"""

import re

# The fraction of its topic that a statement must share with the one that it changes.
MIN_TOPIC_OVERLAP = 0.25

# Words that state a change in any context.
_EXPLICIT_CHANGE_WORDS = """actually correction instead meant postponed rescheduled stattdessen
    verschoben invece вместо 改成 改为 改到 更正 訂正 変更"""
# Words that suggest a change. They favour recall over precision.
CHANGE_WORDS = f"""{_EXPLICIT_CHANGE_WORDS} scratch anymore changed moved cancel cancelled canceled
    switched reverted verdade afinal mudou realidad aliás melhor mejor cambió finalement plutôt
    sondern 其实 不对 换成 取消 やっぱり"""
# These two patterns favour precision, and match lowercase text.
CHANGE_PHRASE = re.compile(
    rf"(?<![a-z])(?:{'|'.join(_EXPLICIT_CHANGE_WORDS.split())}|correct th|sorry|mistake|postpon|"
    r"reschedul|change(?:d| of| th| it)|(?:moved?|push|pushed|switch|switched|updated|raised|cut) "
    r"(?:\w+ ){0,4}to\b|(?:is|are|s) now|make (?:it|that)|after all|no,|wait,|"
    r"na verdade|en realidad|en fait)"
)
CANCELLATION_PHRASE = re.compile(
    r"\b(?:cancel|scratch th|forget (?:th|about|it)|disregard|withdr[ae]w|hold off|no longer|"
    r"called off|is off\.)|取消"
)


def may_change(earlier_role: str, later_role: str, topic_overlap: float = 1) -> bool:
    """Return whether a later statement may change an earlier one.

    A user can change a statement of any role. Other roles can change only their own statements.
    `topic_overlap` is the fraction of the topic that the two statements share.
    """
    return later_role in ("user", earlier_role) and topic_overlap >= MIN_TOPIC_OVERLAP
