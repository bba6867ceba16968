"""Compaction of messages by the embedded summariser: sources, size, confirming and undoing."""

import pytest
from support.api import expect_error
from support.compacting import (
    confirm_compaction,
    edit_summary,
    list_source_ids,
    regenerate_compaction,
    undo_compaction,
)
from support.messages import (
    list_ids,
    make_assistant,
    make_dialogue,
    make_ticket_chat,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import is_quoted
from threadfold.core.prompt.framing import count_summary_tokens
from threadfold.core.tokens import count_tokens


def test_sources_exclude_pins_instructions_and_recent_messages_and_ignore_the_window(api):
    rules = [{"role": role, "content": "Be brief."} for role in ("system", "developer")]
    id = api.create(rules + make_ticket_chat(40), windowSize="SHORT")
    messages = api.list_messages(id)[2:]
    api.run_mutation("pinMessage", messages[5]["id"])
    preview = api.compact(id, keepRecent=4)
    folded = messages[:5] + messages[6:36]
    assert list_source_ids(api, preview["id"]) == list_ids(folded)
    assert preview["sourceCount"] == 35
    assert preview["tokensBefore"] == sum(message["tokens"] for message in folded)


@pytest.mark.parametrize(("keep_recent", "folded"), [(1, 8), (2, 5), (3, 5), (4, 5), (5, 4)])
def test_keep_recent_extends_to_whole_exchanges(api, keep_recent, folded):
    id = api.create(
        [
            *make_ticket_chat(5),
            make_tool_call("a", "b"),
            make_tool_result("a"),
            make_tool_result("b"),
            make_assistant("Done."),
        ]
    )
    compaction = api.start_compaction(id, keepRecent=keep_recent)
    assert list_source_ids(api, compaction) == list_ids(api.list_messages(id)[:folded])


def test_pin_excludes_its_whole_exchange(api):
    id = api.create(
        [
            *make_ticket_chat(5),
            make_tool_call("a", "b"),
            make_tool_result("a"),
            make_tool_result("b"),
            make_assistant("Done."),
        ]
    )
    messages = list_ids(api.list_messages(id))
    api.run_mutation("pinMessage", messages[6])
    assert list_source_ids(api, api.start_compaction(id)) == messages[:5] + messages[8:]


def test_exchange_with_open_calls_is_sent_with_its_user_message(api):
    id = api.create([*make_ticket_chat(5), make_tool_call("a", "b"), make_tool_result("a")])
    assert api.compact(id, autoConfirm=True)["sourceCount"] == 5
    api.append(id, [make_tool_result("b")])
    assert api.get_prompt(id)[1:] == [
        make_ticket_chat(5)[-1],
        make_tool_call("a", "b"),
        make_tool_result("a"),
        make_tool_result("b"),
    ]


@pytest.mark.parametrize(("size", "keep_recent"), [(0, 0), (2, 0), (6, 4), (6, 2**31 - 1)])
def test_fewer_than_three_messages_are_rejected(api, size, keep_recent):
    id = api.create(make_ticket_chat(size))
    with expect_error("NOTHING_TO_COMPACT", "requires 3 source messages"):
        api.start_compaction(id, keepRecent=keep_recent)
    assert api.get_conversation(id, "compactions { totalCount }")["compactions"]["totalCount"] == 0


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"maxTokens": 0}, "INVALID_INPUT"),
        ({"keepRecent": -1}, "INVALID_INPUT"),
        ({"instructions": "x" * 10_001}, "LIMIT_EXCEEDED"),
        ({"model": "gpt-4o"}, "NO_MODEL"),
    ],
)
def test_invalid_options_are_rejected(api, options, code):
    with expect_error(code):
        api.start_compaction(api.create(make_ticket_chat(6)), **options)


def test_a_single_summary_is_compacted_again_only_to_shrink_it(api):
    id = api.create(make_ticket_chat(60))
    first = api.compact(id, autoConfirm=True)
    for options in ({}, {"size": "SMALL"}, {"maxTokens": first["tokensAfter"]}):
        with expect_error("NOTHING_TO_COMPACT"):
            api.start_compaction(id, **options)
    second = api.compact(id, maxTokens=400, autoConfirm=True)
    assert second["sourceCount"] == 1 and 200 < second["tokensAfter"] <= 400
    api.update(id, tokenBudget=300)
    assert api.compact(id, autoConfirm=True)["tokensAfter"] <= 150
    assert api.get_context(id)["fits"]


