"""Tests against a hosted model, which cost a few cents. They require a model name and API key:

HOSTED_MODEL=openai/gpt-5-mini OPENAI_API_KEY=... uv run pytest tests/adapters/test_hosted_models.py
"""

import os

import pytest
import support.server
from support.messages import make_ticket_chat
from support.replies import REPLY, STREAM, send_message, wait_for_reply

MODEL = os.environ.get("HOSTED_MODEL", "")
MISSING_MODEL = f"{MODEL.partition('/')[0]}/no-such-model"
PROVIDER_VARIABLES = {
    name: value for name, value in os.environ.items() if name.endswith(("_API_KEY", "_API_BASE"))
}

pytestmark = pytest.mark.skipif(
    not (MODEL and any(name.endswith("_API_KEY") for name in PROVIDER_VARIABLES)),
    reason="Set HOSTED_MODEL to provider/model, and that provider's key.",
)


@pytest.fixture(scope="module")
def hosted_api(new_database):
    build_environment = support.server.build_environment
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            support.server,
            "build_environment",
            lambda **settings: build_environment(**settings) | PROVIDER_VARIABLES,
        )
        with support.server.run_server(new_database(), model=MODEL, models=MISSING_MODEL) as server:
            yield server.create_client()


def test_a_reply_streams_and_is_billed(hosted_api):
    reply = send_message(
        hosted_api, hosted_api.create(), "Count from 1 to 40 in digits, with commas between."
    )
    with hosted_api.subscribe(STREAM, id=reply["id"]) as stream:
        chunks = list(stream)
    reply = chunks[-1]["message"]
    assert (reply["status"], reply["finishReason"]) == ("COMMITTED", "stop"), reply["error"]
    assert "".join(chunk["text"] for chunk in chunks) == reply["content"]
    assert "39" in reply["content"] and reply["usage"]["outputTokens"] >= 40


def test_a_stopped_reply_keeps_its_text_and_the_conversation_continues(hosted_api):
    id = hosted_api.create()
    reply = send_message(hosted_api, id, "Write a story of 1,500 words about a lighthouse.")
    with hosted_api.subscribe(STREAM, id=reply["id"]) as stream:
        first_text = next(chunk["text"] for chunk in stream if chunk["text"])
    stopped = hosted_api.run_mutation("stopReply", reply["id"], REPLY)
    assert (stopped["status"], stopped["finishReason"]) == ("COMMITTED", "stopped")
    assert stopped["content"].startswith(first_text) and stopped["usage"]["inputTokens"]
    assert (
        wait_for_reply(hosted_api, send_message(hosted_api, id, "Enough. Say goodbye."))["status"]
        == "COMMITTED"
    )


def test_a_provider_error_has_a_descriptive_message(hosted_api):
    failed = wait_for_reply(
        hosted_api, send_message(hosted_api, hosted_api.create(model=MISSING_MODEL), "Hello.")
    )
    assert (failed["status"], failed["error"]["code"]) == ("FAILED", "MODEL_FAILED")
    assert "HTTP 40" in failed["error"]["message"]
    assert not any(key in failed["error"]["message"] for key in PROVIDER_VARIABLES.values())


def test_the_model_answers_from_its_own_summary_and_a_pin(hosted_api):
    id = hosted_api.create(make_ticket_chat(40), windowSize="FULL")
    [_, answer] = hosted_api.append(
        id,
        [
            {"role": "user", "content": "What is the door code?"},
            {"role": "assistant", "content": "The door code is 73914."},
        ],
    )
    hosted_api.run_mutation("pinMessage", answer["id"])
    compaction = hosted_api.compact(id, autoConfirm=True)
    assert (compaction["status"], compaction["model"]) == ("APPLIED", MODEL), compaction["error"]
    assert compaction["tokensAfter"] < compaction["tokensBefore"] and compaction["usage"]
    assert (
        "73914"
        in wait_for_reply(hosted_api, send_message(hosted_api, id, "Repeat the door code."))[
            "content"
        ]
    )
