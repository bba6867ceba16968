import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import expect_error
from support.exports import (
    encode_json_lines,
    encode_zip,
    export_conversation,
    import_file,
    make_chatgpt_conversation,
    make_claude_conversation,
    make_claude_message,
)
from support.messages import HELLO

NOTES = "Dana Reyes owns ticket OPS-1182, which is due on 14 March. " * 4


def test_a_sharded_chatgpt_zip_is_imported_completely_with_its_timestamps(api):
    export = encode_zip(
        {
            "conversations-000.json": [make_chatgpt_conversation("Trip", "Where to?", "Lisbon.")],
            "conversations-001.json": [make_chatgpt_conversation("Tea", "Green?", "Yes.", "Why?")],
            "user.json": {"email": "a@example.com"},
        }
    )

    (trip, tea), skipped = import_file(api, export, "export.zip")

    assert skipped == []
    assert api.list_titles() == ["Tea", "Trip"]
    assert (tea["createdAt"][:19], tea["updatedAt"][:19]) == (
        "2026-03-01T09:30:00",
        "2026-03-01T09:30:03",
    )
    assert api.get_prompt(trip["id"]) == [
        {"role": "user", "content": "Where to?"},
        {"role": "assistant", "content": "Lisbon."},
    ]


def test_a_claude_export_is_read_from_its_content_blocks_and_can_be_searched(api):
    question = make_claude_message(
        "human", content=[{"type": "text", "text": "Is quince in season?"}]
    )

    [conversation], _ = import_file(api, [make_claude_conversation("Fruit", question)])

    matches = api.get_conversation(
        conversation["id"], 'searchMessages(query: "quince") { content }'
    )
    assert matches["searchMessages"] == [{"content": "Is quince in season?"}]


def test_an_imported_tool_call_can_still_be_answered(api):
    use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
    [conversation], _ = import_file(
        api, [*HELLO, {"role": "assistant", "content": [use]}], "Oslo.json"
    )
    result = {"role": "tool", "tool_call_id": "t1", "content": "Rain"}

    api.append(conversation["id"], [result])

    _, call, answer = api.get_prompt(conversation["id"])
    assert (conversation["title"], call["tool_calls"][0]["id"], answer) == ("Oslo", "t1", result)


def test_an_invalid_conversation_does_not_abort_the_import(api):
    nested = json.loads("[" * 70 + "]" * 70)
    unanswerable = json.loads(export_conversation(api, api.create(HELLO, title="Orphan")))
    unanswerable["messages"][0]["message"] |= {"role": "tool", "tool_call_id": "none"}
    data = encode_json_lines(
        {"title": "First", "messages": HELLO},
        {"title": "Role", "messages": [{"role": "narrator", "content": "Hm"}]},
        b"{broken",
        {"title": "Deep", "messages": [HELLO[0] | {"metadata": nested}]},
        {"title": "Infinite", "messages": [HELLO[0] | {"metadata": float("inf")}]},
        unanswerable,
        {"title": "Last", "messages": HELLO},
    )

    imported, skipped = import_file(api, data)

    assert [conversation["title"] for conversation in imported] == ["First", "Last"]
    assert sorted(api.list_titles()) == ["First", "Last", "Orphan"]
    causes = ["'narrator' is unknown", "Line 3", '"Deep"', '"Infinite"', '"Orphan"']
    for failure, cause in zip(skipped, causes, strict=True):
        assert cause in failure["message"]


def test_importing_twice_adds_nothing_until_the_conversation_is_deleted(api, server):
    [first], _ = import_file(api, HELLO, "chat.json")

    again = import_file(api, encode_json_lines(*HELLO), "chat (1).jsonl")

    assert again == (
        [],
        [{"code": "CONFLICT", "message": '"chat (1)": The conversation has been imported before.'}],
    )
    assert len(import_file(server.create_client(), HELLO)[0]) == 1
    api.run_mutation("deleteConversation", first["id"], fields=None)
    assert len(import_file(api, HELLO)[0]) == 1


def test_distinct_conversations_with_identical_messages_are_all_imported(api):
    data = [make_chatgpt_conversation(title, "Hi") for title in "AB"]
    data += [{"title": title, "messages": HELLO} for title in "CDD"]

    imported, skipped = import_file(api, data)

    assert [conversation["title"] for conversation in imported] == ["A", "B", "C", "D"]
    assert [failure["code"] for failure in skipped] == ["CONFLICT"]


