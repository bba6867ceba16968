import pytest
from support.api import expect_error
from support.messages import (
    OPENING,
    make_assistant,
    make_chat,
    make_placeholder_result,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import apply_compaction, count_prompt_tokens, create_with_messages, is_quoted

TASK = make_user("How is the weather?")
EXCHANGE = [make_tool_call("a", "b"), make_tool_result("a"), make_tool_result("b")]


@pytest.mark.parametrize(("later_count", "is_sent"), [(7, True), (8, True), (9, True), (10, False)])
def test_the_window_boundary_never_splits_an_exchange(api, later_count, is_sent):
    id = api.create([*make_chat(4), TASK, *EXCHANGE, *make_chat(later_count)], windowSize="SHORT")
    assert api.get_prompt(id) == [TASK, *EXCHANGE] * is_sent + make_chat(later_count)


def test_the_budget_never_splits_an_exchange(api):
    messages = [TASK, *EXCHANGE, make_assistant("Sunny."), make_user("Thanks.")]
    id = api.create(messages)
    assert api.get_prompt(id, tokenBudget=count_prompt_tokens(messages)) == messages
    assert api.get_prompt(id, tokenBudget=count_prompt_tokens(messages) - 1) == [
        TASK,
        *messages[-2:],
    ]


def test_keep_recent_never_splits_an_exchange(api):
    id = api.create([*make_chat(4, words=20), *EXCHANGE, make_assistant("Sunny.")])
    apply_compaction(api, id, keepRecent=2)
    assert api.get_prompt(id)[1:] == [*EXCHANGE, make_assistant("Sunny.")]


@pytest.mark.parametrize("member", [1, 3])
def test_deleting_any_member_deletes_the_whole_exchange(api, member):
    id, ids = create_with_messages(api, [TASK, *EXCHANGE, make_assistant("Sunny.")])
    assert api.run_mutation("deleteMessage", ids[member], None) == ids[1:4]
    assert api.get_prompt(id) == [TASK, make_assistant("Sunny.")]


def test_a_call_without_a_result_gets_a_placeholder_until_the_result_is_appended(api):
    id = api.create(
        [
            TASK,
            make_tool_call("a", "b"),
            make_tool_result("b"),
            make_user("Hurry."),
            make_system("Be brief."),
        ]
    )
    start, later = (
        [make_system("Be brief."), TASK, make_tool_call("a", "b"), make_tool_result("b")],
        make_user("Hurry."),
    )
    context = api.get_context(id)
    assert context["chatMessages"] == [*start, make_placeholder_result("a"), later]
    assert (
        context["tokens"]
        == context["unfoldedTokens"]
        == count_prompt_tokens(context["chatMessages"])
    )
    assert len(context["messages"]) == len(api.list_messages(id)) == 5
    api.append(id, [make_tool_result("a")])
    assert api.get_prompt(id) == [*start, make_tool_result("a"), later]
    assert api.list_messages(id)[-1]["chatMessage"] == make_tool_result("a")


def test_a_late_result_includes_its_call_and_that_turns_user_message(api):
    id, ids = create_with_messages(
        api, [*make_chat(2), TASK, *EXCHANGE[:2], *make_chat(21)], windowSize="SHORT"
    )
    api.append(id, EXCHANGE[2:])
    context = api.get_context(id, "chatMessages windowStart { id }")
    assert context["chatMessages"] == [TASK, *EXCHANGE, *make_chat(9, 12)]
    assert context["windowStart"] == {"id": ids[-9]}


def test_a_late_result_follows_its_call_even_if_the_call_is_folded(api):
    id = api.create([TASK, *EXCHANGE[:2], *make_chat(6, words=20)])
    apply_compaction(api, id, keepRecent=2)
    [late] = api.append(id, EXCHANGE[2:])
    *exchange, summary, request, answer = api.get_prompt(id)
    assert (exchange, [request, answer]) == ([OPENING, *EXCHANGE], make_chat(2, 4, words=20))
    assert is_quoted(summary, "summary")
    with expect_error("CONFLICT", "Undo"):
        api.run_mutation("deleteMessage", late["id"], None)


@pytest.mark.parametrize("split", [0, 2, 4, 5])
def test_a_result_answers_the_latest_unanswered_call_with_its_id(api, split):
    retry, new, old = (
        make_user("Try again."),
        make_tool_result("a", "New"),
        make_tool_result("a", "Old"),
    )
    messages = [TASK, make_tool_call("a"), retry, make_tool_call("a"), new, old]
    id = api.create(messages[:split])
    api.append(id, messages[split:])
    *start, second_call, second_result = api.get_prompt(id)
    assert start == [TASK, make_tool_call("a"), old, retry]
    replaced_id = second_result["tool_call_id"]
    assert replaced_id != "a" and [second_call, second_result] == [
        make_tool_call(replaced_id),
        make_tool_result(replaced_id, "New"),
    ]


def test_a_result_is_rejected_once_its_call_is_answered_or_deleted(api):
    id = api.create([TASK, make_tool_call("a"), make_tool_result("a"), make_tool_call("b")])
    with expect_error("INVALID_INPUT", "each result once"):
        api.append(id, [make_tool_result("b"), make_tool_result("a")])
    assert api.get_prompt(id)[-1] == make_placeholder_result("b")
    api.append(id, [make_tool_result("b"), make_tool_call("c")])
    api.run_mutation("deleteMessage", api.list_messages(id)[-1]["id"], None)
    with expect_error("INVALID_INPUT"):
        api.append(id, [make_tool_result("c")])
    assert api.get_prompt(id) == [
        TASK,
        make_tool_call("a"),
        make_tool_result("a"),
        make_tool_call("b"),
        make_tool_result("b"),
    ]
