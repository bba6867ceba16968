"""Tests of the documented limits, against a server with a memory limit."""

import json
import socket
from contextlib import ExitStack

import graphql
import psutil
import pytest
from support.access import (
    CHANGES,
    PING,
    exchange_frame,
    initialize_socket,
    list_error_codes,
    open_socket,
)
from support.api import ApiError, expect_error, get_error_code, wait_until
from support.exports import encode_zip, import_file
from support.messages import make_chat, make_user
from support.server import run_server

MIB = 2**20
JSON = {"Content-Type": "application/json"}
HELLO = make_user("Hello")
APPEND = "appendMessages(conversationId: $id, messages: $m) { __typename }"
START = (
    'mutation ($in: CompactionInput!) { startCompaction(conversationId: "x", input: $in) { id } }'
)


@pytest.fixture(scope="module")
def server(new_database):
    with run_server(new_database(), subscriptions_per_group=2) as server:
        process = psutil.Process(server.process.pid)
        if hasattr(process, "rlimit"):
            memory_limit = process.memory_info().data + 768 * MIB
            process.rlimit(psutil.RLIMIT_DATA, (memory_limit, memory_limit))
        yield server


def make_aliases(count, field):
    return " ".join(f"a{number}: {field}" for number in range(count))


def make_doubling_fragments(type, levels, body="...NEXT ...NEXT"):
    """Return `levels` fragments on `type`, each of which spreads the next one twice."""
    fragments = [
        f"fragment f{n} on {type} {{ {body} }}".replace("NEXT", f"f{n + 1}") for n in range(levels)
    ]
    return " ".join([*fragments, f"fragment f{levels} on {type} {{ __typename }}"])


def make_deep_query(levels):
    """Return a query whose innermost field is `levels` deep."""
    path = ['node(id: "x") { ... on Message', *["conversation", "pinnedMessages"] * levels]
    return "{ " + " { ".join(path[: levels - 1]) + " { id" + " }" * (levels + 1)


def get_limit_error_message(response):
    (error,) = response.json()["errors"]
    assert error["extensions"]["code"] == "LIMIT_EXCEEDED"
    assert len(response.content) < 1000
    return error["message"]


def test_a_request_of_32_mib_is_read_and_one_byte_more_gets_413(api):
    body = json.dumps({"query": PING}).encode().ljust(32 * MIB)
    assert api.http.post("/graphql", content=body, headers=JSON).status_code == 200
    for content in (body + b" ", iter([body, b" "])):
        response = api.http.post("/graphql", content=content, headers=JSON)
        assert response.status_code == 413
        assert "32 MiB" in get_limit_error_message(response)


@pytest.mark.parametrize(("signed_in", "status"), [(True, b" 413 "), (False, b" 401 ")])
def test_a_request_is_rejected_from_its_headers_before_its_body_is_sent(
    api, server, signed_in, status
):
    head = f"POST /graphql HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.key * signed_in}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {2**40}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
        connection.sendall(head.encode())
        assert status in connection.recv(100)


def test_an_oversized_frame_closes_its_socket(api):
    with open_socket(api.url) as connection:
        assert initialize_socket(connection, Authorization=f"Bearer {api.key}")
        # The close frame can be lost if the server disconnects while the client is still sending.
        assert exchange_frame(connection, " " * (32 * MIB + 1)) in (1009, None)


@pytest.mark.parametrize(
    ("opening", "repeat_count", "closing"),
    [("[", 100_000, "]"), ('{"a":', 100_000, "}"), ("[", 15_000_000, "]"), ("[],", 10_000_000, "")],
)
def test_json_that_is_too_deep_or_has_too_many_values_gets_413(api, opening, repeat_count, closing):
    items = f"{opening * repeat_count}1{closing * repeat_count}"
    body = f'{{"query": "{PING}", "variables": {{"a": [{items}]}}}}'
    response = api.http.post("/graphql", content=body, headers=JSON)
    assert response.status_code == 413
    assert "JSON" in get_limit_error_message(response)


def test_punctuation_in_text_does_not_count_as_values(api):
    assert api(PING, unused='[{"a",\\' * 400_000) == "Query"


@pytest.mark.parametrize("levels", [70, 150, 250, 450, 900])
def test_nested_metadata_is_refused_at_any_depth_over_the_limit(api, levels):
    nested = "[" * levels + "]" * levels
    create = "createConversation(input: {metadata: %s}) { id }"
    query = json.dumps(f"mutation ($m: JSON) {{ {create % '$m'} }}")
    body = f'{{"query": {query}, "variables": {{"m": {nested}}}}}'
    get_limit_error_message(api.http.post("/graphql", content=body, headers=JSON))
    get_limit_error_message(api.post(f"mutation {{ {create % nested} }}"))


