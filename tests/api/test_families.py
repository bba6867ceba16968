"""Normalization for each model family, and Claude's cache breakpoints."""

import json

import pytest
from support import providers
from support.formats import (
    EVERY_FORMAT,
    get_request_body,
    make_image_part,
    make_multipart_message,
    make_text_part,
)
from support.messages import (
    OPENING,
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import apply_compaction, count_prompt_tokens, create_with_messages
from threadfold.core.prompt.families import get_model_family

QUESTION = make_user("How is the weather?")
LOCAL, MISTRAL = "ollama_chat/gemma3", "mistral/mistral-small-latest"
BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


def get_validated_prompt(api, model, messages):
    id = api.create(messages, model=model)
    context = api.get_context(id, EVERY_FORMAT)
    providers.check_every_format(context, model)
    assert [message["chatMessage"] for message in api.list_messages(id)] == messages
    return context["chatMessages"]


@pytest.mark.parametrize(
    ("multiplier", "alternates", "names"),
    [
        (1, False, "gpt-4o openai/gpt-4.1 azure/gpt-5 o3 openai/o4-mini ft:gpt-4o:acme::1"),
        (1.25, False, "gpt-4 gpt-4-turbo gpt-3.5-turbo claude-3-7-sonnet-20250219"),
        (1.25, False, "claude-haiku-4-5 claude-sonnet-4-20250514 us.anthropic.claude-opus-4-6-v1"),
        (1.65, False, "claude-opus-4-7 anthropic/claude-opus-4.8 claude-sonnet-5 claude-fable-5"),
        (1.35, True, "mistral/mistral-large-latest openai/Ministral-3-8B ollama/devstral"),
        (1, True, "groq/openai/gpt-oss-120b"),
        (1.25, True, "gemini/gemini-2.5-pro openai/local ollama/gpt-4o ollama/qwen-claude-distill"),
    ],
)
def test_the_family_is_identified_by_the_model_name(multiplier, alternates, names):
    for name in names.split():
        assert (
            get_model_family(name).token_multiplier,
            get_model_family(name).requires_alternating_roles,
        ) == (multiplier, alternates), name


def test_the_default_budget_and_the_cost_use_the_token_count_multiplier(api):
    fields = "tokens tokenBudget estimatedCost"
    older, newer = (
        api.get_context(api.create([QUESTION], model=f"claude-opus-4-{minor}"), fields)
        for minor in (6, 7)
    )
    assert older["tokens"] == newer["tokens"] == count_prompt_tokens([QUESTION])
    assert 950_000 < newer["tokenBudget"] * 1.65 < 1_000_000
    assert newer["estimatedCost"] / older["estimatedCost"] == pytest.approx(1.65 / 1.25)


@pytest.mark.parametrize("model", providers.MODELS)
def test_prompts_with_a_pin_a_block_a_summary_and_recall_are_valid(api, model):
    messages = [
        QUESTION,
        make_tool_call("a"),
        make_tool_result("a"),
        *make_chat(8, words=20),
        make_system("Be kind."),
        QUESTION,
    ]
    id, ids = create_with_messages(api, messages, model=model, systemPrompt="Be brief.")
    for change in (
        lambda: api.run_mutation("pinMessage", ids[1]),
        lambda: apply_compaction(api, id, keepRecent=2),
        lambda: api.add_block(id, content="Notes"),
        lambda: api.update(id, recallTokens=200),
    ):
        change()
        context = api.get_context(id, EVERY_FORMAT)
        providers.check_every_format(context, model)
        assert context["tokens"] == count_prompt_tokens(context["chatMessages"])


def test_messages_are_merged_only_for_families_that_require_alternating_roles(api):
    dialogue = [
        make_assistant("Hi."),
        make_user("One."),
        make_user("Two."),
        make_assistant("Wait."),
        make_tool_call("a"),
    ]
    messages = [
        *dialogue,
        make_tool_result("a"),
        make_user("Well?"),
        {"role": "developer", "content": "Be kind."},
    ]
    for model in (None, "claude-opus-5"):
        assert get_validated_prompt(api, model, messages) == [messages[-1], OPENING, *messages[:-1]]
    assert get_validated_prompt(api, "gpt-5", messages) == [OPENING, *messages]
    assert get_validated_prompt(api, LOCAL, messages) == [
        *(make_system("Be kind."), OPENING, make_assistant("Hi."), make_user("One.\n\nTwo.")),
        *(
            make_tool_call("a") | {"content": "Wait."},
            make_tool_result("a"),
            make_assistant("Noted."),
            make_user("Well?"),
        ),
    ]


def test_names_are_sanitized_or_moved_into_the_text(api):
    named_messages = [make_user("Hi") | {"name": name} for name in ("ana", "Zoë Lee", "李雷")]
    assert get_validated_prompt(api, "gpt-5", named_messages) == [
        named_messages[0],
        make_user("Hi") | {"name": "Zoe_Lee"},
        make_user("李雷: Hi"),
    ]
    assert get_validated_prompt(api, LOCAL, named_messages) == [
        make_user("ana: Hi\n\nZoë Lee: Hi\n\n李雷: Hi")
    ]


@pytest.mark.parametrize("model", providers.MODELS)
def test_fields_that_providers_reject_are_removed_or_converted(api, model):
    invalid_call = make_tool_call("x" * 41, "functions.look_up:0")
    invalid_call["tool_calls"][0]["function"] = {"name": "web.look up", "arguments": ""}
    messages = [
        *(
            make_user(" "),
            make_assistant("Hello.") | {"tool_calls": []},
            make_user([make_text_part(""), make_text_part("Go")]),
        ),
        *(
            invalid_call,
            make_tool_result("x" * 41),
            make_tool_result("functions.look_up:0"),
            make_assistant(""),
        ),
        make_user([make_text_part("And?", "input_text")]),
    ]
    prompt = get_validated_prompt(api, model, messages)
    assert prompt[:3] == [
        make_user("[No text.]"),
        make_assistant("Hello."),
        make_user([make_text_part("Go")]),
    ]
    assert prompt[3]["tool_calls"][0]["function"]["name"] == "web_look_up"


@pytest.mark.parametrize("model", ["gpt-5", MISTRAL])
def test_replaced_call_ids_are_stable_as_the_prompt_grows(api, model):
    id, previous = api.create([QUESTION], model=model), []
    for _ in range(3):
        prompt = api.run_turn(id, [make_tool_call("call_1"), make_tool_result("call_1")])[
            "chatMessages"
        ]
        providers.check_chat(prompt)
        assert prompt[: len(previous)] == previous
        previous = prompt


def test_provider_specific_fields_are_sent_only_to_providers_that_accept_them(api):
    signed = "call_1__thought__" + "E" * 100
    blocks = {"thinking_blocks": [{"type": "thinking", "thinking": "Hmm", "signature": "s"}]}
    messages = [
        QUESTION,
        make_tool_call(signed) | blocks | {"reasoning_content": "Hmm"},
        make_tool_result(signed),
    ]
    gemini, openai, mistral = (
        api.get_prompt(api.create(messages, model=model))
        for model in ("gemini/gemini-2.5-pro", "gpt-5", MISTRAL)
    )
    assert gemini == messages
    assert len(openai[2]["tool_call_id"]) <= 40 and "thinking_blocks" not in openai[1]
    assert mistral[1].keys() == {"role", "content", "tool_calls"}


def test_tool_images_follow_the_results_if_a_result_accepts_only_text(api):
    screenshot = make_tool_result("a", [make_text_part("The screen"), make_image_part(800, 600)])
    messages = [QUESTION, make_tool_call("a", "b"), screenshot, make_tool_result("b")]
    *_, first, second, images = get_validated_prompt(api, "gpt-5", messages)
    assert (first["content"][0], second) == (make_text_part("The screen"), make_tool_result("b"))
    assert (images["role"], images["content"][1:]) == ("user", [make_image_part(800, 600)])
    assert api.get_prompt(api.create(messages, model="claude-opus-5")) == messages


def test_an_image_in_an_assistant_message_is_omitted(api):
    [_, reply] = get_validated_prompt(
        api, "gpt-5", [QUESTION, make_assistant([make_image_part(64, 64)])]
    )
    assert reply == make_assistant([make_text_part("[An image or a file was left out here.]")])


def test_low_detail_saves_no_tokens_with_claude(api):
    low = {
        "type": "image_url",
        "image_url": make_image_part(1920, 1080)["image_url"] | {"detail": "low"},
    }
    ids = (api.create([make_user([low])], model=model) for model in ("gpt-5", "claude-opus-5"))
    assert [api.get_context(id, "tokens")["tokens"] for id in ids] == [4 + 85, 4 + 2765]


def test_a_reply_prompt_never_ends_with_an_assistant_message(model_api, model):
    id = model_api.create([QUESTION, make_assistant("Sunny, and")])
    reply = model_api("mutation ($id: ID!) { sendMessage(conversationId: $id) { id } }", id=id)
    subscription = "subscription ($id: ID!) { replyStream(id: $id) { text } }"
    with model_api.subscribe(subscription, id=reply["id"]) as chunks:
        list(chunks)
    assert model.requests[0]["messages"] == [
        QUESTION,
        make_assistant("Sunny, and"),
        make_user("Continue."),
    ]


def list_cache_breakpoints(api, id):
    """Return each breakpoint of the Anthropic request: "system", or a negative message index."""
    arguments = get_request_body(api, id, "ANTHROPIC")
    providers.check_anthropic(arguments)
    positions = {
        "system": arguments.get("system"),
        **dict(enumerate(arguments["messages"], -len(arguments["messages"]))),
    }
    return [
        position for position, value in positions.items() if "cache_control" in json.dumps(value)
    ]


def test_cache_breakpoints_end_only_prefixes_that_the_next_prompt_shares(api):
    rules, long = "Be brief. " * 400, make_chat(31, words=100)
    assert list_cache_breakpoints(api, api.create(make_chat(3), systemPrompt="Be brief.")) == []
    assert list_cache_breakpoints(api, api.create(long, windowMode="STEPPED")) == [-1]
    assert list_cache_breakpoints(api, api.create(long)) == []
    assert list_cache_breakpoints(api, api.create(long, systemPrompt=rules)) == ["system"]
    full = {"systemPrompt": rules, "windowSize": "FULL"}
    assert list_cache_breakpoints(api, api.create(long, **full)) == ["system", -1]
    assert list_cache_breakpoints(api, api.create(long, **full, tokenBudget=3000)) == ["system"]
    recall_id = api.create(
        [QUESTION, *long[1:-1], QUESTION], windowMode="STEPPED", windowSize="SHORT"
    )
    api.update(recall_id, recallTokens=100)
    assert list_cache_breakpoints(api, recall_id) == [-3]


def test_application_cache_breakpoints_are_limited_to_four(api):
    messages = [
        make_multipart_message(message["role"], make_text_part(message["content"]) | BREAKPOINT)
        for message in make_chat(7)
    ]
    id = api.create(messages, model="claude-opus-5")
    assert list_cache_breakpoints(api, id) == [-7, -3, -2, -1]
    assert json.dumps(api.get_prompt(id)).count("cache_control") == 4
    api.update(id, model="gpt-5")
    assert "cache_control" not in json.dumps(api.get_prompt(id))
