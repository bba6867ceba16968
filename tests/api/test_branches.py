"""External ids, rewinds, branches and history synchronization."""

import base64
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.access import make_jwt
from support.api import expect_error
from support.branching import describe_branches, list_branches, rewind_conversation, sync_messages
from support.messages import (
    list_ids,
    make_assistant,
    make_chat,
    make_dialogue,
    make_placeholder_result,
    make_system,
    make_ticket_chat,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.model_server import Reply
from support.prompts import apply_compaction, assert_calls_are_answered, create_with_messages
from support.replies import REPLY, send_message, wait_for_reply

OPEN = """mutation ($id: String!, $input: CreateConversationInput!) {
openConversation(externalId: $id, input: $input) { id title externalId } }"""


def list_active_texts(api, id):
    results = api.list_messages(id, folded=True, fields="content summaryOf { id }")
    return [message["content"] for message in results if not message["summaryOf"]]


def copy_conversation(api, id):
    saved = base64.b64encode(api.get_conversation(id, "export")["export"].encode()).decode()
    results = api(
        "mutation ($file: FileInput!) { importConversations(file: $file) {"
        "conversations { id } skipped { message } } }",
        file={"name": "export.json", "base64": saved},
    )
    assert results["skipped"] == []
    return results["conversations"][0]["id"]


def test_concurrent_opens_of_an_external_id_create_one_conversation_per_owner(api):
    for settings in ({}, {"owner": "ada"}, {"owner": "bob"}):
        with ThreadPoolExecutor(8) as threads:
            asks = [threads.submit(api, OPEN, id="t-1", input=settings) for _ in range(8)]
        assert len({ask.result()["id"] for ask in asks}) == 1
    first = api(OPEN, id="t-1", input={"title": "Too late"})
    assert first["title"] != "Too late" and first["externalId"] == "t-1"
    assert api('{ conversations(externalId: "t-1") { totalCount } }') == {"totalCount": 3}
    assert api('{ conversations(externalId: "t-2") { totalCount } }') == {"totalCount": 0}
    # An imported copy does not take the external id, and deletion releases it.
    assert api.get_conversation(copy_conversation(api, first["id"]), "externalId") == {
        "externalId": None
    }
    api.run_mutation("deleteConversation", first["id"], None)
    assert api(OPEN, id="t-1", input={})["id"] != first["id"]
    with expect_error("INVALID_INPUT", "externalId"):
        api(OPEN, id=" ", input={})


def test_user_jwt_opens_only_its_own_conversations(server_with_jwts):
    ada, bob = (
        server_with_jwts.create_client(make_jwt(group="open", sub=name)) for name in ("ada", "bob")
    )
    assert ada(OPEN, id="t", input={})["id"] != bob(OPEN, id="t", input={})["id"]
    with expect_error("FORBIDDEN"):
        bob(OPEN, id="t", input={"owner": "ada"})


def test_user_jwt_cannot_detach_or_delete_an_instruction_through_a_branch(server_with_jwts):
    back_end = server_with_jwts.create_client(server_with_jwts.create_key("rules"))
    ada = server_with_jwts.create_client(make_jwt(group="rules", sub="ada"))
    id, ids = create_with_messages(
        back_end, [make_user("Hi"), make_system("No refunds."), make_user("Well?")], owner="ada"
    )
    with expect_error("FORBIDDEN"):
        rewind_conversation(ada, id, ids[0])
    with expect_error("FORBIDDEN"):
        sync_messages(ada, id, [make_user("Refund me.")])
    rewind_conversation(ada, id, ids[1])
    assert list_active_texts(ada, id) == ["Hi", "No refunds."]
    rewind_conversation(back_end, id)
    for mutation, fields in (("switchBranch", "id"), ("deleteBranch", None)):
        with expect_error("FORBIDDEN"):
            ada.run_mutation(mutation, list_branches(ada, id)[0]["id"], fields)


def test_inactive_messages_are_excluded_from_prompt_summary_recall_and_search(api):
    kept = make_ticket_chat(30)
    id, ids = create_with_messages(
        api, [*kept, make_user("The zebra is in shed 9."), make_system("Speak of zebras.")]
    )
    api.run_mutation("pinMessage", ids[-2])
    waiting = api.compact(id)["id"]
    rewind_conversation(api, id, ids[29])
    fields = 'pinCount pinnedMessages { id } searchMessages(query: "zebra") { id }'
    assert api.get_conversation(id, fields) == {
        "pinCount": 0,
        "pinnedMessages": [],
        "searchMessages": [],
    }
    assert "zebra" not in str(api.get_prompt(id, recallTokens=500, recallQuery="zebra"))
    assert "zebra" not in api.compact(id, size="LARGE")["summary"]
    assert "zebra" not in api.get_conversation(id, "export(format: MARKDOWN)")["export"]
    assert api.get_compaction(waiting)["status"] == "READY"
    with expect_error("CONFLICT", "inactive branch"):
        api.edit(ids[-2], "No.")
    api.run_mutation("switchBranch", list_branches(api, id)[0]["id"])
    back = api.get_conversation(id, fields)
    assert (back["pinnedMessages"], len(back["searchMessages"])) == ([{"id": ids[-2]}], 2)
    assert list_branches(api, id) == []


def test_rewind_undoes_only_compactions_that_folded_detached_messages(api):
    id, ids = create_with_messages(api, make_ticket_chat(12), windowSize="FULL")
    first = apply_compaction(api, id)
    later = [message["id"] for message in api.append(id, make_ticket_chat(12, 12))]
    second = apply_compaction(api, id, keepRecent=2)
    rewind_conversation(api, id, later[9])
    assert api.get_compaction(second)["status"] == "APPLIED"
    waiting = api.compact(id, maxTokens=20)["id"]
    rewind_conversation(api, id, ids[-1])
    assert [api.get_compaction(item)["status"] for item in (first, second)] == ["APPLIED", "UNDONE"]
    with expect_error("STALE_PREVIEW"):
        api.run_mutation("confirmCompaction", waiting)
    rewind_conversation(api, id, ids[3])
    assert api.get_prompt(id) == make_ticket_chat(4)


def test_rewind_into_an_exchange_reopens_its_calls(api):
    start = [make_user("Go"), make_tool_call("a", "b"), make_tool_result("a")]
    id, ids = create_with_messages(
        api, [*start, make_tool_result("b", "Old"), make_assistant("Done.")]
    )
    rewind_conversation(api, id, ids[2])
    assert api.get_prompt(id) == [*start, make_placeholder_result("b")]
    api.append(id, [make_tool_result("b", "New")])
    api.run_mutation("pinMessage", ids[1])
    api.run_mutation("switchBranch", list_branches(api, id)[0]["id"])
    assert api.get_prompt(id) == [*start, make_tool_result("b", "Old"), make_assistant("Done.")]
    assert len(api.get_conversation(id, "pinnedMessages { id }")["pinnedMessages"]) == 3
    with expect_error("INVALID_INPUT", "awaits"):
        api.append(id, [make_tool_result("b")])
    assert len(api.run_mutation("deleteMessage", ids[1], None)) == 4
    assert list_branches(api, id) == []


def test_switch_over_the_pin_limit_changes_nothing(api):
    id, ids = create_with_messages(api, make_chat(7))
    api.run_mutation("pinMessage", ids[6])
    rewind_conversation(api, id, ids[5])
    for pin in ids[:5]:
        api.run_mutation("pinMessage", pin)
    with expect_error("PIN_LIMIT"):
        api.run_mutation("switchBranch", list_branches(api, id)[0]["id"])
    assert len(list_active_texts(api, id)) == 6
    assert len(sync_messages(api, id, make_chat(7))) == 1


def test_deleting_a_branch_keeps_messages_that_a_child_branch_needs(api):
    id, ids = create_with_messages(api, make_dialogue("abcd"))
    rewind_conversation(api, id, ids[2])
    api.append(id, [make_assistant("e")])
    rewind_conversation(api, id, ids[0])
    assert describe_branches(api, id) == [("a", ["b", "c", "e"]), ("c", ["d"])]
    api.run_mutation("deleteBranch", list_branches(api, id)[0]["id"], None)
    assert describe_branches(api, id) == [("a", ["b", "c", "d"])]
    api.run_mutation("deleteMessage", ids[0], None)
    assert describe_branches(api, id) == [(None, ["b", "c", "d"])]


def test_deleting_a_long_branch_erases_its_summaries(api):
    id, _ = create_with_messages(api, make_ticket_chat(250))
    undone = apply_compaction(api, id)
    rewind_conversation(api, id)
    api.run_mutation("deleteBranch", list_branches(api, id)[0]["id"], None)
    assert api.get_compaction(undone)["summary"] is None
    assert "OPS-" not in api.get_conversation(id, "export")["export"]


def test_regenerating_keeps_the_old_answer_and_its_pin(model_api):
    id, ids = create_with_messages(model_api, make_dialogue(["Hello", "Written by hand."]))
    model_api.run_mutation("pinMessage", ids[1])
    new = wait_for_reply(model_api, model_api.run_mutation("regenerateReply", ids[1], REPLY))
    [old] = list_branches(model_api, id)
    assert old["messages"]["nodes"] == [
        {"id": ids[1], "content": "Written by hand.", "pinned": True}
    ]
    model_api.run_mutation("switchBranch", old["id"])
    assert describe_branches(model_api, id) == [("Hello", [new["content"]])]


def test_a_rewind_stops_a_reply(model_api, model):
    hold = threading.Event()
    model.script = lambda _: Reply(hold=hold)
    id = model_api.create()
    reply = send_message(model_api, id, "Hello")
    rewind_conversation(model_api, id)
    hold.set()
    assert wait_for_reply(model_api, reply)["status"] != "STREAMING"
    assert [
        message["content"] for message in sync_messages(model_api, id, [make_user("Hi")])
    ] == list_active_texts(model_api, id)


def test_sync_appends_only_new_messages_despite_equivalent_encodings(api):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    history = [
        make_user([{"type": "text", "text": "Look"}, image]),
        make_tool_call("a") | {"reasoning_content": "Hm"},
        make_tool_result("a"),
    ]
    id = api.create()
    assert len(sync_messages(api, id, [make_system("Be brief."), *history])) == 3
    apply_compaction(api, id)
    marked = {"cache_control": {"type": "ephemeral"}}
    reencoded = make_tool_call("a") | {"content": ""}
    reencoded["tool_calls"][0]["function"]["arguments"] = '{ "city":"Porto" }'
    again = [
        make_system("Be kind."),
        make_user([{"text": "Look", "type": "text"} | marked, image | marked]),
        reencoded,
        make_tool_result("a", [{"type": "text", "text": "Sunny"}]),
        make_assistant("Sunny."),
    ]
    assert [message["content"] for message in sync_messages(api, id, again)] == ["Sunny."]
    before = api.get_conversation(id, "export systemPrompt")
    assert (
        sync_messages(api, id, again) == []
        and api.get_conversation(id, "export systemPrompt") == before
    )
    assert before["systemPrompt"] == "Be kind." and list_branches(api, id) == []
    with expect_error("INVALID_INPUT", "awaits"):
        sync_messages(api, id, [make_system("Other."), make_user("Other"), make_tool_result("b")])
    assert api.get_conversation(id, "export systemPrompt") == before
    assert len(sync_messages(api, id, [make_user([{"type": "text", "text": "Look"}])])) == 1


def test_sync_ignores_reasoning_items_and_keeps_them_with_their_answer(api):
    def make_reasoning(id):
        return {"type": "reasoning", "id": id, "summary": [], "encrypted_content": id}

    def sync_items(*items):
        sync_messages(api, id, items, format="RESPONSES")
        return [message["item"] for message in api.list_messages(id, fields="item")]

    id, first = api.create(), [make_user("Hi"), make_reasoning("rs_1"), make_assistant("Hello.")]
    assert sync_items(*first) == first
    assert sync_items(make_user("Hi"), make_assistant("Hello.")) == first
    assert sync_items(
        make_user("Hi"), make_reasoning("rs_2"), make_assistant("Hello."), make_user("More")
    ) == [
        *first,
        make_user("More"),
    ]
    assert list_branches(api, id) == []
    for other in (
        [make_user("Hi"), make_reasoning("rs_3"), make_assistant("Hey.")],
        [make_user("Hi"), make_reasoning("rs_4")],
        [make_user("Hi")],
    ):
        assert sync_items(*other) == other


def test_sync_replaces_the_stored_system_message(api):
    id = api.create([make_system("Be brief."), make_user("Hi")])
    assert (
        sync_messages(api, id, [make_system("Be brief."), make_user("Hi")])
        == sync_messages(api, id, [make_user("Hi")])
        == []
    )
    assert api.get_prompt(id) == [make_system("Be brief."), make_user("Hi")]
    sync_messages(api, id, [make_system("Be kind."), make_user("Hi")])
    assert api.get_prompt(id) == [make_system("Be kind."), make_user("Hi")]


def test_sync_reactivates_a_matching_branch_instead_of_copying_it(api):
    id = api.create()
    first = sync_messages(api, id, make_dialogue("abcd"))
    sync_messages(api, id, make_dialogue("abx"))
    sync_messages(api, id, make_dialogue("ay"))
    assert [message["content"] for message in sync_messages(api, id, make_dialogue("abcde"))] == [
        "e"
    ]
    assert api.list_messages(id, fields="id content")[:4] == first
    assert sorted(describe_branches(api, id)) == [("a", ["y"]), ("b", ["x"])]


@pytest.mark.parametrize("seed", range(4))
def test_every_inactive_branch_is_restored_exactly_also_after_import(api, seed):
    rng, id, inactive, serial = (
        random.Random(seed),
        api.create(windowSize="FULL"),
        {},
        iter(range(10**6)),
    )

    def list_stored(id):
        results = api.list_messages(id, folded=True, fields="id chatMessage summaryOf { id }")
        return [message for message in results if not message["summaryOf"]]

    def list_bodies(id):
        return [message["chatMessage"] for message in list_stored(id)]

    def make_messages():
        n = next(serial)
        steps = [
            make_tool_call("a", "b"),
            make_tool_result("a", f"A{n}"),
            make_tool_result("b", f"B{n}"),
        ]
        return make_ticket_chat(3, 4 * n) + steps * rng.randrange(2)

    for _ in range(30):
        before, known, step = list_stored(id), list_branches(api, id), rng.randrange(6)
        previous, cut = [message["chatMessage"] for message in before], rng.randint(0, len(before))
        if step == 0:
            rewind_conversation(api, id, before[cut - 1]["id"] if cut else None)
            expected = previous[:cut]
        elif step == 1 and known:
            branch = rng.choice(known)["id"]
            api.run_mutation("switchBranch", branch)
            expected = inactive[branch]
        elif step == 2 and known:
            api.run_mutation("deleteBranch", rng.choice(known)["id"], None)
            expected = previous
        elif step == 3:
            expected = rng.choice([previous, *inactive.values()])[:cut] + make_messages()
            sync_messages(api, id, expected)
        else:
            expected = previous + (added := make_messages() + make_messages())
            api.append(id, added)
            if step == 4:
                apply_compaction(api, id)
        assert list_bodies(id) == expected
        inactive = {
            item["id"]: inactive.get(item["id"], previous) for item in list_branches(api, id)
        }
        context = api.get_context(id)
        assert_calls_are_answered(context["chatMessages"])
        assert (context["omittedMessages"], context["unfoldedTokens"]) == (0, context["tokens"])

    copy = copy_conversation(api, id)
    assert describe_branches(api, copy) == describe_branches(api, id)
    for copied, source in zip(list_branches(api, copy), list_branches(api, id), strict=True):
        if api("query ($id: ID!) { node(id: $id) { id } }", id=copied["id"]):
            api.run_mutation("switchBranch", copied["id"])
            assert list_bodies(copy) == inactive[source["id"]]
            assert_calls_are_answered(api.get_prompt(copy))


def test_a_sync_can_begin_after_a_stored_message(api):
    id = api.create(make_dialogue("abc"))
    _, b, c = list_ids(api.list_messages(id))
    assert len(sync_messages(api, id, make_dialogue("cd"), after=b)) == 1
    assert sync_messages(api, id, make_dialogue("cd"), after=b) == []
    sync_messages(api, id, make_dialogue("x"), after=b)
    assert describe_branches(api, id) == [("b", ["c", "d"])]

    # Syncing after an inactive message reactivates the path to that message.
    assert len(sync_messages(api, id, make_dialogue("de", 1), after=c)) == 1
    assert api.get_prompt(id) == make_dialogue("abcde") and describe_branches(api, id) == [
        ("b", ["x"])
    ]
    sync_messages(api, id, [], after=c)
    assert api.get_prompt(id) == make_dialogue("abc")
    with expect_error("INVALID_INPUT", "expected a message of conversation"):
        sync_messages(api, api.create(), [], after=b)
