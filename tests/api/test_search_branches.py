"""Inactive branches do not change the results of search or recall."""

import pytest
from support.branching import sync_messages
from support.messages import make_assistant, make_chat, make_user

RULE = "Never use the word synergy."
SEARCH = """query ($query: String!, $owner: String) {
  searchMessages(query: $query, owner: $owner) { content }
}"""


def list_recalled(api, id, query):
    context = api.get_context(id, "recalled { content }", recallTokens=200, recallQuery=query)
    return [message["content"] for message in context["recalled"]]


@pytest.mark.parametrize("scope", ["CONVERSATION", "OWNER"])
def test_a_rule_is_recalled_after_many_resent_instructions(api, scope):
    history = [make_user(RULE), *make_chat(400)]
    id = api.create(history, owner="ada", recallScope=scope)
    for number in range(35):
        sync_messages(api, id, [*history, make_user(f"Always answer in {number} words.")])
    api.append(id, make_chat(400), fields="__typename")
    if scope == "OWNER":
        id = api.create(owner="ada", recallScope=scope)
    assert sorted(list_recalled(api, id, "unicorn")) == ["Always answer in 34 words.", RULE]


def test_inactive_matches_do_not_displace_an_active_one(api):
    history = [make_user("The otter sleeps.")]
    id = api.create([*history, *[make_user("An otter.")] * 4100], owner="ada")
    sync_messages(api, id, [*history, make_user("Goodbye.")])
    expected = [{"content": "The otter sleeps."}]
    query = "otter unicorn"
    assert api(SEARCH, query=query) == api(SEARCH, query=query, owner="ada") == expected
    field = f'searchMessages(query: "{query}") {{ content }}'
    assert api.get_conversation(id, field)["searchMessages"] == expected


def test_a_regenerated_answer_is_recalled_with_its_question(api):
    question, answer = make_user("Which vet do we use?"), make_assistant("Dr Okafor.")
    id = api.create([question])
    for number in range(12):
        sync_messages(api, id, [question, make_assistant(f"Draft {number}.")])
    sync_messages(api, id, [question, answer, *make_chat(60)])
    expected = list_recalled(api, api.create([question, answer, *make_chat(60)]), "vet")
    assert answer["content"] in expected
    assert list_recalled(api, id, "vet") == expected
