"""Tests for the queries that let a client read before its conversation exists."""

from support.messages import make_user

FIND = """query ($owner: String) {
  conversationByExternalId(externalId: "42", owner: $owner) { id } }"""
PROMPT_FIELDS = """chatMessages tokens tokenBudget fits utilization omittedMessages unfoldedTokens
shouldCompact compactionCanHelp estimatedCost warnings breakdown { summary } messages { id }
windowStart { id } task { id } recalled { id }"""


def test_external_id_lookup_is_scoped_to_the_owner(api):
    opened = api('mutation { openConversation(externalId: "42", input: { owner: "ada" }) { id } }')
    assert api(FIND, owner="ada") == opened
    assert api(FIND, owner="bob") is None
    assert api(FIND) is None
    assert api("{ conversations { totalCount } }") == {"totalCount": 1}


def test_initial_context_equals_the_context_of_a_new_conversation(api):
    api.create([make_user("My ship is called Petrel.")], owner="ada")
    settings = {
        "owner": "ada",
        "systemPrompt": "Be brief.",
        "recallTokens": 200,
        "recallScope": "OWNER",
    }
    query = f"""query ($input: CreateConversationInput!) {{
      initialContext(input: $input) {{ {PROMPT_FIELDS} }} }}"""
    assert api(query, input=settings) == api.get_context(api.create(**settings), PROMPT_FIELDS)
