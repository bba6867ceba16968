"""Operations generated from the schema, some with real ids, never cause an INTERNAL error.

Set GENERATED_OPERATIONS=10000 for a longer run, and GENERATED_SEED for different operations.
"""

import base64
import json
import os
from collections import Counter
from dataclasses import replace
from random import Random

import graphql
import hypothesis
import hypothesis_graphql
import pytest
from hypothesis import strategies as st
from hypothesis_graphql import Mode, nodes
from support.access import list_error_codes, make_jwt
from support.messages import make_dialogue, make_tool_call, make_tool_result
from support.schema import SCHEMA

OPERATIONS = int(os.environ.get("GENERATED_OPERATIONS", 250))
SEED = int(os.environ.get("GENERATED_SEED", 0))
OPERATIONS_PER_DATASET = 50

TOOL_EXCHANGE = [make_tool_call("c1"), make_tool_result("c1", "Parcel OPS-1182 is in Leeds.")]
CHAT = make_dialogue(
    f"I hear that parcel {number} left on 3 May, at 06:30. " * 3 for number in range(4)
)


def to_literal(value):
    if isinstance(value, dict):
        return nodes.Object(
            [
                graphql.ObjectFieldNode(name=graphql.NameNode(value=name), value=to_literal(item))
                for name, item in value.items()
            ]
        )
    if isinstance(value, list):
        return nodes.List(list(map(to_literal, value)))
    kinds = {str: nodes.String, bool: nodes.Boolean, int: nodes.Int, float: nodes.Float}
    return nodes.Null if value is None else kinds[type(value)](value)


