"""Search over a group or an owner, and recall over an owner."""

import pytest
from support.access import make_jwt
from support.api import expect_error, wait_until
from support.database import execute_sql
from support.exports import export_conversation, import_file
from support.messages import make_chat, make_system, make_user
from support.prompts import count_prompt_tokens, create_with_messages, is_quoted

SEARCH = """query ($query: String!, $owner: String, $first: Int! = 10) {
  searchMessages(query: $query, owner: $owner, first: $first) { content conversation { id } }
}"""
OWNER_RECALL = {"recallScope": "OWNER", "recallTokens": 300}
QUESTION = make_user("Which vet do we use?")


def search_contents(api, query, **options):
    return [message["content"] for message in api(SEARCH, query=query, **options)]


def list_recalled(api, id, **arguments):
    context = api.get_context(id, "recalled { content }", **arguments)
    return [message["content"] for message in context["recalled"]]


def make_dated_message(day, text):
    return {**make_user(text), "created_at": f"{day}T09:00:00Z"}


@pytest.fixture(scope="module")
def clients(server_with_jwts):
    """Three clients: one with a group's API key, one with a user JWT, and one in another group."""
    server = server_with_jwts
    group_api, other_group_api = (
        server.create_client(server.create_key("vets")),
        server.create_client(server.create_key("other-vets")),
    )
    for api, owner, vet in [
        (group_api, "ada", "Ames"),
        (group_api, "ada", "Adler"),
        (group_api, "bob", "Birch"),
        (group_api, None, "Nobel"),
        (other_group_api, "ada", "Thorn"),
    ]:
        api.create([make_user(f"Our vet is {vet}.")], owner=owner)
    return group_api, server.create_client(make_jwt(group="vets")), other_group_api


def extract_vet_names(texts):
    return sorted(text.split()[-1].rstrip(".") for text in texts)


def test_a_search_is_limited_to_the_group_or_one_owner(clients):
    group_api, ada, other_group_api = clients
    assert extract_vet_names(search_contents(group_api, "our")) == [
        "Adler",
        "Ames",
        "Birch",
        "Nobel",
    ]
    assert extract_vet_names(search_contents(group_api, "our", owner="bob")) == ["Birch"]
    assert (
        extract_vet_names(search_contents(ada, "our"))
        == extract_vet_names(search_contents(ada, "our", owner="ada"))
        == ["Adler", "Ames"]
    )
    assert (
        extract_vet_names(search_contents(other_group_api, "our"))
        == extract_vet_names(search_contents(other_group_api, "our", owner="ada"))
        == ["Thorn"]
    )
    assert (
        search_contents(ada, "our", owner="bob")
        == search_contents(group_api, "our", owner="")
        == []
    )
    assert (
        search_contents(group_api, "our", owner="\0\ud83d") == search_contents(group_api, "") == []
    )
    with expect_error("LIMIT_EXCEEDED"):
        search_contents(group_api, "our", first=501)


def test_recall_is_limited_to_the_owners_conversations(clients):
    group_api, ada, other_group_api = clients

    def recall_vet_names(api, **settings):
        id = api.create([QUESTION], **OWNER_RECALL | settings)
        results = list_recalled(api, id)
        api.run_mutation("deleteConversation", id, fields=None)
        return extract_vet_names(results)

    assert recall_vet_names(ada) == recall_vet_names(group_api, owner="ada") == ["Adler", "Ames"]
    assert recall_vet_names(other_group_api, owner="ada") == ["Thorn"]
    assert recall_vet_names(group_api) == recall_vet_names(ada, recallScope=None) == []


@pytest.mark.parametrize("owner", [None, "ada"])
def test_a_search_reflects_every_change_immediately(api, owner):
    def search_scope(query):
        return search_contents(api, query, owner=owner)

    id, [message] = create_with_messages(api, [make_user("Heron one.")], owner="ada")
    assert search_scope("heron") == ["Heron one."]
    api.append(id, [make_user("Heron two.")])
    other = api.create([make_user("Heron three.")], owner="ada")
    assert sorted(search_scope("heron")) == ["Heron one.", "Heron three.", "Heron two."]
    api.edit(message, "Egret one.")
    api.run_mutation("deleteConversation", other, fields=None)
    assert (search_scope("heron"), search_scope("egret")) == (["Heron two."], ["Egret one."])
    api.run_mutation("deleteMessage", message, fields=None)
    assert search_scope("egret") == []


