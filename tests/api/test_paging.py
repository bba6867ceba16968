import pytest
from support.api import expect_error
from support.messages import make_chat
from support.prompts import apply_compaction, create_with_messages

PAGE = """totalCount nodes { id } edges { cursor node { id } }
pageInfo { hasNextPage hasPreviousPage startCursor endCursor }"""


def flatten_connection(connection):
    ids = [node["id"] for node in connection["nodes"]]
    assert [edge["node"]["id"] for edge in connection["edges"]] == ids
    cursors = [edge["cursor"] for edge in connection["edges"]] or [None]
    info = connection["pageInfo"]
    assert (info["startCursor"], info["endCursor"]) == (cursors[0], cursors[-1])
    page_flags = info["hasPreviousPage"], info["hasNextPage"]
    return {
        "ids": ids,
        "cursors": cursors,
        "page_flags": page_flags,
        "total": connection["totalCount"],
    }


def fetch_message_page(api, id, **arguments):
    connection = api(
        "query ($id: ID!, $first: Int, $after: String, $last: Int, $before: String, $around: ID,"
        "$folded: Boolean! = false) { conversation(id: $id) { messages(first: $first,"
        "after: $after, last: $last, before: $before, around: $around, includeFolded: $folded) {"
        f"{PAGE} }} }} }}",
        id=id,
        **arguments,
    )
    return flatten_connection(connection["messages"])


def fetch_conversation_page(api, **arguments):
    listing = "query ($first: Int, $after: String) { conversations(first: $first, after: $after)"
    return flatten_connection(api(f"{listing} {{ {PAGE} }} }}", **arguments))


@pytest.mark.parametrize("length", [9, 10])
def test_paging_in_either_direction_returns_each_message_once_in_order(api, length):
    id, ids = create_with_messages(api, make_chat(length))
    after = before = None
    for start in range(0, length, 3):
        forward, backward = (
            fetch_message_page(api, id, first=3, after=after),
            fetch_message_page(api, id, last=3, before=before),
        )
        assert forward["ids"] == ids[start : start + 3]
        assert backward["ids"] == ids[: length - start][-3:]
        assert (
            forward["page_flags"] == backward["page_flags"][::-1] == (start > 0, start + 3 < length)
        )
        assert forward["total"] == backward["total"] == length
        after, before = forward["cursors"][-1], backward["cursors"][0]
    past_end, before_start = (
        fetch_message_page(api, id, first=3, after=after),
        fetch_message_page(api, id, last=3, before=before),
    )
    assert (past_end["ids"], past_end["page_flags"]) == ([], (True, False))
    assert (before_start["ids"], before_start["page_flags"]) == ([], (False, True))


def test_the_default_page_size_is_fifty(api):
    id, ids = create_with_messages(api, make_chat(60))
    assert fetch_message_page(api, id)["ids"] == ids[:50]
    assert (
        fetch_message_page(api, id, before=fetch_message_page(api, id, last=1)["cursors"][0])["ids"]
        == ids[9:59]
    )
    assert fetch_message_page(api, id, first=0) == {
        "ids": [],
        "cursors": [None],
        "page_flags": (False, True),
        "total": 60,
    }
    assert fetch_message_page(api, api.create())["page_flags"] == (False, False)


def test_two_cursors_bound_a_range(api):
    id, ids = create_with_messages(api, make_chat(10))
    cursors = fetch_message_page(api, id)["cursors"]
    bounds = {"after": cursors[2], "before": cursors[7]}
    assert fetch_message_page(api, id, **bounds)["ids"] == ids[3:7]
    assert fetch_message_page(api, id, last=2, **bounds)["ids"] == ids[5:7]
    assert fetch_message_page(api, id, last=4, **bounds)["page_flags"] == (True, True)
    assert fetch_message_page(api, id, after=cursors[7], before=cursors[2])["ids"] == []


def test_a_cursor_keeps_its_position_after_deletes_and_appends(api):
    id, ids = create_with_messages(api, make_chat(6))
    cursor = fetch_message_page(api, id, first=3)["cursors"][-1]
    for deleted_id in ids[:3]:
        api.run_mutation("deleteMessage", deleted_id, None)
    [added] = api.append(id, make_chat(1))
    rest = fetch_message_page(api, id, after=cursor)
    assert (rest["ids"], rest["page_flags"]) == ([*ids[3:], added["id"]], (False, False))


def test_around_returns_a_full_page_centred_on_a_message(api):
    id, ids = create_with_messages(api, make_chat(20))
    for centre, start in [(10, 8), (0, 0), (1, 0), (19, 15)]:
        connection = fetch_message_page(api, id, first=5, around=ids[centre])
        assert (connection["ids"], connection["page_flags"]) == (
            ids[start : start + 5],
            (start > 0, start < 15),
        )
    assert fetch_message_page(api, id, first=1, around=ids[7])["ids"] == [ids[7]]


def test_folded_messages_are_listed_only_on_request(api):
    id, ids = create_with_messages(api, make_chat(8, words=20))
    apply_compaction(api, id, keepRecent=2)
    unfolded_page, full_page = fetch_message_page(api, id), fetch_message_page(api, id, folded=True)
    summary, *recent = unfolded_page["ids"]
    assert (recent, unfolded_page["total"], unfolded_page["page_flags"]) == (
        ids[6:],
        3,
        (False, False),
    )
    assert (full_page["ids"], full_page["total"]) == ([*ids[:6], summary, *ids[6:]], 9)
    assert fetch_message_page(api, id, first=1, around=ids[2])["ids"] == [summary]


def test_invalid_paging_arguments_are_rejected(api):
    id, ids = create_with_messages(api, make_chat(3))
    other, [foreign_id] = create_with_messages(api, make_chat(1))
    own_cursor = fetch_message_page(api, id)["cursors"][0]
    for arguments, code in [
        ({"first": -1}, "INVALID_INPUT"),
        ({"last": 501}, "LIMIT_EXCEEDED"),
        ({"first": 1, "last": 1}, "INVALID_INPUT"),
        ({"after": ""}, "INVALID_INPUT"),
        ({"after": "nonsense é"}, "INVALID_INPUT"),
        ({"after": ids[0]}, "INVALID_INPUT"),
        ({"before": fetch_message_page(api, other)["cursors"][0]}, "INVALID_INPUT"),
        ({"before": fetch_conversation_page(api)["cursors"][0]}, "INVALID_INPUT"),
        ({"around": foreign_id}, "INVALID_INPUT"),
        ({"around": ids[0], "after": own_cursor}, "INVALID_INPUT"),
        ({"around": "nonsense"}, "NOT_FOUND"),
    ]:
        with expect_error(code):
            fetch_message_page(api, id, **arguments)
    with expect_error("INVALID_INPUT"):
        fetch_conversation_page(api, after=own_cursor)


def test_paging_conversations_repeats_none_while_others_are_created(api):
    ids = [api.create() for _ in range(5)][::-1]
    first = fetch_conversation_page(api, first=2)
    assert (first["ids"], first["page_flags"], first["total"]) == (ids[:2], (False, True), 5)
    api.create()
    rest = fetch_conversation_page(api, first=3, after=first["cursors"][-1])
    assert (rest["ids"], rest["page_flags"], rest["total"]) == (ids[2:], (True, False), 6)
