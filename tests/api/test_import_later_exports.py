"""A later export extends the conversation that an earlier export created."""

import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.access import make_jwt
from support.branching import describe_branches, list_branches
from support.documents import FIXTURE_DIRECTORY
from support.earlier_imports import make_chats
from support.exports import (
    encode_json_lines,
    export_conversation,
    import_file,
    make_chatgpt_conversation,
)
from support.messages import make_assistant, make_user
from support.prompts import apply_compaction
from support.releases import RELEASES_DIRECTORY
from support.server import run_server

CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "t", "function": {"name": "run", "arguments": "{}"}}],
}
RESULT = {"role": "tool", "tool_call_id": "t", "content": "Result"}


def import_conversation(api, data, name="chat.json"):
    """Return the id of the added or extended conversation, or None if nothing was new."""
    imported, skipped = import_file(api, data, name)
    assert [failure["code"] for failure in skipped] == ["CONFLICT"] * (1 - len(imported)), skipped
    return imported[0]["id"] if imported else None


def import_chat(api, *texts):
    return import_conversation(api, [make_chatgpt_conversation("Chat", *texts)])


def get_texts(api, id):
    return [message["content"] for message in api.list_messages(id, fields="content")]


def test_a_longer_export_extends_its_conversation_once(api):
    exports = json.loads((FIXTURE_DIRECTORY / "grown-export.json").read_text())
    id = import_conversation(api, exports["first"])

    [extended], _ = import_file(api, exports["later"])

    assert (extended["id"], extended["updatedAt"][:19]) == (id, "2026-05-28T20:29:40")
    assert [import_conversation(api, export) for export in exports.values()] == [None, None]
    assert get_texts(api, id)[1:] == ["In late August.", "And a yew?", "Once, in early autumn."]
    assert (api.list_titles(), describe_branches(api, id)) == (["Hedge"], [])


def test_an_older_export_does_not_change_the_prompt(api):
    id = import_chat(api, *"abcd")

    assert import_chat(api, *"ab") is None
    assert import_chat(api, *"aX") == id
    assert (get_texts(api, id), describe_branches(api, id)) == (list("abcd"), [("a", ["X"])])


@pytest.mark.parametrize(("later", "branch"), [("abXY", ("b", ["c"])), ("XYZ", (None, [*"abc"]))])
def test_an_edit_at_the_source_becomes_the_active_branch(api, later, branch):
    id = import_chat(api, *"abc")

    assert import_chat(api, *later) == id
    assert import_chat(api, *"abc") is None
    assert (get_texts(api, id), describe_branches(api, id)) == (list(later), [branch])


def test_a_continuation_in_threadfold_stays_active(api):
    id = import_chat(api, *"ab")
    api.append(id, [make_user("local")])

    import_chat(api, *"abc")
    import_chat(api, *"abcd")

    assert (get_texts(api, id), describe_branches(api, id)) == (
        ["a", "b", "local"],
        [("b", ["c", "d"])],
    )
    api.run_mutation("switchBranch", list_branches(api, id)[0]["id"])
    import_chat(api, *"abcde")
    assert (get_texts(api, id), describe_branches(api, id)) == (list("abcde"), [("b", ["local"])])


def test_edits_deletions_and_pins_are_kept(api):
    id = import_chat(api, *"abcd")
    _, second, third, fourth = (message["id"] for message in api.list_messages(id))
    api.edit(second, "edited")
    api.run_mutation("pinMessage", third)
    api.run_mutation("deleteMessage", fourth, None)

    import_chat(api, *"abcde")
    import_chat(api, *"abXYZW")

    assert get_texts(api, id) == ["a", "edited", "c", "e"]
    assert describe_branches(api, id) == [("edited", list("XYZW"))]
    assert api.get_conversation(id, "pinCount") == {"pinCount": 1}


