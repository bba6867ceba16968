"""Tests for when a handle creates its conversation, and which settings it applies."""

import asyncio
from uuid import uuid4

import pytest
from support.agents import LangChain, PydanticAI
from support.messages import make_assistant, make_user
from threadfold_client import InvalidInput, NotFound, NothingToCompact


def count_conversations(api):
    return api("{ conversations { totalCount } }")["totalCount"]


def get_token_budget(api, conversation):
    return api.get_conversation(conversation.open(), "tokenBudget")["tokenBudget"]


@pytest.fixture(params=["never created", "deleted"])
def missing_conversation(request, client, api):
    """Return a handle whose conversation does not exist on the server."""
    conversation = client.conversation("42", owner="ada", system_prompt="Be brief.")
    if request.param == "deleted":
        conversation.append([make_user("My parcel is late.")])
        api('mutation { deleteConversations(owner: "ada") }')
    return conversation


def test_not_found_error_does_not_reapply_constructor_settings(client, api):
    conversation = client.conversation("42", token_budget=4000)
    conversation.update(token_budget=9000)
    with pytest.raises(NotFound, match="message"):
        conversation.rewind("msg_0")
    assert get_token_budget(api, conversation) == 9000


def test_only_writes_create_a_conversation(missing_conversation, api):
    assert missing_conversation.search("parcel") == []
    assert missing_conversation.messages() == []
    assert "parcel" not in str(missing_conversation.prompt())
    missing_conversation.rewind(None)
    with pytest.raises(NotFound):
        missing_conversation.rewind("msg_0")
    with pytest.raises(NothingToCompact):
        missing_conversation.compact()
    assert count_conversations(api) == 0

    prompt = missing_conversation.turn([make_user("Hello")])
    assert prompt.request["messages"] == [
        {"role": "system", "content": "Be brief."},
        make_user("Hello"),
    ]
    assert count_conversations(api) == 1


@pytest.mark.parametrize("format", ["CHAT", "RESPONSES", "ANTHROPIC"])
def test_missing_conversation_has_the_prompt_of_an_empty_one(format, client, api):
    conversation = client.conversation(
        "42", system_prompt="Be brief.", token_budget=900, reserved_tokens=100, recall_tokens=200
    )
    prompt = conversation.prompt(format=format)
    assert count_conversations(api) == 0
    conversation.open()
    assert prompt == conversation.prompt(format=format)
    with pytest.raises(InvalidInput, match="tokenBudget"):
        client.conversation("43", token_budget=0).prompt()


def test_read_finds_only_the_conversation_of_its_owner(client):
    client.conversation("42", owner="ada").append([make_user("Ada's message")])
    assert client.conversation("42").messages() == []
    assert client.conversation("42", owner="bob").messages() == []
    assert len(client.conversation("42", owner="ada").messages()) == 1


def test_handle_follows_a_conversation_that_was_recreated_elsewhere(client):
    conversation = client.conversation("42", token_budget=900)
    conversation.append([make_user("Old")])
    other_handle = client.conversation("42")
    other_handle.delete()
    other_handle.append([make_user("New")])
    prompt = conversation.prompt()
    assert (prompt.request["messages"], prompt.token_budget) == ([make_user("New")], 900)


def test_session_reads_create_no_conversation(client, api):
    from agents.tool_context import ToolContext
    from threadfold_client.openai_agents import ThreadfoldSession

    session = ThreadfoldSession("thread", client)

    async def read_session():
        assert await session.get_items() == []
        assert await session.pop_item() is None
        for arguments in ['{"query": "parcel"}', '{"message_id": "msg_0"}']:
            context = ToolContext(None, tool_name="t", tool_call_id="1", tool_arguments=arguments)
            output = await session.search_tool.on_invoke_tool(context, arguments)
            assert output.startswith("From the history:")

    asyncio.run(read_session())
    assert count_conversations(api) == 0


def test_default_title_is_the_first_user_message(client, api):
    external_id = str(uuid4())
    conversation = client.conversation(external_id, owner="ada")
    conversation.append([make_user("My ship is called Petrel."), make_assistant("Noted.")])
    assert (
        api.get_conversation(conversation.open(), "title")["title"] == "My ship is called Petrel."
    )

    later = client.conversation("later", owner="ada", recall_tokens=500, recall_scope="OWNER")
    request = str(later.turn([make_user("What is my ship called?")]).request)
    assert "Petrel" in request and external_id not in request


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
def test_deleted_message_does_not_reapply_adapter_settings(framework, client, api, model):
    agent = framework(client, model.url, token_budget=4000)
    agent.run("Hello")
    conversation = client.conversation("thread")
    conversation.update(token_budget=9000)
    api(
        "mutation ($id: ID!) { deleteMessage(id: $id) }",
        id=conversation.messages()[-1].id,
    )
    agent.run("Again")
    assert get_token_budget(api, conversation) == 9000
