"""GraphQL over HTTP, WebSocket and server-sent events, with valid and malformed requests."""

import json

import pytest
from support.access import (
    CHANGES,
    PING,
    exchange_frame,
    initialize_socket,
    list_error_codes,
    make_subscribe_frame,
    open_event_stream,
    open_socket,
)
from support.api import get_error_code

JSON = {"Content-Type": "application/json"}
GRAPHQL_JSON = "application/graphql-response+json"
STREAM = {"Accept": "text/event-stream"}
CREATE = "mutation { createConversation { title } }"
PAGE = "query ($n: Int) { conversations(first: $n) { totalCount } }"
TWO_OPERATIONS = "query a { models } query b { __typename }"


@pytest.fixture
def socket(api):
    with open_socket(api.url) as socket:
        assert initialize_socket(socket, Authorization=f"Bearer {api.key}")
        yield socket


def count_conversations(api):
    return api("{ conversations { totalCount } }")["totalCount"]


def test_a_query_gets_the_same_response_on_every_transport(api, socket):
    id = api.create([{"role": "user", "content": "Olá\n\u2028👋"}])
    query = "query ($id: ID!) { conversation(id: $id) { context { chatMessages } } }"
    payload = api.post(query, id=id).json()
    assert "👋" in str(payload)
    params = {"query": query, "variables": json.dumps({"id": id})}
    assert api.http.get("/graphql", params=params).json() == payload

    assert exchange_frame(socket, make_subscribe_frame(query, id=id))["payload"] == payload
    for method in ("GET", "POST"):
        with open_event_stream(api, query, method, id=id) as results:
            assert list(results) == [payload]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_subscription_runs_over_server_sent_events(api, method):
    id = api.create()
    with open_event_stream(api, CHANGES, method, id=id) as results:
        first = next(results)
        api.run_mutation("deleteConversation", id, None)
        kinds = [result["data"]["conversationChanged"]["kind"] for result in (first, *results)]
    assert kinds == ["CONVERSATION_UPDATED", "CONVERSATION_DELETED"]


def test_get_never_runs_a_mutation(api):
    response = api.http.get("/graphql", params={"query": CREATE})
    assert (response.status_code, response.headers["allow"]) == (405, "POST")
    assert list_error_codes(response.json()) == ["INVALID_INPUT"]
    with open_event_stream(api, CREATE, "GET") as results:
        assert list(map(list_error_codes, results)) == [["INVALID_INPUT"]]
    assert count_conversations(api) == 0


def test_the_error_for_a_subscription_by_plain_post_names_the_transports(api):
    assert "WebSocket" in api.post(CHANGES, id=api.create()).json()["errors"][0]["message"]


def test_operation_name_chooses_the_operation(api):
    payload = api.http.post("/graphql", json={"query": TWO_OPERATIONS, "operationName": "b"}).json()
    assert payload == {"data": {"__typename": "Query"}}


@pytest.mark.parametrize(
    ("accept", "expected_type"),
    [
        ("*/*", "application/json"),
        ("application/json, text/event-stream", "application/json"),
        (f"{GRAPHQL_JSON}, application/json, text/event-stream", GRAPHQL_JSON),
        (f"{GRAPHQL_JSON};q=0.9, Application/JSON", "application/json"),
        (f"{GRAPHQL_JSON}; q=0, */*", "application/json"),
        ("text/event-stream;q=x, */*", "text/event-stream"),
    ],
)
def test_the_response_has_the_preferred_media_type(api, accept, expected_type):
    for method, argument_name in (("GET", "params"), ("POST", "json")):
        request = {argument_name: {"query": PING}, "headers": {"Accept": accept}}
        response = api.http.request(method, "/graphql", **request)
        assert response.headers["content-type"].startswith(expected_type)
        assert '{"data":{"__typename":"Query"}}' in response.text


@pytest.mark.parametrize(("accept", "status"), [("application/json", 200), (GRAPHQL_JSON, 400)])
def test_only_an_operation_that_started_executing_has_data(api, accept, status):
    def post_request(**request):
        response = api.http.post("/graphql", json=request, headers={"Accept": accept})
        return response.status_code, list(response.json())

    assert post_request(query="{ nothing }") == (status, ["errors"])
    assert post_request(query=PAGE, variables={"n": "x"}) == (status, ["errors"])
    assert post_request(query=PAGE, variables={"n": -1}) == (200, ["data", "errors"])


def test_a_byte_order_mark_and_a_charset_are_accepted(api):
    body = json.dumps({"query": PING, "variables": None, "operationName": None}).encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert "errors" not in api.http.post("/graphql", content=body, headers=headers).json()


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b"\xff\xfe", b'{"a": NaN}', b'{"a": %s}' % (b"1" * 5000)],
    ids=range(7),
)
@pytest.mark.parametrize("accept", [{}, STREAM], ids=["json", "stream"])
def test_a_body_that_is_not_a_json_object_gets_400(api, body, accept):
    response = api.http.post("/graphql", content=body, headers=JSON | accept)
    assert (response.status_code, list_error_codes(response.json())) == (400, ["INVALID_INPUT"])