def test_a_deleted_message_stays_deleted_after_an_earlier_message_is_edited_at_the_source(api):
    id = import_chat(api, "a", "b", "secret", "d")
    api.run_mutation("deleteMessage", api.list_messages(id)[2]["id"], None)

    import_chat(api, "a", "b2", "secret", "d", "e")
    assert get_texts(api, id) == ["a", "b2", "d", "e"]

    import_chat(api, "a", "b3", "x", "y", "secret", "d", "e")
    assert get_texts(api, id) == ["a", "b3", "x", "y", "d", "e"]
    assert "secret" not in export_conversation(api, id)


def test_only_the_deleted_occurrence_of_a_repeated_message_is_skipped(api):
    id = import_chat(api, "a", "b", "ok", "c", "ok")
    api.run_mutation("deleteMessage", api.list_messages(id)[4]["id"], None)

    import_chat(api, "a", "b2", "ok", "c", "ok", "d", "ok")

    assert get_texts(api, id) == ["a", "b2", "ok", "c", "d", "ok"]


def test_the_result_of_a_deleted_call_is_skipped_after_an_edit_at_the_source(api):
    id = import_conversation(api, {"id": 7, "messages": [make_user("Go"), make_user("a"), CALL]})
    api.run_mutation("deleteMessage", api.list_messages(id)[2]["id"], None)

    import_conversation(api, {"id": 7, "messages": [make_user("Go"), make_user("b"), CALL, RESULT]})

    assert get_texts(api, id) == ["Go", "b"]


def test_a_compaction_stays_applied(api):
    texts = [f"{index}. " + "Dana owns ticket OPS-1182, due in March. " * 9 for index in range(12)]
    id = import_chat(api, *texts)
    compaction = apply_compaction(api, id, keepRecent=2)
    before = get_texts(api, id)

    import_chat(api, *texts, "new")
    import_chat(api, *texts[:2], *"abcdefghijklmn")

    assert get_texts(api, id) == [*before, "new"]
    assert api.get_compaction(compaction, "status stale") == {"status": "APPLIED", "stale": False}


@pytest.mark.parametrize("local_change", [None, "continued", "deleted"])
def test_a_later_tool_result_answers_the_imported_call(api, local_change):
    id = import_conversation(api, {"id": 7, "messages": [make_user("Go"), CALL]})
    if local_change == "continued":
        api.append(id, [make_user("local")])
    elif local_change == "deleted":
        api.run_mutation("deleteMessage", api.list_messages(id)[1]["id"], None)

    import_conversation(api, {"id": 7, "messages": [make_user("Go"), CALL, RESULT, CALL, RESULT]})

    assert import_conversation(api, export_conversation(api, id)) != id
    for branch in list_branches(api, id):
        api.run_mutation("switchBranch", branch["id"])
    results = [message["content"] for message in api.get_prompt(id) if message["role"] == "tool"]
    assert results == ["Result"] * (1 if local_change == "deleted" else 2)


def test_each_owner_has_a_separate_conversation(server_with_jwts):
    ada, bob = (
        server_with_jwts.create_client(make_jwt(group="later", sub=name)) for name in ("ada", "bob")
    )
    id = import_chat(ada, *"ab")

    assert import_chat(bob, *"abc") != id
    assert get_texts(ada, id) == list("ab")
    assert import_chat(ada, *"abcd") == id


def test_a_deleted_conversation_is_imported_again(api):
    api.run_mutation("deleteConversation", import_chat(api, *"ab"), None)
    assert get_texts(api, import_chat(api, *"abc")) == list("abc")


def test_a_file_without_ids_is_extended_only_by_a_continuation(api):
    opening = [make_user("a"), make_assistant("b")]
    id = import_conversation(api, opening)

    assert import_conversation(api, [*opening, make_user("c")]) == id
    assert import_conversation(api, opening[:1]) is None
    assert import_conversation(api, [*opening, make_user("X")]) not in (id, None)
    assert import_conversation(
        api, [*opening, make_user("c"), make_user("d")], "other.json"
    ) not in (
        id,
        None,
    )
    assert get_texts(api, id) == list("abc")


