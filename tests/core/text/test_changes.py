import pytest
from threadfold.core.text.changes import (
    CANCELLATION_PHRASE,
    CHANGE_PHRASE,
    MIN_TOPIC_OVERLAP,
    may_change,
)


@pytest.mark.parametrize(
    ("earlier_role", "later_role", "expected"),
    [
        ("user", "user", True),
        ("assistant", "user", True),
        ("assistant", "assistant", True),
        ("user", "assistant", False),
        ("assistant", "tool", False),
    ],
)
def test_only_a_user_can_change_another_roles_statement(earlier_role, later_role, expected):
    assert may_change(earlier_role, later_role) is expected


def test_a_change_must_share_the_topic():
    assert may_change("user", "user", MIN_TOPIC_OVERLAP)
    assert not may_change("user", "user", MIN_TOPIC_OVERLAP - 0.01)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("we moved the launch to friday", (True, False)),
        ("hold off on that", (False, True)),
        ("we moved last year", (False, False)),
        ("it is factually right", (False, False)),
    ],
)
def test_changes_and_cancellations_are_distinguished(text, expected):
    assert (bool(CHANGE_PHRASE.search(text)), bool(CANCELLATION_PHRASE.search(text))) == expected
