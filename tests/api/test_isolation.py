"""Every id or cursor argument in the schema is tested with another tenant's values."""

import json
from typing import NamedTuple

import graphql
import pytest
from graphql import get_named_type, get_nullable_type
from support.access import make_jwt, open_event_stream
from support.branching import REWIND
from support.messages import make_dialogue
from support.schema import SCHEMA

CURSORS = {"after", "before"}
# A new string argument must have the type ID, or be listed in CURSORS or NOT_IDS.
NOT_IDS = {
    *("search", "owner", "query", "recallQuery", "title", "systemPrompt", "model", "metadata"),
    *("messages", "idempotencyKey", "content", "summary", "instructions", "source"),
    *("externalId", "text", "ifVersion", "name", "base64", "encoding"),
}
CHAT = make_dialogue(
    f"I hear that parcel {number} left the depot in Leeds. " * 3 for number in range(6)
)


class ArgumentPath(NamedTuple):
    """An argument of a field, or an input field within one."""

    parent: graphql.GraphQLObjectType
    field: str
    path: tuple[str, ...]
    type: str

    def __str__(self):
        return f"{self.parent}.{self.field}({'.'.join(self.path)})"


def iterate_string_arguments(arguments, path=()):
    for name, argument in arguments.items():
        named_type = get_named_type(argument.type)
        if graphql.is_input_object_type(named_type):
            yield from iterate_string_arguments(named_type.fields, (*path, name))
        elif graphql.is_scalar_type(named_type) and named_type.name not in (
            "Int",
            "Float",
            "Boolean",
        ):
            yield (*path, name), named_type.name


STRING_ARGUMENTS = [
    ArgumentPath(parent, name, *leaf)
    for parent in SCHEMA.type_map.values()
    if graphql.is_object_type(parent) and not graphql.is_introspection_type(parent)
    for name, field in parent.fields.items()
    for leaf in iterate_string_arguments(field.args)
]
ID_ARGUMENTS = [
    argument_path
    for argument_path in STRING_ARGUMENTS
    if argument_path.type == "ID" or argument_path.path[-1] in CURSORS
]


def create_nodes(api):
    """Create a conversation with one node of every type, and return the ids and cursors."""
    id = api.create(CHAT * 2)
    after = api.list_messages(id)[len(CHAT) - 1]["id"]
    api(REWIND, id=id, after=after)
    block = api.add_block(id, content="The depot opens at 06:30.")["id"]
    compaction = api.compact(id, "id")["id"]
    page = "pageInfo { startCursor }"
    conversation = api.get_conversation(
        id,
        f"messages {{ nodes {{ id }} {page} }}"
        f"branches {{ {page} nodes {{ id messages {{ {page} }} }} }}"
        f"compactions {{ {page} nodes {{ sourceMessages {{ {page} }} }} }}",
    )
    pages = {
        "conversations": api(f"{{ conversations {{ {page} }} }}"),
        "sourceMessages": conversation["compactions"]["nodes"][0]["sourceMessages"],
        "branchMessages": conversation["branches"]["nodes"][0]["messages"],
        **conversation,
    }
    return {
        "Conversation": id,
        "Message": conversation["messages"]["nodes"][0]["id"],
        "Branch": conversation["branches"]["nodes"][0]["id"],
        "ContextBlock": block,
        "Compaction": compaction,
    } | {name: connection["pageInfo"]["startCursor"] for name, connection in pages.items()}


def format_literal(name, type, path, test_value, own_ids):
    """Return a literal with `test_value` at the end of `path`, and valid values elsewhere."""
    type = get_nullable_type(type)
    if graphql.is_list_type(type):
        return f"[{format_literal(name, type.of_type, path, test_value, own_ids)}]"
    if graphql.is_input_object_type(type):
        return f"{{ {format_arguments(type.fields, path and path[1:], test_value, own_ids)} }}"
    if graphql.is_enum_type(type):
        return next(iter(type.values))
    if path:
        return json.dumps(test_value)
    if name in ("conversationId", "id"):
        return json.dumps(own_ids["Conversation"])
    return {"String": '"text"', "ChatMessage": '{role: "user", content: "Hi"}'}[type.name]


def format_arguments(arguments, path, test_value, own_ids):
    return ", ".join(
        f"{name}: "
        + format_literal(name, argument.type, path if on_path else (), test_value, own_ids)
        for name, argument in arguments.items()
        if (on_path := path[:1] == (name,)) or graphql.is_required_argument(argument)
    )


