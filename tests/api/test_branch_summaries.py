"""The summaries of a branch are suspended with it, and restored when it becomes active again."""

import pytest
from support.messages import make_ticket_chat, make_user

HISTORY = make_ticket_chat(60)
SYNC = """mutation ($id: ID!, $messages: [ChatMessage!]!) {
    syncMessages(conversationId: $id, messages: $messages) { conversation { id } } }"""


@pytest.fixture
def compacted_conversation(api):
    """A conversation with three nested summaries, of its first 18, 38 and 58 messages."""
    id, compactions = api.create([], windowSize="FULL"), []
    for start in (0, 20, 40):
        api.append(id, HISTORY[start : start + 20])
        compactions.append(api.compact(id, keepRecent=2, autoConfirm=True)["id"])
    return id, compactions


def list_statuses(api, compactions):
    return [api.get_compaction(compaction)["status"] for compaction in compactions]


@pytest.mark.parametrize("fork_index", [0, 6, 30])
def test_summaries_are_restored_with_their_branch_and_can_be_undone(
    api, compacted_conversation, fork_index
):
    id, compactions = compacted_conversation
    expected_prompt = api.get_prompt(id)
    api(SYNC, id=id, messages=[*HISTORY[:fork_index], make_user("Another question")])
    assert api.get_compaction(compactions[-1])["status"] == "UNDONE"
    api(SYNC, id=id, messages=HISTORY)
    assert api.get_prompt(id) == expected_prompt
    assert list_statuses(api, compactions) == ["APPLIED"] * 3
    for compaction in reversed(compactions):
        api.run_mutation("undoCompaction", compaction)
    assert api.get_prompt(id) == HISTORY


def test_each_branch_keeps_its_own_summary(api, compacted_conversation):
    id, _ = compacted_conversation
    other_history = [*HISTORY[:30], make_user("Another question")]
    prompts = [api.get_prompt(id)]
    api(SYNC, id=id, messages=other_history)
    api.compact(id, keepRecent=3, autoConfirm=True)
    prompts.append(api.get_prompt(id))
    api(SYNC, id=id, messages=HISTORY)
    assert api.get_prompt(id) == prompts[0]
    api(SYNC, id=id, messages=other_history)
    assert api.get_prompt(id) == prompts[1]


def test_only_summaries_of_reactivated_messages_are_restored(api, compacted_conversation):
    id, compactions = compacted_conversation
    api(SYNC, id=id, messages=HISTORY[:6])
    api(SYNC, id=id, messages=HISTORY[:44])
    assert list_statuses(api, compactions) == ["APPLIED", "APPLIED", "UNDONE"]


@pytest.mark.parametrize(
    "mutation",
    [
        'editMessage(id: $id, content: "Changed") { id }',
        "pinMessage(id: $id) { id }",
        "deleteMessage(id: $id)",
    ],
)
def test_summary_is_not_restored_after_a_source_changed(api, compacted_conversation, mutation):
    id, compactions = compacted_conversation
    api(SYNC, id=id, messages=HISTORY[:30])
    api(f"mutation ($id: ID!) {{ {mutation} }}", id=api.list_messages(id)[-2]["id"])
    [branch] = api.get_conversation(id, "branches { nodes { id } }")["branches"]["nodes"]
    api("mutation ($id: ID!) { switchBranch(id: $id) { id } }", id=branch["id"])
    assert list_statuses(api, compactions) == ["APPLIED", "UNDONE", "UNDONE"]


def test_explicitly_undone_summary_is_not_restored(api, compacted_conversation):
    id, compactions = compacted_conversation
    api.run_mutation("undoCompaction", compactions[-1])
    api(SYNC, id=id, messages=HISTORY[:6])
    api(SYNC, id=id, messages=HISTORY)
    assert list_statuses(api, compactions) == ["APPLIED", "APPLIED", "UNDONE"]