@pytest.mark.parametrize(
    ("size", "min_ratio", "max_ratio"),
    [("SMALL", 0.1, 0.3), ("MEDIUM", 0.25, 0.5), ("LARGE", 0.4, 0.7)],
)
def test_each_size_is_within_its_token_ratio(api, size, min_ratio, max_ratio):
    preview = api.compact(api.create(make_ticket_chat(60)), size=size)
    before, after = preview["tokensBefore"], preview["tokensAfter"]
    assert before > 1000 and min_ratio * before < after <= max_ratio * before
    assert (after, preview["tokensSaved"]) == (
        count_summary_tokens(preview["summary"]),
        before - after,
    )
    assert preview["characters"] == len(preview["summary"])


@pytest.mark.parametrize("options", [{"size": "SMALL"}, {"maxTokens": 100_000}, {"maxTokens": 1}])
@pytest.mark.parametrize("lines", [["a", "b", "c"], ["Hi.", "Hello.", "I am Ana."] * 2, [""] * 3])
def test_summary_of_a_tiny_conversation_is_smaller_than_its_sources(api, lines, options):
    preview = api.compact(api.create(list(map(make_user, lines))), **options)
    assert preview["status"] == "READY"
    assert 0 < preview["tokensAfter"] <= max(preview["tokensBefore"] - 1, count_summary_tokens("a"))


def test_summary_uses_at_most_half_of_the_available_budget(api):
    id = api.create(make_ticket_chat(100), tokenBudget=1000, systemPrompt="Mind the audit. " * 100)
    available_tokens = 1000 - api.get_context(id)["breakdown"]["systemPrompt"]
    assert (
        available_tokens / 4
        < count_tokens(api.compact(id, size="LARGE")["summary"])
        <= available_tokens / 2
    )
    api.update(id, tokenBudget=300)
    with expect_error("CONTEXT_OVERFLOW", "no tokens are available for a summary"):
        api.start_compaction(id)


def test_preview_changes_nothing_and_confirm_keeps_later_messages(api):
    id = api.create(make_ticket_chat(30), windowSize="FULL")
    prompt, source_messages = api.get_prompt(id), api.list_messages(id)
    preview = api.compact(id)
    assert (preview["status"], preview["model"], preview["usage"]) == ("READY", "embedded", None)
    assert preview["appliedAt"] is None and preview["processingMs"] > 0
    assert (api.get_prompt(id), api.list_messages(id)) == (prompt, source_messages)

    [later] = api.append(id, [make_user("And  one more\nthing.")])
    predicted, size = api.get_compaction(preview["id"]), api.get_context(id)["tokens"]
    applied = confirm_compaction(api, preview["id"])
    assert applied["status"] == "APPLIED" and applied["appliedAt"] >= applied["createdAt"]
    summary, last = api.list_messages(id)
    assert (summary["role"], summary["status"]) == ("USER", "COMMITTED")
    assert (summary["content"], last) == (preview["summary"], later)
    quoted, user_message = api.get_prompt(id)
    assert preview["summary"] in quoted["content"] and user_message == later["chatMessage"]
    for record in (predicted, applied):
        assert record["promptTokensBefore"] == size
        assert record["promptTokensAfter"] == api.get_context(id)["tokens"]
    links = api.list_messages(id, folded=True, fields="foldedBy { id } summaryOf { id }")
    assert [link["foldedBy"] for link in links] == [{"id": preview["id"]}] * 30 + [None] * 2
    assert links[30]["summaryOf"] == {"id": preview["id"]}
    assert confirm_compaction(api, preview["id"]) == applied
    assert api.list_messages(id) == [summary, later]