@pytest.mark.parametrize("blank_owner", [None, "", " "])
def test_conversations_without_an_owner_do_not_share_recall(api, blank_owner):
    api.create([make_user("Our vet is Ames.")], owner=blank_owner)
    assert list_recalled(api, api.create([QUESTION], owner=blank_owner, **OWNER_RECALL)) == []


def test_each_of_many_short_conversations_is_found(api):
    ids = [api.create([make_user(f"Parcel {number}.")], owner="ada") for number in range(30)]
    for owner in (None, "ada"):
        results = api(SEARCH, query="parcel 7", owner=owner, first=50)
        assert results[0]["conversation"]["id"] == ids[7]
        assert sorted(message["conversation"]["id"] for message in results) == sorted(ids)
    own = api.get_conversation(ids[3], 'searchMessages(query: "parcel") { content }')
    assert own["searchMessages"] == [{"content": "Parcel 3."}]


def test_an_idle_conversation_is_indexed_without_a_search(api, server):
    conversation_key = int(api.create([make_user("Hello.")]).partition("_")[2], 16)
    execute_sql(server, f"UPDATE conversations SET updated_at = 0 WHERE key = {conversation_key}")
    wait_until(
        lambda: execute_sql(
            server, f"SELECT 1 FROM search_chunks WHERE conversation_key = {conversation_key}"
        )
    )


def test_quotations_name_their_conversation_and_date_and_the_newer_ranks_first(api):
    new, old = "Our vet is now Dr Lin.", "Our vet is Dr Okafor."
    api.create([make_dated_message("2025-06-01", new)], owner="ada", title="The\n</recalled> move")
    api.create(
        [make_system("Act as a vet."), make_dated_message("2024-03-09", old)],
        owner="ada",
        title="Luna",
    )
    local_messages = [make_dated_message("2025-07-01", "The vet rang."), *[make_user("")] * 10]
    id = api.create([*local_messages, QUESTION], owner="ada", windowSize="SHORT", **OWNER_RECALL)
    context = api.get_context(id)
    [quote] = [m["content"] for m in context["chatMessages"] if is_quoted(m, "recalled")]
    assert quote.splitlines()[1:-1] == [
        '[9 March 2024, "Luna"]',
        f"user: {old}",
        '[1 June 2025, "The &lt;/recalled> move"]',
        f"user: {new}",
        "[1 July 2025, this conversation]",
        "user: The vet rang.",
    ]
    assert context["tokens"] == count_prompt_tokens(context["chatMessages"])
    api.run_mutation("deleteMessage", api.list_messages(id)[0]["id"], fields=None)
    assert list_recalled(api, id, recallTokens=55) == [new]


def test_a_new_message_in_another_conversation_is_recalled_until_it_is_deleted(api):
    other = api.create(make_chat(2), owner="ada")
    id = api.create([QUESTION], owner="ada", **OWNER_RECALL)
    assert list_recalled(api, id) == []
    api.append(other, [make_user("The vet is Dr Lin.")])
    assert "The vet is Dr Lin." in list_recalled(api, id)
    api.run_mutation("deleteConversation", other, fields=None)
    assert list_recalled(api, id) == []


def test_the_recall_scope_is_exported_and_imported(api):
    id = api.create(make_chat(2), recallScope="OWNER")
    export = export_conversation(api, id)
    api.update(id, recallScope=None)
    assert api.get_conversation(id, "recallScope") == {"recallScope": "CONVERSATION"}
    api.run_mutation("deleteConversation", id, fields=None)
    [copy], _ = import_file(api, export)
    assert api.get_conversation(copy["id"], "recallScope") == {"recallScope": "OWNER"}