ILL_TYPED_OPERATIONS = [
    {"query": None},
    {"query": ["{ models }"]},
    {"query": TWO_OPERATIONS, "operationName": ["a"]},
    {"query": PING, "variables": "x"},
]
INVALID_OPERATIONS = [
    *ILL_TYPED_OPERATIONS,
    {"query": ""},
    {"query": "{ models"},
    {"query": "{ nothing }"},
    {"query": "{ \ud83d }"},
    {"query": "type T { a: Int }"},
    {"query": "{ ...a } fragment a on Query { ...a }"},
    {"query": TWO_OPERATIONS},
    {"query": TWO_OPERATIONS, "operationName": "\ud83d"},
    {"query": PAGE, "variables": {"n": "\ud83d"}},
    {"query": PAGE, "variables": {"n": 10**400}},
    {"query": "query ($id: ID!) { node(id: $id) { id } }"},
    {"query": 'query ($id: ID = "x") { node(id: $id) { id } }', "variables": {"id": None}},
    {"query": "query ($b: Boolean = true) { models @skip(if: $b) }", "variables": {"b": None}},
    {"query": "{ conversations(first: %s) { totalCount } }" % ("9" * 5000)},
    {"query": "mutation { createConversation(input: {metadata: 1e999}) { id } }"},
    {"query": "mutation { createConversation(input: {metadata: %s}) { id } }" % ("9" * 5000)},
    {"query": 'subscription { a: replyStream(id: "x") { text } b: replyStream(id: "x") { text } }'},
]


@pytest.mark.parametrize("operation", INVALID_OPERATIONS, ids=range(len(INVALID_OPERATIONS)))
def test_a_malformed_operation_is_invalid_input_on_every_transport(api, socket, operation):
    payload = api.http.post("/graphql", content=json.dumps(operation), headers=JSON).json()
    assert set(list_error_codes(payload)) == {"INVALID_INPUT"}

    frame = exchange_frame(socket, {"type": "subscribe", "id": "1", "payload": operation})
    if operation in ILL_TYPED_OPERATIONS:
        assert frame == 4400  # The close code that graphql-transport-ws specifies.
    else:
        errors = frame["payload"] if frame["type"] == "error" else frame["payload"]["errors"]
        assert set(list_error_codes({"errors": errors})) == {"INVALID_INPUT"}
        assert exchange_frame(socket, {"type": "ping"})["type"] in ("pong", "complete")

    streamed = api.http.post("/graphql", content=json.dumps(operation), headers=JSON | STREAM)
    assert streamed.status_code == 400 or "INVALID_INPUT" in streamed.text


MALFORMED_FRAMES = [
    "{",
    "[]",
    b"{}",
    {},
    {"type": "x" * 500},
    {"type": "\ud83d"},
    {"type": "subscribe"},
    {"type": "subscribe", "id": "1", "payload": "x"},
    {"type": "subscribe", "id": "1", "payload": None},
    {"type": "complete", "id": []},
    make_subscribe_frame(PING) | {"id": {}},
    make_subscribe_frame(PING) | {"id": 10**30},
]


@pytest.mark.parametrize("frame", MALFORMED_FRAMES, ids=range(len(MALFORMED_FRAMES)))
def test_a_malformed_frame_closes_the_socket_as_a_bad_request(socket, frame):
    assert exchange_frame(socket, frame) == 4400


@pytest.mark.parametrize("variables", ["{", "[]", '"x"'])
def test_malformed_variables_in_a_url_get_400(api, variables):
    assert (
        api.http.get("/graphql", params={"query": PING, "variables": variables}).status_code == 400
    )


def test_an_error_includes_its_location_and_path(api):
    (error,) = api.post('mutation {\n  pinMessage(id: "x") { id } }').json()["errors"]
    assert error["locations"] == [{"line": 2, "column": 3}]
    assert error["path"] == ["pinMessage"]


def test_a_misspelt_input_field_gets_a_suggestion(api):
    with pytest.raises(Exception, match="Did you mean 'title'"):
        api.create(titel="Hello")


def test_nul_and_unpaired_surrogates_are_replaced_in_literals_and_variables(api):
    literal = r'mutation { createConversation(input: {title: "a\u0000b"}) { title } }'
    assert api(literal) == {"title": "a\ufffdb"}
    assert api.get_conversation(api.create(title="a\ud83db"), "title") == {"title": "a\ufffdb"}
    assert get_error_code(api.run_mutation, "pinMessage", "\0\ud83d") == "NOT_FOUND"
