"""A message is sent or summarised, even if the `keepRecent` messages exceed the budget."""

import pytest
from support.compacting import list_compactions, wait_for_auto_compaction
from support.messages import make_assistant, make_chat, make_tool_call, make_tool_result, make_user


@pytest.mark.parametrize("word_count", [60, 85, 130, 300])
def test_auto_compaction_omits_no_message(api, word_count):
    conversation = api.create(tokenBudget=1000, windowSize="FULL", autoCompaction={})
    for turn in range(14):
        api.append(conversation, make_chat(2, 2 * turn, word_count))
        wait_for_auto_compaction(api, conversation)
        assert api.get_context(conversation)["omittedMessages"] == 0
    assert len(list_compactions(api, conversation)) <= 14


def test_tool_exchanges_are_counted_as_a_unit(api):
    conversation = api.create(tokenBudget=1000, windowSize="FULL", autoCompaction={})
    for turn in range(8):
        exchange = [
            make_tool_call(f"call{turn}"),
            make_tool_result(f"call{turn}", "Sunny and warm. " * 150),
        ]
        api.append(
            conversation, [make_user("Look. " * 100), *exchange, make_assistant("Done. " * 80)]
        )
        wait_for_auto_compaction(api, conversation)
        assert api.get_context(conversation)["omittedMessages"] == 0


@pytest.mark.parametrize("keep_recent", [7, 10, 50])
def test_manual_compaction_omits_no_message(api, keep_recent):
    conversation = api.create(make_chat(30, words=110), tokenBudget=1000, windowSize="FULL")
    api.compact(conversation, keepRecent=keep_recent, autoConfirm=True)
    assert api.get_context(conversation)["omittedMessages"] == 0
    assert api.get_prompt(conversation)[-2:] == make_chat(2, 28, 110)
