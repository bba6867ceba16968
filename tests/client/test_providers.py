"""Tests that adapters preserve provider-specific reasoning, call ids and developer messages."""

import json

import pytest
from support.agents import AgentsSDK, PydanticAI
from support.model_server import Reply, make_anthropic_events, reply_in_sequence
from support.prompts import apply_compaction
from threadfold.adapters.llm_providers import load_litellm

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:litellm.*", "ignore:.*`ReadOnly` qualifier:UserWarning"
)


def make_claude_reply(request):
    thinking = [
        {"type": "thinking", "thinking": ""},
        {"type": "thinking_delta", "thinking": "Hm."},
        {"type": "signature_delta", "signature": f"signed-{len(request['messages'])}"},
    ]
    text = [{"type": "text", "text": ""}, {"type": "text_delta", "text": "Counted. " * 100}]
    return Reply(events=list(make_anthropic_events(thinking, text)))


def test_agents_sdk_omits_claude_thinking_that_predates_a_compaction(client, api, model):
    load_litellm()
    from agents import ModelSettings
    from agents.extensions.models.litellm_model import LitellmModel
    from openai.types.shared import Reasoning

    model.script, app = make_claude_reply, AgentsSDK(client, model.url)
    app.agent.model = LitellmModel("anthropic/claude-haiku-4-5", model.url, "none")
    app.agent.model_settings = ModelSettings(reasoning=Reasoning(effort="low"))
    for turn in range(4):
        app.run(f"Count aisle {turn}.", stream=True)
    apply_compaction(api, client.conversation("thread").open(), keepRecent=6)
    for turn in range(4, 6):
        app.run(f"Count aisle {turn}.", stream=True)
    block_counts = [json.dumps(request).count('"signature"') for request in model.requests]
    assert block_counts == [0, 1, 2, 3, 0, 1]


@pytest.mark.parametrize("model_name", ["gpt-4o", "local"])
def test_developer_item_stays_with_its_turn(client, api, model, model_name):
    app = AgentsSDK(client, model.url, model=model_name)
    model.script = reply_in_sequence(Reply("Counted. " * 100))

    def run_turn(turn):
        items = [("developer", f"Note {turn}"), ("user", f"Ask {turn}")]
        app.run([{"role": role, "content": content} for role, content in items])

    for turn in range(8):
        run_turn(turn)
    conversation_id = client.conversation("thread").open()
    apply_compaction(api, conversation_id, keepRecent=2)
    run_turn(8)
    sent_values = [message["content"][:8] for message in model.requests[-1]["messages"][1:]]
    assert sent_values == ["Note 0", "<summary", "Note 7", "Ask 7", "Counted.", "Note 8", "Ask 8"]
    assert api.get_context(conversation_id, "omittedMessages") == {"omittedMessages": 0}


@pytest.mark.parametrize("model_name", ["kimi-k2-thinking", "local"])
def test_pydantic_ai_preserves_kimi_call_id_and_reasoning(client, model, model_name):
    call_id = "functions.read_aisle:0"
    tool_reply = Reply(
        "", calls=((call_id, "read_aisle", '{"aisle": 1}'),), reasoning="Look first."
    )
    model.script = reply_in_sequence(tool_reply, tool_reply, Reply("Done."))
    PydanticAI(client, model.url, model=model_name).run("Count.", stream=True)
    calls = [message for message in model.requests[-1]["messages"] if "tool_calls" in message]
    sent_values = [(call["tool_calls"][0]["id"], call.get("reasoning_content")) for call in calls]
    assert sent_values == [(call_id, "Look first.")] * 2