def test_distinct_conversations_are_not_merged(api):
    prefixes = [{"messages": list(map(make_user, texts))} for texts in ("a", "ab", "abc")]
    same_id = [{"id": 1, "messages": [make_user(text)]} for text in "xy"]
    assert len(import_file(api, encode_json_lines(*prefixes, *same_id))[0]) == 5


def test_concurrent_long_extensions_add_each_message_once(api):
    texts = list(map(str, range(900)))
    id = import_chat(api, *texts[:300])

    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda count: import_chat(api, *texts[:count]), [900, 600, 900]))

    assert (get_texts(api, id), describe_branches(api, id)) == (texts, [])


def test_any_sequence_of_exports_stores_each_message_once(api):
    generator = random.Random(1)
    id, expected = import_chat(api, "0"), {"0"}
    for step in range(25):
        path = "".join(generator.choices("01", k=generator.randint(1, 5)))
        texts = [path[:length] for length in range(1, len(path) + 1)]
        assert import_chat(api, *texts) == (None if expected.issuperset(texts) else id)
        expected.update(texts)
        if step % 6 == 5:
            api.append(id, [make_user(f"local {step}")])
            expected.add(f"local {step}")

    stored = get_texts(api, id) + [
        text for _, texts in describe_branches(api, id) for text in texts
    ]
    assert sorted(stored) == sorted(expected)
    assert import_conversation(api, export_conversation(api, id))


def test_the_command_reports_the_added_messages(server, tmp_path):
    for texts in ("ab", "abcde"):
        (file := tmp_path / "chat.json").write_text(
            json.dumps(make_chatgpt_conversation("A", *texts))
        )
        output = server.run_command("import", file, "--group", "later-exports").stdout
    assert "Added 3 messages to 1 conversation" in output


@pytest.fixture(scope="module")
def upgraded_server(tmp_path_factory):
    database = tmp_path_factory.mktemp("upgraded") / "test.db"
    database.write_bytes(gzip.decompress((RELEASES_DIRECTORY / "imports-sqlite.gz").read_bytes()))
    with run_server(f"sqlite:///{database}") as server:
        yield server


@pytest.mark.sqlite
@pytest.mark.parametrize("group", ["v1", "v2"])
def test_conversations_from_earlier_releases_are_extended(upgraded_server, group):
    api = upgraded_server.create_client(upgraded_server.create_key(group))
    titles = sorted(api.list_titles())
    [plain] = api('{ conversations(search: "Plain") { nodes { id } } }')["nodes"]
    api.edit(api.list_messages(plain["id"])[0]["id"], "edited")
    assert import_file(api, make_chats())[0] == []

    extended, _ = import_file(api, make_chats("More"))

    assert [get_texts(api, conversation["id"]) for conversation in extended] == [
        ["edited", "Hello", "More"],
        ["How far?", "22 miles【6†source】.", "More"],
    ]
    assert sorted(api.list_titles()) == titles
    other = make_chatgpt_conversation("Other", "How far?")
    assert import_conversation(api, [other]) not in [
        conversation["id"] for conversation in extended
    ]


@pytest.mark.sqlite
def test_a_session_that_was_imported_without_its_queued_prompt_is_extended(upgraded_server):
    api = upgraded_server.create_client(upgraded_server.create_key("v2"))
    log = (FIXTURE_DIRECTORY / "queued-message.jsonl").read_bytes()
    later = {"type": "user", "uuid": "u3", "parentUuid": "a2", "message": {"content": "Thanks"}}

    assert import_conversation(api, log) is None
    id = import_conversation(api, log + encode_json_lines(later))
    assert get_texts(api, id)[3:] == ["Understood. I removed only the older one.", "Thanks"]
