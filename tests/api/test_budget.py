"""Token counting, budget fitting, and the fields that report both."""

import base64
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.api import CONTEXT, expect_error
from support.formats import make_image_part, make_text_part
from support.messages import (
    OPENING,
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import (
    apply_compaction,
    count_prompt_tokens,
    count_text_tokens,
    create_with_messages,
)
from support.server import run_server

LOG = "START " + " ".join(f"line {number}" for number in range(700)) + " END"
OFFLINE = "import socket; socket.getaddrinfo = socket.socket.connect = None; print('Offline')"
NOISE = base64.b64encode(random.Random(1).randbytes(400_000)).decode()


def count_stored_tokens(api, *messages):
    return [added["tokens"] for added in api.append(api.create(), messages, fields="tokens")]


def get_overflowing_context(api, id):
    response = api.post(f'{{ conversation(id: "{id}") {{ context {{ {CONTEXT} }} }} }}').json()
    [error] = response["errors"]
    assert error["extensions"]["code"] == "CONTEXT_OVERFLOW"
    context = response["data"]["conversation"]["context"]
    assert (context["fits"], context["chatMessages"]) == (False, None)
    assert error["message"] in context["warnings"]
    return context


def test_text_is_counted_by_the_tokenizer_with_four_tokens_of_framing(api):
    chinese = "".join(
        random.Random(1).choices("的一是在不了有和人这中大为上个国我以要他鑫燚", k=2000)
    )
    texts = ["Hello, world!", "a <|endoftext|> b", chinese, "some plain words " * 20_000]
    assert count_stored_tokens(api, *map(make_user, texts)) == [
        4 + count_text_tokens(text) for text in texts
    ]
    assert (count_text_tokens(texts[0]), count_text_tokens(texts[1])) == (4, 9)
    assert count_text_tokens(chinese) > 1500


def test_the_first_start_needs_no_network_and_no_cache(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(OFFLINE)
    for name in ("PYTHONPATH", "HOME", "XDG_CACHE_HOME", "TIKTOKEN_CACHE_DIR", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    with run_server(f"sqlite:///{tmp_path}/first.db") as server:
        assert count_stored_tokens(server.create_client(), make_user("Hello, world!")) == [8]
        assert "Offline" in server.log


def test_tool_calls_are_counted_and_metadata_is_not(api):
    messages = [make_user("Hi") | {"name": "ana"}, make_tool_call("a", "b"), make_tool_result("a")]
    with_metadata = [message | {"metadata": {"note": LOG}} for message in messages]
    assert count_stored_tokens(api, *with_metadata) == [
        count_prompt_tokens([message]) for message in messages
    ]


def test_media_tokens_are_a_bounded_estimate(api):
    url = f"data:image/png;base64,{NOISE}"
    parts = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "image_url", "image_url": {"url": url, "detail": "low"}},
        {"type": "image", "source": {"type": "base64", "data": NOISE}},
        {"type": "input_audio", "input_audio": {"data": NOISE[:400], "format": "wav"}},
        {"type": "file", "file": {"file_data": NOISE}},
        {"type": "file", "file": {"file_data": NOISE * 5}},
    ]
    estimates = [
        tokens - 4 for tokens in count_stored_tokens(api, *(make_user([part]) for part in parts))
    ]
    assert estimates == [1000, 85, 1000, 1000, 5333, 20_000]


def test_image_tokens_depend_on_its_dimensions(api):
    remote = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    parts = [
        make_image_part(16, 16),
        make_image_part(1000, 1000),
        make_image_part(1920, 1080),
        make_image_part(8000, 8000),
        remote,
    ]
    estimates = [
        tokens - 4 for tokens in count_stored_tokens(api, *(make_user([part]) for part in parts))
    ]
    assert estimates == [258, 1334, 2765, 4784, 1600]


@pytest.mark.parametrize(
    ("padding", "image_count", "kept_count"), [(1_500_000, 12, 9), (0, 120, 100)]
)
def test_the_oldest_images_are_omitted_from_an_oversized_request(
    api, padding, image_count, kept_count
):
    screenshot = make_user([make_text_part("See"), make_image_part(64, 64, padding)])
    id = api.create([screenshot, make_assistant("Seen.")] * image_count, windowSize="FULL")
    context = api.get_context(id, "chatMessages omittedMessages warnings tokens")
    user_messages = context["chatMessages"][::2]
    assert [message == screenshot for message in user_messages] == [False] * (
        image_count - kept_count
    ) + [True] * kept_count
    assert user_messages[0] == make_user(
        [make_text_part("See"), make_text_part("[An image or a file was left out here.]")]
    )
    assert context["omittedMessages"] == 0 and "oldest images" in context["warnings"][0]


def test_a_latest_message_over_the_image_limit_does_not_fit(api):
    id = api.create([make_user([make_image_part(64, 64)] * 101)])
    assert "100 images" in get_overflowing_context(api, id)["warnings"][0]


@pytest.mark.parametrize("character", ["^", " "])
def test_counting_a_million_repeated_characters_does_not_block_other_requests(api, character):
    response_count = 0
    with ThreadPoolExecutor(1) as thread:
        counting = thread.submit(count_stored_tokens, api, make_user(character * 1_000_000))
        while not counting.done():
            response_count += api("{ models }") == []
    assert counting.result()[0] == pytest.approx(
        125 * count_text_tokens(character * 8000), rel=0.02
    )
    assert response_count > 1


def test_the_default_budget_and_the_price_come_from_the_model(api):
    def get_budget_and_cost(model):
        id = api.create([make_user("Hello, world!")], model=model)
        return list(api.get_context(id, "tokenBudget estimatedCost").values())

    assert (
        get_budget_and_cost(None) == get_budget_and_cost("a-model-nobody-knows") == [128_000, None]
    )
    assert (
        get_budget_and_cost("gpt-4o")
        == get_budget_and_cost("openai/gpt-4o")
        == [128_000 - 8192, pytest.approx(2e-5)]
    )
    with_margin = round((200_000 - 25_000) * 0.8)
    assert get_budget_and_cost("claude-haiku-4-5") == [with_margin, pytest.approx(8e-6 * 1.25)]


def test_a_conversation_uses_the_default_model_unless_it_sets_one(model_api):
    fields = "model context { tokenBudget }"
    default = model_api.get_conversation(model_api.create(), fields)
    assert default == {"model": "openai/scripted", "context": {"tokenBudget": 2400}}
    named = model_api.get_conversation(model_api.create(model="gpt-4o"), fields)
    assert named == {"model": "gpt-4o", "context": {"tokenBudget": 119_808}}


def test_reserved_tokens_reduce_the_budget_and_arguments_override_both(api):
    id = api.create(tokenBudget=1000, reservedTokens=300)
    for arguments, budget in [
        ({}, 700),
        ({"tokenBudget": 400}, 100),
        ({"reservedTokens": 0}, 1000),
    ]:
        assert api.get_context(id, "tokenBudget", **arguments) == {"tokenBudget": budget}
    for name, invalid_value in [
        ("tokenBudget", 0),
        ("reservedTokens", -1),
        ("reservedTokens", 1000),
    ]:
        with expect_error("INVALID_INPUT", name):
            api.get_context(id, **{name: invalid_value})


def test_only_the_oldest_messages_that_do_not_fit_are_omitted(api):
    messages = [make_user(f"Note {number}") for number in range(20)]
    id = api.create(messages)
    for kept_count in (20, 19, 7, 1):
        exact = count_prompt_tokens(messages[-kept_count:])
        for budget in (exact, exact + 6):
            context = api.get_context(id, tokenBudget=budget)
            assert (context["chatMessages"], context["tokens"]) == (messages[-kept_count:], exact)
            assert context["omittedMessages"] == 20 - kept_count
            assert any("omitted" in warning for warning in context["warnings"]) == (kept_count < 20)


def test_a_whole_turn_is_omitted_if_its_user_message_does_not_fit(api):
    id = api.create([make_user(LOG), make_assistant("Read."), *make_chat(2)], tokenBudget=200)
    assert api.get_prompt(id) == make_chat(2)


def test_tool_results_are_truncated_oldest_first_before_messages_are_omitted(api):
    messages = [
        *make_chat(3),
        make_tool_call("a"),
        make_tool_result("a", LOG),
        make_tool_call("b"),
        make_tool_result("b", LOG),
    ]
    id = api.create(messages)
    for excess, truncated in [(300, [4]), (count_text_tokens(LOG) + 300, [4, 6])]:
        budget = count_prompt_tokens(messages) - excess
        context = api.get_context(id, tokenBudget=budget)
        prompt = context["chatMessages"]
        assert [i for i, message in enumerate(messages) if prompt[i] != message] == truncated
        for index in truncated:
            head, marker, tail = prompt[index]["content"].split("\n")
            assert LOG.startswith(head) and LOG.endswith(tail) and "clipped" in marker
            assert min(count_text_tokens(head), count_text_tokens(tail)) > 90
        assert budget - 10 < context["tokens"] == count_prompt_tokens(prompt) <= budget
        assert context["warnings"] == [
            f"{len(truncated)} long tool result(s) were truncated to fit the budget."
        ]
    assert [message["chatMessage"] for message in api.list_messages(id)] == messages


def make_tool_loop(steps):
    exchanges = ([make_tool_call(f"c{n}"), make_tool_result(f"c{n}", LOG)] for n in range(steps))
    return [make_user("Go"), *(message for exchange in exchanges for message in exchange)]


@pytest.mark.parametrize(
    "output", [LOG, [make_text_part("The screen"), make_image_part(1920, 1080)]]
)
def test_the_latest_exchange_has_priority_over_older_messages(api, output):
    id = api.create(make_tool_loop(60), windowSize="FULL", tokenBudget=6000)
    context = api.run_turn(id, [make_tool_call("new"), make_tool_result("new", output)])
    assert context["chatMessages"][-1] == make_tool_result("new", output)
    assert context["omittedMessages"] > 0 and 5700 < context["tokens"] <= 6000


def test_the_latest_results_share_half_the_budget(api):
    id = api.create(make_tool_loop(60), windowSize="FULL", tokenBudget=6000)
    results = [
        make_tool_result("a", LOG * 2),
        make_tool_result("b"),
        make_tool_result("c", LOG * 3),
    ]
    *older, _, first, small, last = api.run_turn(id, [make_tool_call("a", "b", "c"), *results])[
        "chatMessages"
    ]
    assert small == make_tool_result("b") and 2700 < count_prompt_tokens(older) <= 3000
    assert count_prompt_tokens([first]) == pytest.approx(count_prompt_tokens([last]), abs=10)
    assert count_prompt_tokens([first, last]) > 2900


@pytest.mark.parametrize(
    "run",
    [make_tool_loop(8), [make_user("Go"), make_tool_call("a"), make_tool_result("a", LOG * 9)]],
)
def test_a_truncated_result_is_stable_across_turns(api, run):
    id = api.create([*run, make_assistant("Done.")], windowSize="FULL", tokenBudget=11_000)
    before = api.get_prompt(id)
    assert "clipped" in before[2]["content"] and count_prompt_tokens(before) > 9000
    assert (
        api.run_turn(id, [make_assistant("Read."), make_user("And?")])["chatMessages"][:-2]
        == before
    )


def test_the_messages_field_returns_full_bodies_of_truncated_results(api):
    messages = [message | {"metadata": {"n": n}} for n, message in enumerate(make_tool_loop(3))]
    id = api.create(messages, tokenBudget=1000)
    context = api.get_context(id, "messages { chatMessage metadata } windowStart { metadata }")
    assert [m["chatMessage"] | {"metadata": m["metadata"]} for m in context["messages"]] == messages
    assert context["windowStart"] == {"metadata": {"n": 0}}


@pytest.mark.parametrize(
    "output", [LOG, "👩‍👩‍👧鑫" * 900, "^" * 50_000], ids=["log", "dense", "run"]
)
def test_a_truncated_result_keeps_its_call_id_and_name(api, output):
    signed_id = f"call__thought__{NOISE[:1000]}"
    exchange = [
        make_tool_call(signed_id),
        make_tool_result(signed_id, output) | {"name": "look_up"},
    ]
    budget = count_prompt_tokens([exchange[0], exchange[1] | {"content": ""}]) + 600
    context = api.get_context(api.create([*make_chat(21, words=40), *exchange], tokenBudget=budget))
    truncated = context["chatMessages"][-1]
    assert truncated | {"content": output} == exchange[1]
    assert "\ufffd" not in truncated["content"]
    assert count_prompt_tokens(context["chatMessages"]) == context["tokens"] <= budget


def test_a_pinned_tool_result_is_never_truncated(api):
    exchange = [make_tool_call("a"), make_tool_result("a", LOG)]
    id, ids = create_with_messages(api, [make_user(LOG), *exchange, make_user("And?")])
    api.run_mutation("pinMessage", ids[1])
    required = [OPENING, *exchange, make_user("And?")]
    assert api.get_prompt(id, tokenBudget=count_prompt_tokens(required)) == required
    api.update(id, tokenBudget=count_prompt_tokens(required) - 1)
    assert get_overflowing_context(api, id)["tokens"] == count_prompt_tokens(required)


@pytest.mark.parametrize("length", [40, 900])
def test_recall_quotes_what_the_budget_dropped_from_a_full_window(api, length):
    fact = make_user("Locker 12 opens with code 95028.")
    messages = [
        fact,
        make_assistant("Noted."),
        *make_chat(length, words=20),
        make_user("Which locker code?"),
    ]
    id = api.create(messages, windowSize="FULL", tokenBudget=800, recallTokens=200)
    context = api.get_context(id)
    assert fact["content"] in context["chatMessages"][-2]["content"]
    assert not any(message in context["messages"] for message in context["recalled"])
    assert 700 < count_prompt_tokens(context["chatMessages"]) == context["tokens"] <= 800


def test_recall_shrinks_after_truncation_and_before_a_short_window(api):
    facts = [make_user(f"Locker {number} opens with code {number * 7919}.") for number in range(12)]
    window = [
        *make_chat(6),
        make_tool_call("a"),
        make_tool_result("a", LOG),
        make_assistant("Read."),
        make_user("Which locker code?"),
    ]
    id = api.create(facts + window, windowSize="SHORT", recallTokens=300)
    full = api.get_context(id)
    truncated = api.get_context(id, tokenBudget=full["tokens"] - 500)
    assert truncated["breakdown"]["recall"] == full["breakdown"]["recall"] > 0
    min_tokens = count_prompt_tokens(window) - count_text_tokens(LOG) + 200
    reduced = api.get_context(id, tokenBudget=min_tokens + 80)
    assert 0 < reduced["breakdown"]["recall"] <= 80
    assert (len(reduced["messages"]), reduced["warnings"][1]) == (
        10,
        "Recall was limited to fewer than `recallTokens` (300) to fit the budget.",
    )
    without_recall = api.get_context(id, tokenBudget=min_tokens - 1)
    assert (without_recall["breakdown"]["recall"], len(without_recall["messages"])) == (0, 8)


def test_token_counts_are_readable_when_the_prompt_overflows(api):
    ending = [make_user("Look it up."), make_tool_call("a"), make_tool_result("a")]
    messages = [make_system("No jokes."), *make_chat(10), *ending]
    id, ids = create_with_messages(api, messages, systemPrompt="Be brief.")
    api.run_mutation("pinMessage", ids[1])
    block = api.add_block(id, content="Notes")
    min_tokens = block["tokens"] + count_prompt_tokens(
        [make_system("Be brief."), *messages[:2], *ending]
    )
    assert api.get_prompt(id, tokenBudget=min_tokens)[3:] == [messages[1], *ending]
    api.update(id, tokenBudget=min_tokens - 1)
    context = get_overflowing_context(api, id)
    assert context["tokens"] == sum(context["breakdown"].values()) == min_tokens
    assert context["utilization"] == min_tokens / (min_tokens - 1)


def test_a_message_over_the_budget_is_stored_and_never_truncated(api):
    id = api.create([make_user(LOG)], tokenBudget=500)
    assert get_overflowing_context(api, id)["tokens"] == count_prompt_tokens([make_user(LOG)])
    api.append(id, make_chat(1))
    assert api.get_prompt(id) == make_chat(1)


def test_should_compact_counts_all_unfolded_messages_regardless_of_the_window(api):
    messages = make_chat(60, words=10)
    id, total = api.create(messages, windowSize="SHORT"), count_prompt_tokens(messages)
    context = api.get_context(id, tokenBudget=total * 4 // 3)
    assert (context["unfoldedTokens"], context["shouldCompact"]) == (total, True)
    assert context["utilization"] == count_prompt_tokens(messages[-10:]) / (total * 4 // 3)
    assert not api.get_context(id, tokenBudget=total * 4 // 3 + 1)["shouldCompact"]
    apply_compaction(api, id)
    after = api.get_context(id, tokenBudget=total * 4 // 3)
    assert (after["unfoldedTokens"], after["shouldCompact"]) == (after["tokens"], False)


def test_should_compact_uses_the_configured_threshold(api):
    id = api.create([make_user("Hi, friend")], autoCompaction={"threshold": 0.07})
    assert api.get_context(id, "tokens shouldCompact", tokenBudget=100) == {
        "tokens": 7,
        "shouldCompact": True,
    }
    assert not api.get_context(id, tokenBudget=101)["shouldCompact"]


def test_a_warning_reports_pins_that_alone_reach_the_threshold(api):
    id, ids = create_with_messages(
        api, [make_user(LOG), *make_chat(2)], tokenBudget=count_text_tokens(LOG) + 100
    )
    assert api.get_context(id)["warnings"] == []
    api.run_mutation("pinMessage", ids[0])
    [warning] = api.get_context(id)["warnings"]
    assert "pins alone" in warning


@pytest.mark.parametrize("part", ["system prompt", "blocks", "pins", "latest messages"])
def test_an_overflow_error_names_the_reserved_tokens_and_the_largest_part(api, part):
    def make_text(part_name):
        return "word " * (1200 if part_name == part else 5)

    id = api.create(systemPrompt=make_text("system prompt"), tokenBudget=2000, reservedTokens=1000)
    api.add_block(id, title="Notes", content=make_text("blocks"))
    first, *_ = api.append(
        id,
        [
            make_user(make_text("pins")),
            make_assistant("Yes"),
            make_user(make_text("latest messages")),
        ],
    )
    api.run_mutation("pinMessage", first["id"])
    context = api.get_context(id, "warnings compactionCanHelp")
    expected = f"budget of 1,000 (2,000 less 1,000 reserved). The largest part is the {part}"
    assert expected in context["warnings"][0]
    assert context["compactionCanHelp"] == (part == "latest messages")