def test_concurrent_imports_store_each_conversation_once(api):
    data = [make_chatgpt_conversation(f"Chat {number}", "Hi") for number in range(60)]

    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda file: import_file(api, file), [data, data[::-1]] * 2))

    assert sum(len(imported) for imported, _ in results) == 60
    assert len(api.list_titles()) == 60


def test_a_missing_timestamp_is_copied_from_an_adjacent_message(api):
    days = [None, "2024-05-01", None, "2024-05-03", None]

    [conversation], _ = import_file(api, [HELLO[0] | {"created_at": day} for day in days])

    dated = [message["createdAt"][:10] for message in api.list_messages(conversation["id"])]
    assert dated == ["2024-05-01"] * 3 + ["2024-05-03"] * 2


def test_a_future_timestamp_does_not_keep_a_conversation_first_in_the_list(api):
    import_file(api, [HELLO[0] | {"created_at": "2999-01-01T00:00:00Z"}], "Future.json")
    api.create(title="Now")

    assert api.list_titles() == ["Now", "Future"]


def test_nul_and_lone_surrogates_are_replaced(api):
    transcript = {"title": "a\0\ud83d", "messages": [{"role": "user", "content": "b\0\ud83d"}]}

    [conversation], _ = import_file(api, transcript)

    assert conversation["title"] == "a\ufffd\ufffd"
    assert api.get_prompt(conversation["id"]) == [{"role": "user", "content": "b\ufffd\ufffd"}]


@pytest.mark.parametrize(
    ("make_file", "code", "cause"),
    [
        (lambda: b"", "INVALID_INPUT", "contains no conversations"),
        (lambda: b"User: hello", "INVALID_INPUT", "line 1, column 1"),
        (lambda: b"PK\x03\x04 and no more", "INVALID_INPUT", "corrupt"),
        (lambda: encode_zip({"a.json": b"[[" + b"0," * 2**22}), "LIMIT_EXCEEDED", "JSON values"),
        (
            lambda: encode_zip({"a.json": encode_json_lines(*HELLO) * 10**6}),
            "LIMIT_EXCEEDED",
            "200,000 mes",
        ),
        (
            lambda: encode_json_lines(*[{"messages": HELLO}] * 10_001),
            "LIMIT_EXCEEDED",
            "10,000 conv",
        ),
        (
            lambda: {"format": "threadfold", "messages": [0] * 200_001},
            "LIMIT_EXCEEDED",
            "200,000 messages",
        ),
    ],
    ids=["empty", "text", "zip", "values", "roles", "conversations", "messages"],
)
def test_a_file_that_is_unreadable_or_over_a_limit_changes_nothing(api, make_file, code, cause):
    with expect_error(code, cause):
        import_file(api, make_file())

    assert api.list_titles() == []


@pytest.fixture(scope="module")
def archive(server):
    """An archive with four folded messages, their summary, seven unfolded messages, and a block."""
    api = server.create_client()
    id = api.create([{"role": "user", "content": f"{n}. {NOTES}"} for n in range(11)], title="Ours")
    api.compact(id, keepRecent=7, autoConfirm=True)
    api.add_block(id, content=NOTES)
    return export_conversation(api, id)


def add_too_many_blocks(exported):
    exported["blocks"] = [exported["blocks"][0] | {"number": 10 + n} for n in range(101)]


CORRUPTIONS = {
    "`version`": lambda exported: exported.update(version=99),
    "`created_at`": lambda exported: exported.update(created_at="0001-01-01T00:00:00+05:00"),
    "`tokenBudget`": lambda exported: exported["settings"].update(token_budget=0),
    "out of order": lambda exported: exported["messages"].reverse(),
    "disagree": lambda exported: exported["compactions"].clear(),
    "its applied compactions": lambda exported: exported["messages"].pop(4),
    "invalid combination": lambda exported: exported["messages"][4].update(pinned=True),
    "7 pins": lambda exported: [entry.update(pinned=True) for entry in exported["messages"][5:]],
    "`role`": lambda exported: exported["messages"][0]["message"].pop("role"),
    "`source`": lambda exported: exported["blocks"][0].update(kind="URL"),
    "4,096": lambda exported: exported["blocks"][0].update(kind="URL", source="a" * 5000),
    "more than 100 blocks": add_too_many_blocks,
}


@pytest.mark.parametrize("cause", CORRUPTIONS)
def test_a_corrupt_archive_is_skipped_with_its_title_and_stores_nothing(api, archive, cause):
    exported = json.loads(archive)
    CORRUPTIONS[cause](exported)

    imported, [failure] = import_file(api, exported)

    assert failure["message"].startswith('"Ours": ')
    assert cause in failure["message"]
    assert imported == api.list_titles() == []
