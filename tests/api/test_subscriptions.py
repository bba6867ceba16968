"""Subscriptions, over graphql-transport-ws and server-sent events."""

import asyncio
import threading
from contextlib import contextmanager

import pytest
from gql import Client, GraphQLRequest
from gql.transport.websockets import WebsocketsTransport
from support.access import open_event_stream
from support.api import TIMEOUT_SECONDS, expect_error, unwrap_response
from support.compacting import PROGRESS, confirm_compaction, undo_compaction
from support.messages import list_ids, make_ticket_chat, make_user
from support.model_server import DEFAULT_TEXT, Reply
from support.replies import STREAM, send_message

CHANGES = """subscription ($id: ID!) { conversationChanged(id: $id) { kind removedIds
conversation { title } messages { id content status } block { id } compaction { id status } } }"""
STAGES = ["QUEUED", "READING", "SUMMARIZING", "CHECKING", "FINISHED"]


@contextmanager
def subscribe_over_sse(api, document, **variables):
    with open_event_stream(api, document, **variables) as results:
        yield map(unwrap_response, results)


@pytest.fixture(params=["socket", "events"])
def subscribe(request):
    if request.param == "events":
        return subscribe_over_sse
    return lambda api, document, **variables: api.subscribe(document, **variables)


def test_progress_starts_with_the_current_state_and_is_monotonic(model_api, model, subscribe):
    hold = threading.Event()
    model.script = lambda _: Reply(hold=hold)
    id = model_api.start_compaction(
        model_api.create(make_ticket_chat(10)), instructions="Be exact."
    )
    with subscribe(model_api, PROGRESS, id=id) as early:
        observed = [next(early)]
        while not observed[-1]["draft"]:
            observed.append(next(early))
        assert DEFAULT_TEXT.startswith(observed[-1]["draft"]) and 0 < observed[-1]["fraction"] < 1
        with subscribe(model_api, PROGRESS, id=id) as late:
            current = next(late)
            assert current["stage"] == "SUMMARIZING" and current["draft"]
        assert model_api.get_compaction(id)["summary"] is None
        hold.set()
        observed += early
    for values in ([e["fraction"] for e in observed], [STAGES.index(e["stage"]) for e in observed]):
        assert values == sorted(values)
    final = {"stage": "FINISHED", "fraction": 1, "draft": DEFAULT_TEXT}
    assert observed[-1] == final | {"compaction": {"status": "READY"}}
    with subscribe(model_api, PROGRESS, id=id) as after:
        assert list(after) == observed[-1:]


def test_reply_chunks_concatenate_to_its_text(model_api, model, subscribe):
    text = "Olá, 世界 👩‍👩‍👧\n\ndata: x\n" * 10
    model.script = lambda _: Reply(text, delay=0.003)
    reply = send_message(model_api, model_api.create(), "Hello.")
    with subscribe(model_api, STREAM, id=reply["id"]) as chunks:
        received = list(chunks)
    assert "".join(chunk["text"] for chunk in received) == text
    assert received[-1]["message"]["status"] == "COMMITTED"


def test_conversation_changes_are_published_in_order(api, subscribe):
    id = api.create(title="Audit")
    with subscribe(api, CHANGES, id=id) as changes:

        def expect_change(kind):
            change = next(changes)
            assert change["kind"] == kind
            return change

        assert expect_change("CONVERSATION_UPDATED")["conversation"] == {"title": "Audit"}
        api.update(id, title="Spring audit")
        assert expect_change("CONVERSATION_UPDATED")["conversation"] == {"title": "Spring audit"}
        added = list_ids(api.append(id, make_ticket_chat(6)))
        assert list_ids(expect_change("MESSAGES_ADDED")["messages"]) == added
        api.edit(added[0], "Something else.")
        assert expect_change("MESSAGES_UPDATED")["messages"][0]["content"] == "Something else."
        api.run_mutation("pinMessage", added[1])
        assert list_ids(expect_change("MESSAGES_UPDATED")["messages"]) == [added[1]]
        api.run_mutation("deleteMessage", added[2], None)
        assert expect_change("MESSAGES_DELETED")["removedIds"] == [added[2]]
        block = api.add_block(id, content="Notes.")
        assert expect_change("BLOCKS_CHANGED")["block"] == {"id": block["id"]}

        compaction = api.compact(id)["id"]
        expect_change("COMPACTION_CHANGED")
        assert expect_change("COMPACTION_CHANGED")["compaction"] == {
            "id": compaction,
            "status": "READY",
        }
        confirm_compaction(api, compaction)
        [summary] = expect_change("COMPACTION_CHANGED")["messages"]
        undo_compaction(api, compaction)
        assert expect_change("COMPACTION_CHANGED")["removedIds"] == [summary["id"]]

        api.run_mutation("deleteConversation", id, None)
        deleted = expect_change("CONVERSATION_DELETED")
        assert (deleted["conversation"], deleted["removedIds"]) == (None, [id])
        assert list(changes) == []


def test_burst_of_changes_is_delivered_completely(api):
    id = api.create()
    with api.subscribe(CHANGES, id=id) as changes:
        next(changes)
        added = [api.append(id, [make_user(str(number))])[0] for number in range(20)]
        added += api.append(id, [make_user("Many.")] * 3000, fields="id")
        published = []
        while len(published) < len(added):
            published += next(changes)["messages"]
    assert list_ids(published) == list_ids(added)


def test_reply_start_and_end_are_published(model_api):
    id = model_api.create(title="Replies")
    with model_api.subscribe(CHANGES, id=id) as changes:
        next(changes)
        reply = send_message(model_api, id, "Hello.")
        question, start_event, done = (next(changes) for _ in range(3))
    assert (question["kind"], start_event["kind"]) == ("MESSAGES_ADDED",) * 2
    assert list_ids(start_event["messages"]) == [reply["id"]]
    assert done["messages"] == [{"id": reply["id"], "content": DEFAULT_TEXT, "status": "COMMITTED"}]


@pytest.mark.parametrize("document", [PROGRESS, STREAM, CHANGES])
def test_an_unknown_id_is_not_found(api, subscribe, document):
    with subscribe(api, document, id="nothing") as events, expect_error("NOT_FOUND"):
        next(events)


def test_third_party_client_receives_compaction_progress(api):
    start = """mutation ($id: ID!) {
    startCompaction(conversationId: $id, input: {autoConfirm: true}) { id } }"""

    async def collect_events(conversation):
        transport = WebsocketsTransport(
            f"ws{api.url.removeprefix('http')}/graphql",
            init_payload={"Authorization": f"Bearer {api.key}"},
            connect_args={"proxy": None},
        )
        options = {"fetch_schema_from_transport": True, "execute_timeout": TIMEOUT_SECONDS}
        async with Client(transport=transport, **options) as client:
            started = await client.execute(GraphQLRequest(start, variable_values=conversation))
            watch = GraphQLRequest(PROGRESS, variable_values=started["startCompaction"])
            return [event["compactionProgress"] async for event in client.subscribe(watch)]

    id = api.create(make_ticket_chat(100))
    last = asyncio.run(collect_events({"id": id}))[-1]
    assert (last["compaction"]["status"], last["fraction"]) == ("APPLIED", 1)
    assert [message["content"] for message in api.list_messages(id)] == [last["draft"]]