def test_manual_edit_accepts_any_nonblank_text(api):
    id = api.create(make_ticket_chat(6))
    preview = api.compact(id)
    with expect_error("INVALID_INPUT"):
        edit_summary(api, preview["id"], " \n")
    text = "A much longer <b>story</b>. " * 200
    edited = edit_summary(api, preview["id"], text)
    assert (edited["summary"], edited["tokensAfter"]) == (text, count_summary_tokens(text))
    confirm_compaction(api, preview["id"])
    [summary] = api.list_messages(id)
    assert summary["content"] == text
    api.edit(summary["id"], "Only OPS-5001.")
    record = api.get_compaction(preview["id"], "summary fidelity { kept }")
    assert record == {"summary": "Only OPS-5001.", "fidelity": {"kept": 1}}


def test_unanswered_user_message_ends_the_summary_and_is_also_sent(api):
    user_message = make_user("Now migrate the billing tables to the new cluster.")
    answered_turn = [
        make_user("Please rotate the signing keys."),
        make_assistant("The signing keys are rotated."),
    ]
    id = api.create(
        [
            make_user("Hello."),
            make_assistant("Hello! How can I help?"),
            *answered_turn,
            user_message,
        ]
    )
    summary = api.compact(id, size="LARGE", autoConfirm=True)["summary"]
    assert "keys are rotated" in summary and summary.endswith(user_message["content"])
    assert api.get_prompt(id)[-1] == user_message


def test_a_portuguese_conversation_gets_a_portuguese_summary(api):
    lines = [
        "A reunião com o fornecedor passou para sexta-feira.",
        "Anotado, e já reservei a sala grande.",
        "O orçamento não pode passar de 4.500 euros.",
        "Vou avisar a Inês sobre o limite.",
    ]
    id = api.create(make_dialogue(lines))
    assert lines[2] in api.compact(id)["summary"]


def test_a_pin_is_sent_verbatim_once_after_three_compactions(api):
    rule = make_user("Never deploy on a Friday.")
    id = api.create([rule])
    api.run_mutation("pinMessage", api.list_messages(id)[0]["id"])
    for round_index in range(3):
        api.append(id, make_ticket_chat(10, 10 * round_index))
        assert api.compact(id, autoConfirm=True)["sourceCount"] == 10 + bool(round_index)
    pin, summary = api.get_prompt(id)
    assert pin == rule and is_quoted(summary, "summary") and "Friday" not in summary["content"]


@pytest.mark.parametrize("change", ["edit", "delete", "fold", "undo"])
def test_changed_source_makes_a_preview_stale_and_regenerate_reselects_sources(api, change):
    id = api.create(make_ticket_chat(10))
    earlier = api.compact(id, autoConfirm=True)
    added = api.append(id, make_ticket_chat(10, 10))
    preview = api.compact(id)
    if change == "edit":
        api.edit(added[0]["id"], "Something else.")
    elif change == "delete":
        api.run_mutation("deleteMessage", added[0]["id"], None)
    elif change == "fold":
        api.compact(id, keepRecent=6, autoConfirm=True)
    else:
        undo_compaction(api, earlier["id"])
    messages = api.list_messages(id)
    with expect_error("STALE_PREVIEW", "regenerateCompaction"):
        confirm_compaction(api, preview["id"])
    assert api.list_messages(id) == messages
    assert regenerate_compaction(api, preview["id"])["status"] == "READY"
    assert list_source_ids(api, preview["id"]) == list_ids(messages)
    confirm_compaction(api, preview["id"])
    assert len(api.list_messages(id)) == 1


def test_changes_to_other_messages_do_not_make_a_preview_stale(api):
    id = api.create(make_ticket_chat(10))
    messages = api.list_messages(id)
    preview = api.compact(id, keepRecent=2)
    api.edit(messages[8]["id"], "Something else.")
    api.run_mutation("deleteMessage", messages[9]["id"], None)
    api.run_mutation("pinMessage", messages[0]["id"])
    assert confirm_compaction(api, preview["id"])["summary"] == preview["summary"]
    pin, _, edited = api.get_prompt(id)
    assert (pin, edited) == (make_ticket_chat(1)[0], make_user("Something else."))


