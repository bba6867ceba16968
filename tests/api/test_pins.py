from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from support.api import ApiError, expect_error
from support.messages import make_chat, make_system, make_tool_call, make_tool_result, make_user
from support.prompts import apply_compaction, create_with_messages


def list_pinned_ids(api, id):
    return [
        pin["id"] for pin in api.get_conversation(id, "pinnedMessages { id }")["pinnedMessages"]
    ]


def test_pins_are_sent_once_in_conversation_order_regardless_of_age(api):
    messages = make_chat(40)
    id, ids = create_with_messages(api, messages, windowSize="SHORT")
    for index in (35, 4, 2):
        assert api.run_mutation("pinMessage", ids[index], "pinned") == {"pinned": True}
    assert list_pinned_ids(api, id) == [ids[2], ids[4], ids[35]]
    assert api.get_prompt(id) == [messages[2], messages[4], *messages[30:]]
    assert api.run_mutation("unpinMessage", ids[2], "pinned") == {"pinned": False}
    assert api.get_prompt(id) == [messages[4], *messages[30:]]


def test_a_sixth_pin_is_rejected_until_one_is_unpinned_or_deleted(api):
    id, ids = create_with_messages(api, make_chat(8))
    for message in ids[:5] * 2:
        api.run_mutation("pinMessage", message)
    api.run_mutation("unpinMessage", ids[7])
    with expect_error("PIN_LIMIT", "Unpin one"):
        api.run_mutation("pinMessage", ids[5])
    api.run_mutation("unpinMessage", ids[0])
    api.run_mutation("deleteMessage", ids[1], None)
    for message in ids[5:7]:
        api.run_mutation("pinMessage", message)
    assert list_pinned_ids(api, id) == ids[2:7]


def test_concurrent_pins_never_exceed_the_limit(api):
    id, ids = create_with_messages(api, make_chat(12))

    def try_pin(message):
        with suppress(ApiError):
            return api.run_mutation("pinMessage", message)["id"]

    with ThreadPoolExecutor(12) as threads:
        accepted = list(filter(None, threads.map(try_pin, ids)))
    assert len(accepted) == 5
    assert list_pinned_ids(api, id) == accepted


def test_a_tool_exchange_counts_as_one_pin_and_includes_a_later_result(api):
    id, ids = create_with_messages(
        api, [make_user("Go"), make_tool_call("a", "b"), make_tool_result("a")], windowSize="SHORT"
    )
    api.run_mutation("pinMessage", ids[2])
    late, *_ = api.append(id, [make_tool_result("b"), *make_chat(20)])
    assert list_pinned_ids(api, id) == [*ids[1:], late["id"]]
    assert api.get_conversation(id, "pinCount") == {"pinCount": 1}
    assert api.get_prompt(id)[1:] == [
        make_tool_call("a", "b"),
        make_tool_result("a"),
        make_tool_result("b"),
        *make_chat(10, 10),
    ]
    api.run_mutation("unpinMessage", late["id"])
    assert (list_pinned_ids(api, id), api.get_prompt(id)) == ([], make_chat(10, 10))


def test_an_unpinned_system_message_is_still_sent(api):
    id, ids = create_with_messages(
        api, [make_system("Be brief."), *make_chat(20)], windowSize="SHORT"
    )
    api.run_mutation("pinMessage", ids[0])
    api.run_mutation("unpinMessage", ids[0])
    assert api.get_prompt(id) == [make_system("Be brief."), *make_chat(10, 10)]


def test_a_folded_message_can_be_pinned_but_a_summary_cannot(api):
    messages = make_chat(6, words=20)
    id, ids = create_with_messages(api, messages)
    compaction = apply_compaction(api, id)
    pin = api.run_mutation("pinMessage", ids[2], "pinned foldedBy { id }")
    assert pin == {"pinned": True, "foldedBy": {"id": compaction}}
    [summary] = api.list_messages(id)
    assert api.get_prompt(id)[:-1] == [messages[2]]
    with expect_error("CONFLICT", "cannot be pinned"):
        api.run_mutation("pinMessage", summary["id"])
    api.run_mutation("undoCompaction", compaction)
    assert (list_pinned_ids(api, id), api.get_prompt(id)) == ([ids[2]], messages)
