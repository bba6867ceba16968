"""Tests for the blocking and asynchronous clients against a real server."""

import asyncio
import inspect
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import threadfold_client
from openai.types.chat import ChatCompletionMessage
from support.branching import describe_branches
from support.messages import (
    HELLO,
    make_assistant,
    make_chat,
    make_dialogue,
    make_ticket_chat,
    make_tool_result,
    make_user,
)
from support.schema import SCHEMA
from threadfold.core.errors import ErrorCode
from threadfold_client import (
    AsyncThreadfold,
    InvalidInput,
    NotFound,
    NothingToCompact,
    Settings,
    Threadfold,
    ThreadfoldError,
    Unauthenticated,
    Unavailable,
)
from threadfold_client.plans import operation
from threadfold_client.records import CompactionOptions
from threadfold_client.serialization import to_camel_case


@pytest.fixture(params=[Threadfold, AsyncThreadfold])
def client_type(request):
    return request.param


def resolve_result(value):
    """Return the result of a method of either client. Each async call gets a new event loop."""

    async def collect_items():
        return [item async for item in value]

    if inspect.isasyncgen(value):
        return asyncio.run(collect_items())
    if inspect.isgenerator(value):
        return list(value)
    return asyncio.run(value) if inspect.iscoroutine(value) else value