def test_regenerate_keeps_omitted_settings(api):
    id = api.compact(api.create(make_ticket_chat(60)), maxTokens=100, instructions="Shelves.")["id"]
    regenerated = regenerate_compaction(api, id)
    assert regenerated["instructions"] == "Shelves." and regenerated["tokensAfter"] <= 100
    larger = regenerate_compaction(api, id, size="LARGE", instructions="")
    assert larger["instructions"] is None and larger["tokensAfter"] > 0.4 * larger["tokensBefore"]
    with expect_error("INVALID_INPUT"):
        regenerate_compaction(api, id, maxTokens=0)
    assert api.get_compaction(id) == larger


def test_undo_restores_source_messages_in_reverse_order(api):
    id = api.create(
        [*make_ticket_chat(5), make_tool_call("a"), make_tool_result("a"), make_assistant("Done.")],
        windowSize="FULL",
    )
    source_messages, context = api.list_messages(id), api.get_context(id)
    first = api.compact(id, autoConfirm=True)
    undo_compaction(api, first["id"])
    assert api.get_context(id) == context
    first = api.compact(id, autoConfirm=True)
    later = api.append(id, make_ticket_chat(6, 10))
    intermediate_context = api.get_context(id)
    second = api.compact(id, autoConfirm=True)
    with expect_error("CONFLICT", "Undo that compaction first"):
        undo_compaction(api, first["id"])
    assert undo_compaction(api, second["id"])["status"] == "UNDONE"
    assert api.get_context(id) == intermediate_context
    undo_compaction(api, first["id"])
    assert api.list_messages(id, folded=True) == source_messages + later
    assert api.get_prompt(id) == [message["chatMessage"] for message in source_messages + later]


def test_folded_messages_are_immutable_and_a_summary_cannot_be_deleted_or_pinned(api):
    id = api.create(make_ticket_chat(6))
    source_id = api.list_messages(id)[0]["id"]
    api.compact(id, autoConfirm=True)
    [summary] = list_ids(api.list_messages(id))
    with expect_error("CONFLICT", "Undo"):
        api.edit(source_id, "Other.")
    for message in (source_id, summary):
        with expect_error("CONFLICT", "Undo"):
            api.run_mutation("deleteMessage", message, None)
    with expect_error("CONFLICT"):
        api.run_mutation("pinMessage", summary)


def test_invalid_status_transitions_are_conflicts(api):
    id = api.create(make_ticket_chat(6))
    cancelled, undone = api.compact(id)["id"], api.compact(id, autoConfirm=True)["id"]
    assert api.run_mutation("cancelCompaction", cancelled, "status") == {"status": "CANCELLED"}
    undo_compaction(api, undone)
    applied = api.compact(id)["id"]
    with expect_error("CONFLICT", "is READY"):
        undo_compaction(api, applied)
    confirm_compaction(api, applied)
    mutations = {
        "edit": lambda id: edit_summary(api, id, "Text."),
        "regenerate": lambda id: regenerate_compaction(api, id),
        "confirm": lambda id: confirm_compaction(api, id),
        "undo": lambda id: undo_compaction(api, id),
        "cancel": lambda id: api.run_mutation("cancelCompaction", id),
    }
    allowed = {cancelled: {"cancel"}, undone: set(), applied: {"confirm", "undo"}}
    for compaction, names in allowed.items():
        for name in mutations.keys() - names:
            with expect_error("CONFLICT"):
                mutations[name](compaction)


def test_compactions_and_source_messages_are_paginated(api):
    id = api.create(make_ticket_chat(5))
    started = [api.start_compaction(id) for _ in range(3)]
    page = "totalCount nodes { id } pageInfo { hasNextPage endCursor }"
    for field, query_fields, expected in [
        ("compactions", lambda fields: api.get_conversation(id, fields), started[::-1]),
        (
            "sourceMessages",
            lambda f: api.get_compaction(started[0], f),
            list_ids(api.list_messages(id)),
        ),
    ]:
        first = query_fields(f"{field}(first: 2) {{ {page} }}")[field]
        rest = query_fields(f'{field}(after: "{first["pageInfo"]["endCursor"]}") {{ {page} }}')[
            field
        ]
        assert list_ids(first["nodes"] + rest["nodes"]) == expected
        assert first["totalCount"] == len(expected)
        assert first["pageInfo"]["hasNextPage"] and not rest["pageInfo"]["hasNextPage"]
