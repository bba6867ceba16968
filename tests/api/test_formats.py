"""Appending and requesting chat messages, Responses items and Anthropic messages."""

import base64
import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support import providers
from support.api import ApiError, expect_error
from support.branching import sync_messages
from support.formats import (
    EVERY_FORMAT,
    IMAGE_SOURCE,
    REQUEST_FIELDS,
    THINKING,
    append_items,
    create_with_items,
    generate_histories,
    get_request_body,
    make_function_call_item,
    make_image_part,
    make_multipart_message,
    make_output_item,
    make_output_message,
    make_reasoning_item,
    make_text_part,
    make_tool_result_block,
    make_tool_use_block,
)
from support.messages import (
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import apply_compaction

SEEDED = settings(
    derandomize=True,
    deadline=None,
    max_examples=15,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
QUESTION = make_user("How is the weather?")
ITEMS = [
    *(
        QUESTION,
        make_reasoning_item(1),
        make_function_call_item("a"),
        make_function_call_item("b"),
        make_output_item("a"),
        make_output_item("b"),
    ),
    *(make_reasoning_item(2), make_output_message(2, "Take a parasol.")),
]
MESSAGES = [
    QUESTION,
    make_multipart_message(
        "assistant",
        THINKING,
        make_tool_use_block("a", {"city": "Porto"}),
        make_tool_use_block("b", {"city": "Porto"}),
    ),
    make_multipart_message("user", make_tool_result_block("a"), make_tool_result_block("b")),
    make_multipart_message("assistant", THINKING, make_text_part("Take a parasol.")),
]
SAMPLES = {"RESPONSES": ITEMS, "ANTHROPIC": MESSAGES}


def copy_conversation(api, id):
    exported = api.get_conversation(id, "export")["export"]
    file = {"name": "a.json", "base64": base64.b64encode(exported.encode()).decode()}
    mutation = (
        "mutation ($f: FileInput!) { importConversations(file: $f) { conversations { id } } }"
    )
    return api(mutation, f=file)["conversations"][0]["id"]


def list_stored_items(api, id):
    return [message["item"] for message in api.list_messages(id, fields="item")]


@pytest.mark.parametrize("format", REQUEST_FIELDS)
@SEEDED
@given(data=st.data())
def test_each_format_round_trips_and_converts_validly_for_every_model(api, format, data):
    items = data.draw(generate_histories(format))
    split_index = data.draw(st.integers(0, len(items)))
    id = create_with_items(api, items[:split_index], format)
    append_items(api, id, items[split_index:], format)
    for conversation_id in (id, copy_conversation(api, id)):
        sent = providers.remove_fields(
            ["cache_control"], get_request_body(api, conversation_id, format)
        )
        assert sent == {REQUEST_FIELDS[format]: items}
    if format != "ANTHROPIC":
        assert json.dumps(list_stored_items(api, id)) == json.dumps(items)
    model = data.draw(st.sampled_from(list(providers.MODELS)))
    api.update(id, model=model)
    providers.check_every_format(api.get_context(id, EVERY_FORMAT), model)


@pytest.mark.parametrize("format", SAMPLES)
def test_format_conversion_keeps_text_calls_and_results_and_omits_provider_specific_fields(
    api, format
):
    context = api.get_context(create_with_items(api, SAMPLES[format], format), EVERY_FORMAT)
    question, calls, *rest = context["chatMessages"]
    for call in calls["tool_calls"]:
        call["function"]["arguments"] = json.dumps(json.loads(call["function"]["arguments"]))
    assert [question, calls] == [QUESTION, make_tool_call("a", "b")]
    assert rest == [make_tool_result("a"), make_tool_result("b"), make_assistant("Take a parasol.")]
    if format == "RESPONSES":
        uses = make_multipart_message("assistant", *MESSAGES[1]["content"][1:])
        assert context["anthropic"] == {"messages": [QUESTION, uses, MESSAGES[2], rest[-1]]}
    else:
        kinds = [item.get("type") or item["role"] for item in context["responses"]["input"]]
        assert kinds == ["user", *["function_call"] * 2, *["function_call_output"] * 2, "assistant"]


def test_images_keep_their_position_in_each_format(api):
    image_part = make_image_part(64, 64)
    id = create_with_items(
        api,
        [
            make_multipart_message(
                "user", {"type": "image", "source": IMAGE_SOURCE}, make_text_part("See")
            )
        ],
        "ANTHROPIC",
    )
    context = api.get_context(id, EVERY_FORMAT)
    assert context["chatMessages"] == [
        make_multipart_message("user", image_part, make_text_part("See"))
    ]
    part = {"type": "input_image", "image_url": image_part["image_url"]["url"], "detail": "auto"}
    assert context["responses"] == {
        "input": [make_multipart_message("user", part, make_text_part("See", "input_text"))]
    }


def test_system_text_uses_the_field_of_each_format(api):
    id = api.create([QUESTION], systemPrompt="Be brief.")
    assert get_request_body(api, id, "ANTHROPIC") == {"system": "Be brief.", "messages": [QUESTION]}
    api.append(id, [{"role": "developer", "content": "Be kind."}])
    assert get_request_body(api, id, "ANTHROPIC")["system"] == [
        make_text_part("Be brief."),
        make_text_part("Be kind."),
    ]
    *system_messages, developer, question = get_request_body(api, id, "CHAT")["messages"]
    assert get_request_body(api, id, "RESPONSES")["input"] == [
        *system_messages,
        question,
        developer,
    ]
    assert get_request_body(api, id, "CHAT")["messages"][::2] == [
        make_system("Be brief."),
        QUESTION,
    ]


def test_response_only_fields_are_stored_but_not_sent(api):
    response = make_assistant([make_text_part("Hi")]) | {
        "id": "msg_1",
        "stop_reason": "end_turn",
        "usage": {},
    }
    id = create_with_items(api, [QUESTION, response], "ANTHROPIC")
    assert get_request_body(api, id, "ANTHROPIC")["messages"][1] == make_assistant(
        [make_text_part("Hi")]
    )
    assert list_stored_items(api, id)[1] == response
    dumped = [
        QUESTION,
        make_reasoning_item(1) | {"status": None, "content": None},
        make_output_message(1, "Hi"),
    ]
    assert get_request_body(api, create_with_items(api, dumped, "RESPONSES"), "RESPONSES")["input"][
        1
    ] == make_reasoning_item(1)


@pytest.mark.parametrize(
    ("item", "declared_format", "actual_format"),
    [
        (make_function_call_item("a"), "CHAT", "RESPONSES"),
        (make_reasoning_item(1), "ANTHROPIC", "RESPONSES"),
        (
            make_multipart_message("user", make_text_part("Hi", "input_text")),
            "ANTHROPIC",
            "RESPONSES",
        ),
        (make_multipart_message("assistant", make_tool_use_block("a")), "CHAT", "ANTHROPIC"),
        (make_multipart_message("user", make_tool_result_block("a")), "RESPONSES", "ANTHROPIC"),
        (make_tool_call("a"), "RESPONSES", "CHAT"),
        (make_tool_result("a"), "ANTHROPIC", "CHAT"),
        (make_multipart_message("user", make_image_part(1, 1)), "ANTHROPIC", "CHAT"),
    ],
)
def test_an_item_in_the_wrong_format_gets_an_error_that_names_the_correct_format(
    api, item, declared_format, actual_format
):
    id = api.create()
    with expect_error("INVALID_INPUT", f"Message 2.*format: {actual_format}"):
        append_items(api, id, [QUESTION, item], declared_format)
    assert api.list_messages(id) == []


@pytest.mark.parametrize("format", SAMPLES)
def test_items_can_be_searched_edited_and_summarized(api, format):
    id = create_with_items(api, SAMPLES[format], format)
    [match] = api.get_conversation(id, 'searchMessages(query: "parasol") { id role content }')[
        "searchMessages"
    ]
    assert (match["role"], match["content"]) == ("ASSISTANT", "Take a parasol.")
    api.edit(match["id"], "Take a hat.")
    edited = json.loads(json.dumps(SAMPLES[format][-1]).replace("parasol", "hat"))
    if format == "RESPONSES":
        # The annotations held offsets into the old text.
        edited["content"][0]["annotations"] = []
    assert list_stored_items(api, id)[-1] == edited
    markdown = api.get_conversation(id, "export(format: MARKDOWN)")["export"]
    assert "Take a hat." in markdown and "UTC\n\n##" not in markdown
    api.append(id, make_chat(2, words=200))
    assert "weather" in api.compact(id, "summary", size="LARGE")["summary"]


def test_reasoning_is_kept_or_deleted_with_the_following_item(api):
    id = api.create(windowSize="SHORT")
    ids = [append_items(api, id, [item], "RESPONSES")[0]["id"] for item in ITEMS]
    api.append(id, make_chat(9))
    assert get_request_body(api, id, "RESPONSES")["input"][:3] == [QUESTION, *ITEMS[-2:]]
    api.run_mutation("pinMessage", ids[3])
    apply_compaction(api, id)
    assert get_request_body(api, id, "RESPONSES")["input"][1:6] == ITEMS[1:6]
    id = create_with_items(api, ITEMS, "RESPONSES")
    ids = [message["id"] for message in api.list_messages(id)]
    assert api.run_mutation("deleteMessage", ids[-1], None) == ids[-2:]
    assert api.run_mutation("deleteMessage", ids[3], None) == ids[1:6]


def test_rewinding_removes_one_item_at_a_time_and_leaves_a_valid_prompt(api):
    id = create_with_items(api, ITEMS, "RESPONSES")
    ids = [message["id"] for message in api.list_messages(id)]
    rewind = "mutation ($id: ID!, $after: ID) { rewindConversation(id: $id, after: $after) { id } }"
    for count in range(len(ITEMS) - 1, 1, -1):
        api(rewind, id=id, after=ids[count - 1])
        assert list_stored_items(api, id) == ITEMS[:count]
        providers.check_every_format(api.get_context(id, EVERY_FORMAT), None)
    append_items(api, id, ITEMS[2:], "RESPONSES")
    for conversation_id in (id, copy_conversation(api, id)):
        assert get_request_body(api, conversation_id, "RESPONSES")["input"] == ITEMS


@pytest.mark.parametrize("format", SAMPLES)
def test_a_sync_in_any_format_adds_only_new_items(api, format):
    id = create_with_items(api, SAMPLES[format][:-1], format)
    assert sync_messages(api, id, SAMPLES[format], format=format, fields="item") == [
        {"item": SAMPLES[format][-1]}
    ]


@pytest.mark.parametrize("format", SAMPLES)
def test_a_long_result_is_clipped_in_its_own_format(api, format):
    items = json.loads(json.dumps(SAMPLES[format]).replace("Sunny", "Sunny. " * 900))
    context = api.get_context(create_with_items(api, items, format, tokenBudget=700), EVERY_FORMAT)
    providers.check_every_format(context, None)
    assert json.dumps(context[format.lower()]).count("clipped from") == 2
    assert context["tokens"] <= 700


_KINDS = """message function_call function_call_output shell_call shell_call_output reasoning
    computer_call_output local_shell_call_output text input_text image image_url input_image file
    document tool_use tool_result thinking refusal search_result base64 user assistant tool a"""
_FIELDS = """type role content text output call_id id name arguments input source url data file
    image_url tool_use_id thinking_blocks cache_control citations refusal action"""
_ARBITRARY_VALUES = st.recursive(
    st.sampled_from([None, 1, "", "data:,", *_KINDS.split()]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.fixed_dictionaries(
            {"type": st.sampled_from(_KINDS.split())},
            optional=dict.fromkeys(_FIELDS.split()[1:], inner),
        )
    ),
    max_leaves=8,
)


def corrupt_value(draw, value):
    """Return `value` with one nested value replaced by an arbitrary one."""
    if isinstance(value, dict) and value and draw(st.integers(0, 5)):
        field = draw(st.sampled_from([*value, *value, draw(st.sampled_from(_FIELDS.split()))]))
        return value | {field: corrupt_value(draw, value.get(field))}
    if isinstance(value, list) and value and draw(st.integers(0, 5)):
        index = draw(st.integers(0, len(value) - 1))
        return [*value[:index], corrupt_value(draw, value[index]), *value[index + 1 :]]
    return draw(_ARBITRARY_VALUES)


@pytest.mark.parametrize("format", REQUEST_FIELDS)
@settings(SEEDED, max_examples=25)
@given(data=st.data())
def test_a_corrupted_item_is_rejected_or_leaves_every_prompt_readable(api, format, data):
    items = data.draw(generate_histories(format))
    index = data.draw(st.integers(0, len(items) - 1))
    items[index] = corrupt_value(data.draw, items[index])
    id = api.create(model=data.draw(st.sampled_from(list(providers.MODELS))))
    try:
        append_items(api, id, items, format)
    except ApiError as error:
        assert error.code in ("INVALID_INPUT", None), error
    else:
        assert api.get_context(id, EVERY_FORMAT)["chatMessages"]
