"""A small GraphQL client, with methods for the operations that many tests use."""

import inspect
import json
import time
from contextlib import contextmanager
from itertools import count

import httpx
import pytest
from websockets.sync.client import connect

# The timeout of a request, or of a server's start or stop.
TIMEOUT_SECONDS = 120
# The default timeout of `wait_until`.
WAIT_SECONDS = 30

MESSAGE = "id role content chatMessage status pinned tokens metadata createdAt"
CONTEXT = """chatMessages tokens tokenBudget fits utilization omittedMessages unfoldedTokens
shouldCompact estimatedCost warnings messages { id content } recalled { id content }
breakdown { systemPrompt blocks pins summary window recall }"""
COMPACTION = """id status stale warnings automatic size instructions model summary characters
sourceCount tokensBefore tokensAfter tokensSaved promptTokensBefore promptTokensAfter processingMs
createdAt appliedAt error { code message } usage { inputTokens outputTokens cost }"""


class ApiError(Exception):
    def __init__(self, errors):
        super().__init__(errors[0]["message"])
        self.code = errors[0].get("extensions", {}).get("code")


@contextmanager
def expect_error(code, match=None):
    with pytest.raises(ApiError, match=match) as caught:
        yield
    assert caught.value.code == code, caught.value


def get_error_code(call, *arguments, **options):
    """Call `call`, and return the code of the ApiError that it must raise."""
    with pytest.raises(ApiError) as raised:
        call(*arguments, **options)
    return raised.value.code


def unwrap_response(response):
    if response.get("errors"):
        raise ApiError(response["errors"])
    data = response["data"]
    return next(iter(data.values())) if len(data) == 1 else data