def test_a_query_may_be_twelve_levels_deep(api):
    assert api(make_deep_query(12)) is None
    assert "12 levels" in get_limit_error_message(api.post(make_deep_query(13)))


def test_introspection_is_allowed(api):
    options = dict.fromkeys(["specified_by_url", "input_value_deprecation"], True)
    schema = graphql.build_client_schema(
        {"__schema": api(graphql.get_introspection_query(**options))}
    )
    assert "appendMessages" in schema.mutation_type.fields


PAGES = "conversations(first: 500) { nodes { messages(last: %s) { nodes { id } } } }"
BRANCHING_SELECTION = (
    "a: pinnedMessages { conversation { ...NEXT } } pinnedMessages { conversation { ...NEXT } }"
)
NODE = '{ node(id: "x") { ...f0 } }'
TYPES = "{ __schema { types { %s } } }"
WIDE = f"__schema {{ types {{ {make_aliases(45, 'name')} }} }}"
OVER_LIMIT_QUERIES = {
    "deep": (make_deep_query(2000), "levels"),
    "deep inline fragments": ("{" + "... {" * 5000 + "models" + "}" * 5001, "levels"),
    "deep through fragments": (
        NODE + make_doubling_fragments("Conversation", 40, BRANCHING_SELECTION),
        "levels",
    ),
    "deep introspection": (TYPES % ("fields { type {" * 4 + "name" + "}" * 8), "levels"),
    "aliases": (f"{{ {make_aliases(201, 'models')} }}", "200 aliases"),
    "many aliases": (f"{{ {make_aliases(100_000, 'models')} }}", "50,000 tokens"),
    "a long alias": (f"{{ {'a' * 100_000}: models }}", "256"),
    "one field again and again": ("{" + " models" * 201 + "}", "200 uses"),
    "many fields": ("{" + " ".join(f"f{n}" for n in range(2001)) + "}", "2,000 fields"),
    "many operations": (" ".join(f"query q{n} {{ models }}" for n in range(51)), "50 operations"),
    "fragments": ("{ ...f0 }" + make_doubling_fragments("Query", 40), "cost"),
    "fragments in introspection": (
        "{ __schema { ...f0 } }" + make_doubling_fragments("__Schema", 40),
        "cost",
    ),
    "wide introspection": (
        "{ ...f0 }" + make_doubling_fragments("Query", 4, WIDE + " ...NEXT ...NEXT"),
        "cost",
    ),
    "pages of pages": (f"{{ {PAGES % 500} }}", "cost"),
    "pages by default value": (f"query ($n: Int = 500) {{ {PAGES % '$n'} }}", "cost"),
    "many exports": ("{ conversations(first: 100) { nodes { export } } }", "cost"),
    "long": (PING + " " * 2 * MIB, "2,097,152"),
}


@pytest.mark.parametrize(("query", "limit"), OVER_LIMIT_QUERIES.values(), ids=OVER_LIMIT_QUERIES)
def test_the_error_for_an_over_limit_query_names_the_limit(api, query, limit):
    assert limit in get_limit_error_message(api.post(query))


def test_the_cost_depends_on_each_requests_variables(api):
    query = f"query ($n: Int) {{ {PAGES % '$n'} }}"
    assert api(query, n=10) == {"nodes": []}
    assert get_error_code(api, query, n=500) == "LIMIT_EXCEEDED"


def test_unpaginated_lists_are_charged_during_execution(api):
    id = api.create([HELLO] * 600, windowSize="FULL")
    assert len(api.get_context(id, "messages { id }")["messages"]) == 600
    prompts = make_aliases(5, "context(windowSize: SHORT) { fits }")
    selection = f"messages {{ conversation {{ {prompts} }} }}"
    assert get_error_code(api.get_context, id, selection) == "LIMIT_EXCEEDED"


def test_a_response_has_a_size_limit(api):
    id = api.create(metadata="x" * 999_000)
    query = f"query ($id: ID!) {{ {make_aliases(3, 'node(id: $id) { ...f }')} }}"
    query += f"fragment f on Conversation {{ {make_aliases(100, 'metadata')} }}"
    assert "256 MiB" in get_limit_error_message(api.post(query, id=id))