def format_selection(type):
    named_type = get_named_type(type)
    if graphql.is_leaf_type(named_type):
        return ""
    if "nodes" in named_type.fields:
        return "{ totalCount nodes { id } }"
    return "{ id }" if "id" in named_type.fields else "{ __typename }"


def mask_echoed_value(response, test_value):
    """Mask the caller's own `test_value` in error messages, so that responses are comparable."""
    for error in response.get("errors", ()):
        error["message"] = error["message"].replace(test_value, "VALUE")
    return response


def execute_with_value(api, argument_path, test_value, own_ids):
    field = argument_path.parent.fields[argument_path.field]
    arguments = format_arguments(field.args, argument_path.path, test_value, own_ids)
    query = f"{{ {argument_path.field}({arguments}) {format_selection(field.type)} }}"
    if argument_path.parent is SCHEMA.subscription_type:
        with open_event_stream(api, f"subscription {query}") as results:
            return mask_echoed_value(next(results), test_value)
    if argument_path.parent is SCHEMA.mutation_type:
        query = f"mutation {query}"
    elif argument_path.parent is not SCHEMA.query_type:
        parent = argument_path.parent.name
        query = f'{{ node(id: "{own_ids[parent]}") {{ ... on {parent} {query} }} }}'
    return mask_echoed_value(api.post(query).json(), test_value)


def take_snapshot(api, ids):
    return api.get_conversation(ids["Conversation"], "export updatedAt")


@pytest.fixture(scope="module")
def tenants(server_with_jwts):
    server = server_with_jwts
    ada = server.create_client(make_jwt(group="ours"))
    other_actors = {
        "another group's key": server.create_client(server.create_key("theirs")),
        "another user's JWT": server.create_client(make_jwt(group="ours", sub="bob")),
        "the same user in another group": server.create_client(make_jwt(group="a third")),
    }
    other_actors = {
        actor_name: (api, create_nodes(api)) for actor_name, api in other_actors.items()
    }
    deleted_ids = create_nodes(ada)
    ada.run_mutation("deleteConversation", deleted_ids["Conversation"], None)
    return ada, create_nodes(ada), deleted_ids, other_actors


def test_every_string_argument_is_classified_as_an_id_or_not():
    unclassified = [
        argument_path for argument_path in STRING_ARGUMENTS if argument_path not in ID_ARGUMENTS
    ]
    assert [
        str(argument_path)
        for argument_path in unclassified
        if argument_path.path[-1] not in NOT_IDS
    ] == []
    assert "Mutation.startCompaction(input.blockIds)" in map(str, ID_ARGUMENTS)


def test_every_node_type_is_covered(tenants):
    kinds = {kind.name for kind in SCHEMA.get_possible_types(SCHEMA.type_map["Node"])}
    assert kinds <= tenants[1].keys()


@pytest.mark.parametrize("argument_path", ID_ARGUMENTS, ids=str)
def test_another_actors_id_behaves_like_an_unknown_id(tenants, argument_path):
    ada, owner_ids, deleted_ids, other_actors = tenants
    kinds = [
        kind for kind in owner_ids if (kind in SCHEMA.type_map) == (argument_path.type == "ID")
    ]
    before = take_snapshot(ada, owner_ids)
    for actor_name, (api, own_ids) in other_actors.items():
        for kind in kinds:
            response = execute_with_value(api, argument_path, owner_ids[kind], own_ids)
            assert response == execute_with_value(api, argument_path, deleted_ids[kind], own_ids), (
                f"{kind}, with {actor_name}"
            )
            if argument_path.type == "ID" and argument_path.parent is SCHEMA.query_type:
                assert response == {"data": {argument_path.field: None}}
            elif argument_path.type == "ID":
                assert [error["extensions"]["code"] for error in response["errors"]] == [
                    "NOT_FOUND"
                ]
    assert take_snapshot(ada, owner_ids) == before

    # Positive control: the owner's identical request must distinguish a valid id from an invalid
    # one.
    fresh_ids = create_nodes(ada) if argument_path.parent is SCHEMA.mutation_type else owner_ids
    assert any(
        execute_with_value(ada, argument_path, fresh_ids[kind], fresh_ids)
        != execute_with_value(ada, argument_path, "x" * len(fresh_ids[kind]), fresh_ids)
        for kind in kinds
    )