def wait_until(condition, seconds=WAIT_SECONDS):
    """Poll `condition` and return its first truthy result, or fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            source = inspect.getsource(condition) if hasattr(condition, "__code__") else condition
            raise AssertionError(f"Still {result!r} after {seconds} s: {str(source).strip()}")
        time.sleep(0.02)
    return result


class Api:
    def __init__(self, url, key):
        self.url, self.key = url, key
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(
            base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False
        )

    def close(self):
        self.http.close()

    def post(self, document, /, **variables):
        # json.dumps escapes unpaired surrogates, as JavaScript does.
        body = json.dumps({"query": document, "variables": variables})
        return self.http.post(
            "/graphql", content=body, headers={"Content-Type": "application/json"}
        )

    def __call__(self, document, /, **variables):
        """Execute `document`, and return its data, or the value of its only field.

        Raises ApiError if the response has any error.
        """
        return unwrap_response(self.post(document, **variables).json())

    @contextmanager
    def open_socket(self):
        """Yield a function that runs one operation at a time over graphql-transport-ws."""
        url = f"ws{self.url.removeprefix('http')}/graphql"
        options = {"subprotocols": ["graphql-transport-ws"], "max_size": None, "proxy": None}
        with connect(url, open_timeout=TIMEOUT_SECONDS, **options) as socket:
            authorization = {"Authorization": f"Bearer {self.key}"}
            socket.send(json.dumps({"type": "connection_init", "payload": authorization}))
            assert json.loads(socket.recv(TIMEOUT_SECONDS))["type"] == "connection_ack"
            ids = map(str, count())

            def receive_events():
                while (frame := json.loads(socket.recv(TIMEOUT_SECONDS)))["type"] != "complete":
                    if frame["type"] == "error":
                        raise ApiError(frame["payload"])
                    yield unwrap_response(frame["payload"])

            def run_operation(document, /, **variables):
                operation = {"query": document, "variables": variables}
                socket.send(
                    json.dumps({"type": "subscribe", "id": next(ids), "payload": operation})
                )
                return receive_events()

            yield run_operation

    @contextmanager
    def subscribe(self, document, /, **variables):
        """Yield an iterator of the subscription's events."""
        with self.open_socket() as run_operation:
            yield run_operation(document, **variables)

    def create(self, messages=(), **settings):
        """Create a conversation, and return its id."""
        id = self(
            "mutation ($in: CreateConversationInput!) { createConversation(input: $in) { id } }",
            **{"in": settings},
        )["id"]
        for start in range(0, len(messages), 10_000):
            self.append(id, messages[start : start + 10_000], fields="__typename")
        return id

    def update(self, id, **settings):
        return self(
            "mutation ($id: ID!, $in: UpdateConversationInput!) {"
            "updateConversation(id: $id, input: $in) { id } }",
            **{"id": id, "in": settings},
        )

    def delete_all_conversations(self):
        while page := self("{ conversations { nodes { id } } }")["nodes"]:
            for conversation in page:
                self.run_mutation("deleteConversation", conversation["id"], None)

    def append(self, id, messages, key=None, fields=MESSAGE):
        return self(
            "mutation ($id: ID!, $messages: [ChatMessage!]!, $key: String) {"
            "appendMessages(conversationId: $id, messages: $messages, idempotencyKey: $key) {"
            f"messages {{ {fields} }} }} }}",
            id=id,
            messages=messages,
            key=key,
        )["messages"]

    def run_turn(self, id, messages, fields=CONTEXT):
        """Append `messages`, and return the prompt context from the same request."""
        return self(
            "mutation ($id: ID!, $messages: [ChatMessage!]!) {"
            "appendMessages(conversationId: $id, messages: $messages) {"
            f"conversation {{ context {{ {fields} }} }} }} }}",
            id=id,
            messages=messages,
        )["conversation"]["context"]

    def get_conversation(self, id, fields):
        return self(f"query ($id: ID!) {{ conversation(id: $id) {{ {fields} }} }}", id=id)

    def list_titles(self, **filters):
        """Return the titles of the matching conversations, most recently active first."""
        page = self(
            "query ($search: String, $owner: String) { conversations(first: 500, search: $search,"
            "owner: $owner) { totalCount nodes { title } } }",
            **filters,
        )
        assert page["totalCount"] == len(page["nodes"])
        return [node["title"] for node in page["nodes"]]

    def list_messages(self, id, folded=False, fields=MESSAGE):
        """Return all pages of a conversation's messages."""
        messages, page = [], {"hasNextPage": True, "endCursor": None}
        while page["hasNextPage"]:
            response = self(
                "query ($id: ID!, $after: String, $folded: Boolean!) { conversation(id: $id) {"
                "messages(first: 500, after: $after, includeFolded: $folded) {"
                f"nodes {{ {fields} }} pageInfo {{ hasNextPage endCursor }} }} }} }}",
                id=id,
                after=page["endCursor"],
                folded=folded,
            )["messages"]
            messages, page = messages + response["nodes"], response["pageInfo"]
        return messages

    def get_context(self, id, fields=CONTEXT, **arguments):
        return self(
            "query ($id: ID!, $windowSize: WindowSize, $tokenBudget: Int, $reservedTokens: Int,"
            "$recallTokens: Int, $recallQuery: String) { conversation(id: $id) { context("
            "windowSize: $windowSize, tokenBudget: $tokenBudget, reservedTokens: $reservedTokens,"
            f"recallTokens: $recallTokens, recallQuery: $recallQuery) {{ {fields} }} }} }}",
            id=id,
            **arguments,
        )["context"]

    def get_prompt(self, id, **arguments):
        return self.get_context(id, "chatMessages", **arguments)["chatMessages"]

    def run_mutation(self, mutation, id, fields="id"):
        """Run a mutation whose only argument is `id`. Pass `fields=None` for a scalar result."""
        selection = f"{{ {fields} }}" if fields else ""
        return self(f"mutation ($id: ID!) {{ {mutation}(id: $id) {selection} }}", id=id)

    def edit(self, id, content):
        return self(
            "mutation ($id: ID!, $content: String!) {"
            f"editMessage(id: $id, content: $content) {{ {MESSAGE} }} }}",
            id=id,
            content=content,
        )

    def add_block(self, id, fields="id kind title content tokens", **block):
        return self(
            "mutation ($id: ID!, $block: AddContextBlockInput!) {"
            f"addContextBlock(conversationId: $id, input: $block) {{ {fields} }} }}",
            id=id,
            block=block,
        )

    def update_block(self, id, **changes):
        return self(
            "mutation ($id: ID!, $changes: UpdateContextBlockInput!) {"
            "updateContextBlock(id: $id, input: $changes) { title content enabled tokens } }",
            id=id,
            changes=changes,
        )

    def list_blocks(self, id, fields="id"):
        return self.get_conversation(id, f"contextBlocks {{ {fields} }}")["contextBlocks"]

    def start_compaction(self, id, **options):
        return self(
            "mutation ($id: ID!, $options: CompactionInput!) {"
            "startCompaction(conversationId: $id, input: $options) { id } }",
            id=id,
            options=options,
        )["id"]

    def get_compaction(self, id, fields=COMPACTION):
        return self(f"query ($id: ID!) {{ compaction(id: $id) {{ {fields} }} }}", id=id)

    def wait_for_compaction(self, id, fields=COMPACTION):
        """Wait until the compaction stops running, and return its `fields`."""
        subscription = "subscription ($id: ID!) { compactionProgress(id: $id) { stage } }"
        with self.subscribe(subscription, id=id) as events:
            list(events)
        return self.get_compaction(id, fields)

    def compact(self, id, fields=COMPACTION, **options):
        return self.wait_for_compaction(self.start_compaction(id, **options), fields)