KEYS = st.sampled_from(
    [
        *("role", "content", "name", "tool_calls", "tool_call_id", "created_at", "metadata"),
        *("type", "text", "id", "function", "arguments", "image_url", "url", "thinking_blocks"),
    ]
)
WORDS = st.sampled_from(
    ["user", "tool", "system", "text", "image_url", "c1", "0001-01-01T00:00+23"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
MESSAGES = st.builds(
    dict.__or__, st.sampled_from(CHAT + TOOL_EXCHANGE), st.dictionaries(KEYS, JSON, max_size=1)
)
SCALARS = {"JSON": JSON.map(to_literal), "ChatMessage": MESSAGES.map(to_literal)}


def create_valid_values(api):
    """Create objects of every type and state, and return valid values by type or argument name."""
    id = api.create(CHAT + TOOL_EXCHANGE, owner="ada", recallTokens=200)
    blocks = [api.add_block(id, content=message["content"])["id"] for message in CHAT[:3]]
    compactions = [api.compact(id, "id", model="embedded", autoConfirm=True)["id"]]
    api.append(id, CHAT + TOOL_EXCHANGE[:1])
    for options in ({}, {"blockIds": blocks[:2]}):
        compactions.append(api.compact(id, "id", model="embedded", **options)["id"])
    conversation = api.get_conversation(
        id, "export messages(includeFolded: true) { edges { cursor node { id } } }"
    )
    edges = conversation["messages"]["edges"]
    files = [conversation["export"], json.dumps(CHAT)]
    return {
        "Conversation": [id, id, api.create(owner="ada")],
        "Message": [edge["node"]["id"] for edge in edges],
        "ContextBlock": blocks,
        "Compaction": compactions,
        "after": [edge["cursor"] for edge in edges],
        "before": [edge["cursor"] for edge in edges],
        "model": ["embedded", "openai/scripted", "gpt-4o"],
        "name": ["notes.txt", "chat.json"],
        "base64": [base64.b64encode(file.encode()).decode() for file in files],
    }


class ValueSubstituter(graphql.Visitor):
    """Replaces most generated ids, cursors and numbers with values that pass input validation."""

    def __init__(self, types, valid_values, random):
        super().__init__()
        self.types, self.valid_values, self.random = types, valid_values, random

    def leave_argument(self, node, *_):
        return replace(node, value=self.choose_value(node.name.value, node.value))

    leave_object_field = leave_argument

    def choose_value(self, name, generated):
        # A source is never a URL, so that the server cannot fetch a generated address.
        if name == "source":
            return self.random.choice([nodes.Null, nodes.Null, nodes.String("not a link")])
        if self.random.random() < 0.15:
            return generated
        expected = str(self.types.get_input_type())
        if expected.startswith("[ID"):
            return to_literal(self.random.sample(self.valid_values["ContextBlock"], 2))
        if expected.startswith("Int"):
            return nodes.Int(self.random.choice([0, 1, 2, 5, 40, 300]))
        if expected.startswith("Float"):
            return nodes.Float(self.random.random())
        choices = (
            self.choose_ids(name) if expected.startswith("ID") else self.valid_values.get(name)
        )
        if choices and isinstance(generated, graphql.StringValueNode | graphql.IntValueNode):
            return nodes.String(self.random.choice(choices))
        return generated

    def choose_ids(self, name):
        kinds = [kind for kind in self.valid_values if kind in SCHEMA.type_map]
        description = self.types.get_argument().description.lower()
        matching_kinds = [
            kind for kind in kinds if kind.removeprefix("Context").lower() in description
        ]
        return self.valid_values[self.random.choice(matching_kinds or kinds)]


def substitute_values(document, valid_values, random):
    types = graphql.TypeInfo(SCHEMA)
    visitor = graphql.TypeInfoVisitor(types, ValueSubstituter(types, valid_values, random))
    return graphql.print_ast(graphql.visit(graphql.parse(document), visitor))


def build_operation_strategy(field, mode):
    return hypothesis_graphql.from_schema(SCHEMA, fields=[field], custom_scalars=SCALARS, mode=mode)


def generate_operations(count):
    """Generate at least `count` operations, spread over the root fields. A tenth are invalid."""
    fields = [*SCHEMA.query_type.fields, *SCHEMA.mutation_type.fields]
    documents = []

    def draw_examples(strategy, max_examples):
        @hypothesis.seed(SEED + len(documents))
        @hypothesis.settings(
            max_examples=max_examples,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(strategy)
        def collect_document(document):
            documents.append(document)

        collect_document()

    draw_examples(
        hypothesis_graphql.from_schema(SCHEMA, custom_scalars=SCALARS, mode=Mode.NEGATIVE),
        count // 10,
    )
    for remaining_count in range(len(fields), 0, -1):
        draw_examples(
            build_operation_strategy(fields[-remaining_count], Mode.POSITIVE),
            -((len(documents) - count) // remaining_count),
        )
    return documents


@pytest.fixture
def clients(server_with_model, model):
    """An API key client and a user JWT client in the same group."""
    backend = server_with_model.create_client(server_with_model.create_key("people"))
    yield backend, server_with_model.create_client(make_jwt(exp=2**32))
    backend.delete_all_conversations()


def test_no_generated_operation_gets_an_internal_error(server_with_model, clients):
    random, documents = Random(SEED), generate_operations(OPERATIONS)
    random.shuffle(documents)
    backend, user = clients
    outcomes, failing_queries = Counter(), []
    for number, document in enumerate(documents):
        if number % OPERATIONS_PER_DATASET == 0:
            valid_values = create_valid_values(backend)
        query = substitute_values(document, valid_values, random)
        response = random.choice([backend, backend, user]).post(query).json()
        outcomes.update(set(list_error_codes(response)) or ["succeeded"])
        if "INTERNAL" in list_error_codes(response):
            failing_queries.append(query)
        if "deleteConversation" in (response.get("data") or {}):
            valid_values = create_valid_values(backend)
        if (number + 1) % 1000 == 0:
            print(number + 1, "operations:", dict(outcomes), flush=True)

    assert not failing_queries, (min(failing_queries, key=len), server_with_model.errors)
    assert server_with_model.errors == []
    assert len(documents) >= OPERATIONS
    assert outcomes["succeeded"] > OPERATIONS / 5
