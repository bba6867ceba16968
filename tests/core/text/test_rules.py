import pytest
from threadfold.core.text.rules import contains_rule


@pytest.mark.parametrize(
    "text", ["Never call me.", "Thanks. Please don’t email.", "I prefer tea.", "我对花生过敏"]
)
def test_rules_and_preferences_are_detected(text):
    assert contains_rule(text)


@pytest.mark.parametrize("text", ["It never rains here.", "Don't worry.", "Nevertheless, go."])
def test_similar_wording_is_not_a_rule(text):
    assert not contains_rule(text)