@contextmanager
def run_truncating_proxy(api, *field_names):
    """Yield the URL of a proxy that truncates the first response to each of `field_names`."""
    pending_fields = list(field_names)

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {name: self.headers[name] for name in ("Content-Type", "Accept")}
            response_body = api.http.post("/graphql", content=body, headers=headers).content
            self.send_response(200)
            self.send_header("Content-Length", str(len(response_body)))
            self.end_headers()
            if field_name := next(
                (field_name for field_name in pending_fields if field_name.encode() in body), None
            ):
                pending_fields.remove(field_name)
                response_body = response_body[:20]
            self.wfile.write(response_body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()
    assert not pending_fields


def test_conversation_methods_from_append_to_delete(client_type, api):
    client = client_type(api.url, api.key)
    conversation = client.conversation("42", owner="ada", window_size="SHORT")
    [rule] = resolve_result(conversation.append([make_user("Never deploy on a Friday.")]))
    assert resolve_result(client.pin(rule.id)).pinned
    prompt = resolve_result(conversation.turn(make_chat(600, 1)))
    assert prompt.request == {"messages": [rule.item, *make_chat(11, 590)]}
    assert resolve_result(conversation.prompt(format="RESPONSES")).request["input"][0] == rule.item
    assert [message.item for message in resolve_result(conversation.messages())] == [
        rule.item,
        *make_chat(600, 1),
    ]
    assert [message.item for message in resolve_result(conversation.messages(last=2))] == make_chat(
        2, 599
    )
    assert resolve_result(conversation.search("deploying"))[0].id == rule.id
    assert not resolve_result(client.unpin(rule.id)).pinned
    resolve_result(conversation.rewind(rule.id))
    assert [message.content for message in resolve_result(conversation.messages())] == [
        rule.content
    ]
    resolve_result(conversation.delete())
    assert resolve_result(client.graphql("{ conversations { totalCount } }"))["conversations"] == {
        "totalCount": 0
    }
    resolve_result(client.close())


def test_constructor_settings_apply_to_an_existing_conversation(client, api):
    conversation_id = client.conversation("42", title="Launch", token_budget=500).open()
    second_handle = client.conversation("42", token_budget=900, auto_compaction={"keep_recent": 3})
    assert second_handle.open() == conversation_id != client.conversation("42", owner="bob").open()
    stored_settings = api.get_conversation(
        conversation_id, "title tokenBudget autoCompaction { keepRecent }"
    )
    assert stored_settings == {
        "title": "Launch",
        "tokenBudget": 900,
        "autoCompaction": {"keepRecent": 3},
    }
    with pytest.raises(TypeError, match="token_budget"):
        client.conversation("42", budget=1)


def test_sync_accepts_a_provider_sdk_message(client, api):
    conversation = client.conversation("42")
    conversation.sync(make_dialogue("ab"))
    [added_message] = conversation.sync(
        [make_user("a"), ChatCompletionMessage(role="assistant", content="c")]
    )
    assert added_message.item == make_assistant("c") and describe_branches(
        api, conversation.open()
    ) == [("a", ["b"])]


def test_compaction_progress_confirm_undo_and_cancel(client_type, api):
    client = client_type(api.url, api.key)
    conversation = client.conversation("42")
    resolve_result(conversation.append(make_ticket_chat(41)))
    compaction = resolve_result(conversation.compact(size="SMALL", keep_recent=2))
    *_, final_progress = resolve_result(client.progress(compaction.id))
    assert (final_progress.fraction, final_progress.compaction.status) == (1, "READY")
    edit_mutation = """mutation ($id: ID!, $text: String!) {
    editCompactionSummary(id: $id, summary: $text) { id } }"""
    resolve_result(client.graphql(edit_mutation, id=compaction.id, text="One\u2028line"))
    assert resolve_result(client.progress(compaction.id))[0].compaction.summary == "One\u2028line"
    assert resolve_result(client.confirm(compaction.id)).status == "APPLIED"
    assert (
        len(resolve_result(conversation.messages())) == 41
        and len(resolve_result(conversation.messages(3))) == 3
    )
    assert resolve_result(client.undo(compaction.id)).status == "UNDONE"
    assert (
        resolve_result(client.cancel(resolve_result(conversation.compact()).id)).status
        == "CANCELLED"
    )


def test_error_codes_raise_matching_exceptions(client_type, api):
    client = client_type(api.url, api.key)
    conversation = client.conversation("42")
    unauthenticated_client = client_type(api.url, "wrong")
    for error_type, call_method in [
        (InvalidInput, lambda: conversation.append([make_tool_result("unknown")])),
        (InvalidInput, lambda: conversation.append([{"role": "user", "content": b"bytes"}])),
        (InvalidInput, lambda: client_type("localhost:8000", api.key)),
        (NothingToCompact, conversation.compact),
        (NotFound, lambda: client.progress("cmp_0")),
        (Unauthenticated, lambda: unauthenticated_client.progress("cmp_0")),
        (Unauthenticated, unauthenticated_client.conversation("42").open),
        (ThreadfoldError, client_type(f"{api.url}/elsewhere", api.key).conversation("42").open),
    ]:
        with pytest.raises(error_type):
            resolve_result(call_method())


def test_only_idempotent_requests_are_retried(client_type, api):
    with run_truncating_proxy(
        api, "appendMessages", "startCompaction", "compactionProgress"
    ) as url:
        client = client_type(url, api.key)
        conversation = client.conversation("42")
        resolve_result(conversation.append(HELLO + make_ticket_chat(9, 1)))
        assert len(resolve_result(conversation.messages())) == 10
        with pytest.raises(Unavailable):
            resolve_result(conversation.compact())
        [compaction] = api.get_conversation(
            resolve_result(conversation.open()), "compactions { nodes { id } }"
        )["compactions"]["nodes"]
        assert resolve_result(client.progress(compaction["id"]))[-1].compaction.status == "READY"


def test_error_types_and_options_match_the_schema():
    exports = (getattr(threadfold_client, name) for name in threadfold_client.__all__)
    assert {export.code for export in exports if issubclass(export, Exception)} == set(ErrorCode)
    for options_type, input_name in [
        (Settings, "UpdateConversationInput"),
        (CompactionOptions, "CompactionInput"),
    ]:
        assert (
            set(map(to_camel_case, options_type.__annotations__))
            <= SCHEMA.type_map[input_name].fields.keys()
        )


def test_every_public_conversation_method_is_an_operation():
    members = vars(threadfold_client.Conversation).items()
    public_members = [member for name, member in members if not name.startswith("_")]
    assert {type(member) for member in public_members} == {operation, property}