def test_repeated_variable_references_cannot_bypass_the_request_limit(api):
    id = api.create()
    query = f"mutation ($id: ID!, $m: [ChatMessage!]!) {{ {make_aliases(40, APPEND)} }}"
    assert "32 MiB" in get_limit_error_message(
        api.post(query, id=id, m=[HELLO | {"content": "x" * MIB}])
    )
    api(query, id=id, m=[HELLO])
    assert len(api.list_messages(id, fields="id")) == 40


def test_an_append_accepts_0_to_10_000_messages(api):
    id = api.create(make_chat(10_000))
    assert api.append(id, []) == []
    with expect_error("LIMIT_EXCEEDED", "Split it"):
        api.append(id, [HELLO] * 10_001)
    assert api.get_conversation(id, "messages { totalCount }")["messages"]["totalCount"] == 10_000


def test_oversized_variables_get_a_short_error(api):
    for invalid_input in ({"blockIds": [1] * 200_000}, {"size": "x" * MIB}):
        get_limit_error_message(api.post(START, **{"in": invalid_input}))
    for invalid_input in (dict.fromkeys(range(100_000)), {"x" * MIB: 1}):
        response = api.post(START, **{"in": invalid_input})
        assert list_error_codes(response.json()) == ["INVALID_INPUT"]
        assert len(response.content) < 1000


def test_a_page_has_50_items_by_default_and_at_most_500(api):
    id = api.create([HELLO] * 501)
    for argument, size in (("", 50), ("(first: 500)", 500), ("(last: 500)", 500)):
        page = api.get_conversation(id, f"messages{argument} {{ nodes {{ id }} }}")["messages"]
        assert len(page["nodes"]) == size
    lists = ["messages(first: N)", "messages(last: N)", "compactions(first: N)"]
    for field in (*lists, 'searchMessages(query: "Hello", first: N)'):
        for size, code in (("501", "LIMIT_EXCEEDED"), ("-1", "INVALID_INPUT")):
            assert (
                get_error_code(
                    api.get_conversation, id, field.replace("N", size) + "{ __typename }"
                )
                == code
            )
    assert get_error_code(api, "{ conversations(first: 501) { totalCount } }") == "LIMIT_EXCEEDED"


@pytest.mark.parametrize(
    ("setting", "max_length"),
    [("title", 1000), ("owner", 256), ("model", 256), ("systemPrompt", 10**6)],
)
def test_a_setting_has_a_maximum_length(api, setting, max_length):
    text = "no " * max_length
    api.create(**{setting: text[:max_length]})
    assert get_error_code(api.create, **{setting: text[: max_length + 1]}) == "LIMIT_EXCEEDED"


def test_other_text_arguments_have_a_maximum_length(api):
    id = api.create()
    assert get_error_code(api.create, metadata="x" * 10**6) == "LIMIT_EXCEEDED"
    assert get_error_code(api.append, id, [HELLO], key="k" * 257) == "LIMIT_EXCEEDED"
    assert get_error_code(api.add_block, id, content="x" * 2_000_001) == "LIMIT_EXCEEDED"
    assert get_error_code(api.start_compaction, id, instructions="x" * 10_001) == "LIMIT_EXCEEDED"


def test_a_conversation_has_at_most_100_blocks(api):
    id = api.create()
    add = 'addContextBlock(conversationId: $id, input: {content: "Notes"}) { id }'
    added = api(f"mutation ($id: ID!) {{ {make_aliases(100, add)} }}", id=id)
    assert get_error_code(api.add_block, id, content="One more") == "LIMIT_EXCEEDED"
    api.run_mutation("deleteContextBlock", added["a0"]["id"], fields=None)
    assert api.add_block(id, content="One more")["content"] == "One more"


def test_an_import_has_a_decompressed_size_limit(api):
    with expect_error("LIMIT_EXCEEDED", "expands to"):
        import_file(api, encode_zip({"conversations.json": b" " * 128 * MIB + b"[]"}), "export.zip")
    assert api.list_titles() == []


def test_a_group_at_its_limit_of_subscriptions_is_refused_until_it_closes_one(api, server):
    def try_subscribe(api, id, stack):
        try:
            return bool(next(stack.enter_context(api.subscribe(CHANGES, id=id))))
        except ApiError as error:
            assert error.code == "LIMIT_EXCEEDED"
            return False

    id, other = api.create(), server.create_client()
    with ExitStack() as outer_stack:
        with ExitStack() as inner_stack:
            assert [try_subscribe(api, id, inner_stack) for _ in range(3)] == [True, True, False]
            assert try_subscribe(other, other.create(), outer_stack)
        wait_until(lambda: try_subscribe(api, id, outer_stack))
