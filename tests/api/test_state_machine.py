"""Random histories through the API, checked after every step against an independent model.

For a longer search: STATE_MACHINE_EXAMPLES=1000 pytest tests/api/test_state_machine.py
"""

import os
from collections import namedtuple
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import prompts, providers
from support.api import CONTEXT, ApiError, expect_error, wait_until
from support.branching import list_branches, rewind_conversation, sync_messages
from support.conversation_model import ConversationModel, StoredMessage, build_prompt
from support.messages import (
    OPENING,
    make_assistant,
    make_chat,
    make_system,
    make_tool_call,
    make_tool_result,
    make_user,
)
from support.prompts import count_prompt_tokens, is_quoted, remove_thinking
from threadfold.core.records import seq_to_number

EXAMPLES = int(os.environ.get("STATE_MACHINE_EXAMPLES", "5"))
SEED = int(os.environ.get("STATE_MACHINE_SEED", "1"))
STATE = f"""query ($id: ID!) {{ conversation(id: $id) {{ pinCount context {{ {CONTEXT}
{providers.REQUESTS} }} shown: messages(first: 0) {{ totalCount }}
messages(first: 500, includeFolded: true) {{
totalCount nodes {{ id chatMessage pinned foldedBy {{ id }} }} }} }} }}"""

NORMALIZED_FIELDS = ("id", "tool_call_id", "thinking_blocks")
NORMALIZATION_TOKENS = 16

# Counted from the end, so that recent messages are picked most.
offsets = st.integers(1, 40)
lengths = st.sampled_from([2, 10, 40, 350])
# Few ids, so that calls reuse them.
call_ids = st.lists(st.sampled_from("abcd"), min_size=1, max_size=3, unique=True)
SETTINGS = {
    "windowSize": st.sampled_from(["SHORT", "FULL", "MEDIUM", "LONG"]),
    "windowMode": st.sampled_from(["STEPPED", "SLIDING"]),
    "tokenBudget": st.just(100_000) | st.integers(60, 2500),
    "reservedTokens": st.sampled_from([0, 50]),
    "recallTokens": st.sampled_from([0, 0, 0, 150]),
    "systemPrompt": st.sampled_from([None, "Be brief."]),
}


Suspended = namedtuple("Suspended", "id summary sources parent_id")


def get_position(summary):
    """Return the number of the last message that `summary` folded, which its id contains."""
    return seq_to_number(int(summary.id.split("_")[2], 16))


class ConversationStateMachine(RuleBasedStateMachine):
    def __init__(self, api, model_name):
        super().__init__()
        self.model_name = model_name
        self.api, self.model, self.numbers = api, ConversationModel(), count()
        self.prompt, self.preview, self.applied = [], None, []
        # The active branch at the time each branch was detached, and the messages deleted since.
        self.inactive_branches, self.deleted = {}, set()
        self.suspended = []

    def make_text(self, words):
        number = next(self.numbers)
        return f"Order {number} ships from dock {number % 7}" + " on time" * (words // 2) + "."

    def pick_message(self, offset):
        return self.model.messages[-offset % len(self.model.messages)]

    def append_messages(self, *bodies):
        for added, body in zip(self.api.append(self.id, bodies, fields="id"), bodies, strict=True):
            self.model.append(added["id"], body)

    def add_thinking(self, body):
        """Return `body` with a thinking block that is signed for the current prompt."""
        answerable = any(message["role"] == "user" for message in self.prompt or ())
        return prompts.add_signed_thinking(body, self.prompt) if answerable else body

    @initialize(initial_settings=st.fixed_dictionaries(SETTINGS), length=st.integers(1, 30))
    def create_conversation(self, initial_settings, length):
        self.settings = initial_settings
        self.id = self.api.create(model=self.model_name, **initial_settings)
        self.append_messages(*make_chat(length, words=8))

    @rule(words=lengths)
    def append_user_message(self, words):
        self.append_messages(make_user(self.make_text(words)))

    @rule(words=lengths)
    def append_answer(self, words):
        self.append_messages(self.add_thinking(make_assistant(self.make_text(words))))

    @rule()
    def append_system_message(self):
        self.append_messages(make_system(self.make_text(2)))

    @rule(ids=call_ids, answered=st.integers(0, 3), words=lengths)
    def call_tools(self, ids, answered, words):
        results = [make_tool_result(id, self.make_text(words)) for id in ids[::-1][:answered]]
        self.append_messages(self.add_thinking(make_tool_call(*ids)), *results)

    @rule(id=st.sampled_from("abcd"), words=lengths)
    def append_tool_result(self, id, words):
        answer = make_tool_result(id, self.make_text(words))
        if id in self.model.open_calls:
            self.append_messages(answer)
        else:
            with expect_error("INVALID_INPUT"):
                self.append_messages(make_user("This must not stay."), answer)

    @precondition(lambda self: self.model.messages)
    @rule(offset=offsets)
    def pin_or_unpin(self, offset):
        message = self.pick_message(offset)
        pinned = not message.pinned
        if message.is_summary or (pinned and self.model.pin_count == 5):
            with expect_error("CONFLICT" if message.is_summary else "PIN_LIMIT"):
                self.api.run_mutation("pinMessage", message.id)
            return
        self.api.run_mutation("pinMessage" if pinned else "unpinMessage", message.id)
        for member in message.exchange:
            member.pinned = pinned

    @precondition(lambda self: self.model.messages)
    @rule(offset=offsets, words=lengths)
    def edit_message(self, offset, words):
        message, text = self.pick_message(offset), self.make_text(words)
        if message.folded_by:
            with expect_error("CONFLICT"):
                self.api.edit(message.id, text)
            return
        self.api.edit(message.id, text)
        message.body = {**message.body, "content": text}
        self.invalidate_preview([message])
        self.suspended = [
            suspended for suspended in self.suspended if message not in suspended.sources
        ]

    @precondition(lambda self: self.model.messages)
    @rule(offset=offsets)
    def delete_message(self, offset):
        message = self.pick_message(offset)
        if message.is_summary or any(member.folded_by for member in message.exchange):
            with expect_error("CONFLICT"):
                self.api.run_mutation("deleteMessage", message.id, None)
            return
        all_messages = {
            *self.model.messages,
            *(m for active_branch in self.inactive_branches.values() for m in active_branch),
        }
        deleted = {m for m in all_messages - self.deleted if m.exchange is message.exchange}
        assert set(self.api.run_mutation("deleteMessage", message.id, None)) == {
            m.id for m in deleted
        }
        self.deleted |= deleted
        self.record_branches([])
        self.model.messages = [m for m in self.model.messages if m not in message.exchange]
        self.invalidate_preview(message.exchange)

    @rule(changes=st.fixed_dictionaries({}, optional=SETTINGS))
    def change_settings(self, changes):
        self.api.update(self.id, **changes)
        self.settings |= changes

    def invalidate_preview(self, messages):
        if self.preview and set(messages) & set(self.preview["sources"]):
            self.preview["stale"] = True

    @rule(keep_recent=st.integers(0, 6), auto_confirm=st.booleans())
    def compact_messages(self, keep_recent, auto_confirm):
        sources = self.model.select_sources(keep_recent)
        has_small_budget = self.settings["tokenBudget"] < 100_000
        try:
            id = self.api.start_compaction(self.id, keepRecent=keep_recent, size="SMALL")
        except ApiError as error:
            too_few = error.code == "NOTHING_TO_COMPACT" and len(sources) < 3
            assert too_few or (
                has_small_budget and error.code in ("CONTEXT_OVERFLOW", "NOTHING_TO_COMPACT")
            )
            return
        wait_until(lambda: self.api.get_compaction(id, "status")["status"] != "RUNNING")
        preview = self.api.get_compaction(id, "id status summary sourceCount error { message }")
        # Fewer than `keep_recent` messages are kept if they would not fit beside a summary.
        while has_small_budget and keep_recent and len(sources) < preview["sourceCount"]:
            keep_recent -= 1
            sources = self.model.select_sources(keep_recent)
        assert (preview["status"], preview["sourceCount"]) == ("READY", len(sources)), preview
        self.preview = preview | {"sources": sources, "stale": False}
        if auto_confirm:
            self.confirm_preview()

    @precondition(lambda self: self.preview)
    @rule()
    def confirm_preview(self):
        preview, self.preview = self.preview, None
        if preview["stale"]:
            with expect_error("STALE_PREVIEW"):
                self.api.run_mutation("confirmCompaction", preview["id"])
            return
        predicted_tokens = self.api.get_compaction(preview["id"], "promptTokensAfter")[
            "promptTokensAfter"
        ]
        self.api.run_mutation("confirmCompaction", preview["id"])
        if not self.settings["recallTokens"]:
            assert self.api.get_context(self.id, "tokens")["tokens"] == predicted_tokens
        visible = self.api.list_messages(self.id, fields="id summaryOf { id }")
        [id] = [message["id"] for message in visible if message["summaryOf"]]
        summary = StoredMessage(id, make_user(preview["summary"]), is_summary=True)
        self.model.fold(preview["id"], preview["sources"], summary)
        self.applied.append((preview["id"], summary))

    @precondition(lambda self: self.applied)
    @rule()
    def undo_compaction(self):
        id, summary = self.applied.pop()
        self.api.run_mutation("undoCompaction", id)
        self.model.unfold(id, summary)
        self.invalidate_preview([summary])

    def record_branches(self, previous_branch):
        self.inactive_branches = {
            branch["id"]: self.inactive_branches.get(branch["id"], previous_branch)
            for branch in list_branches(self.api, self.id)
        }

    def set_active_branch(self, active_branch):
        previous_branch = self.model.active_branch
        tail = [message for message in previous_branch if message not in active_branch]
        while any(message.folded_by for message in tail):
            self.suspend_summary()
        self.invalidate_preview(tail)
        self.model.set_active_branch(active_branch)
        self.record_branches(previous_branch)

    def suspend_summary(self):
        id, summary = self.applied.pop()
        sources = [message for message in self.model.messages if message.folded_by == id]
        parent_id = self.applied[-1][0] if self.applied else None
        self.suspended.append(Suspended(id, summary, sources, parent_id))
        self.model.unfold(id, summary)
        self.invalidate_preview([summary])

    def restore_summaries(self):
        """Apply the chain of suspended summaries that reaches furthest along the active branch."""
        active_branch, chains = (
            self.model.active_branch,
            {None: [], **{id: [] for id, _ in self.applied}},
        )
        self.suspended.sort(key=lambda suspended: int(suspended.id.rpartition("_")[2], 16))
        for suspended in self.suspended:
            intact = all(
                m.is_summary or (m in active_branch and not m.pinned) for m in suspended.sources
            )
            if intact and suspended.parent_id in chains:
                chains[suspended.id] = [*chains[suspended.parent_id], suspended]
        chain = max(
            reversed(chains.values()), key=lambda c: get_position(c[-1].summary) if c else 0
        )
        current_position = get_position(self.applied[-1][1]) if self.applied else 0
        if not chain or get_position(chain[-1].summary) <= current_position:
            return
        while self.applied and self.applied[-1][0] != chain[0].parent_id:
            self.suspend_summary()
        for suspended in chain:
            self.suspended.remove(suspended)
            self.model.fold(suspended.id, suspended.sources, suspended.summary)
            self.applied.append((suspended.id, suspended.summary))
        if self.preview:
            self.preview["stale"] = True

    @precondition(lambda self: self.model.messages)
    @rule(offset=offsets)
    def rewind_history(self, offset):
        kept = self.model.active_branch[: -offset % len(self.model.active_branch)]
        rewind_conversation(self.api, self.id, kept[-1].id if kept else None)
        self.set_active_branch(kept)

    @precondition(lambda self: self.inactive_branches)
    @rule(offset=offsets)
    def switch_branch(self, offset):
        id = list(self.inactive_branches)[offset % len(self.inactive_branches)]
        active_branch = [
            message for message in self.inactive_branches[id] if message not in self.deleted
        ]
        if sum(m.pinned for m in active_branch if m.role != "tool") > 5:
            with expect_error("PIN_LIMIT"):
                self.api.run_mutation("switchBranch", id)
            return
        self.api.run_mutation("switchBranch", id)
        self.set_active_branch(active_branch)
        self.restore_summaries()

    @precondition(lambda self: self.model.messages and self.model.active_branch[0].role != "system")
    @rule(offset=st.integers(0, 4), words=lengths)
    def sync_history(self, offset, words):
        kept, new = self.model.active_branch[: -offset or None], make_user(self.make_text(words))
        [added] = sync_messages(self.api, self.id, [remove_thinking(m.body) for m in kept] + [new])
        self.set_active_branch(kept)
        self.model.append(added["id"], new)

    @invariant()
    def check_against_model(self):
        answer = self.api.post(STATE, id=self.id).json()
        state = answer["data"]["conversation"]
        codes = [error["extensions"]["code"] for error in answer.get("errors", ())]
        assert codes == ([] if state["context"]["fits"] else ["CONTEXT_OVERFLOW"] * 3)
        self.check_stored_messages(state)
        self.check_prompt(state["context"])

    def check_stored_messages(self, state):
        assert [tuple(node.values()) for node in state["messages"]["nodes"]] == [
            (m.id, m.body, m.pinned, m.folded_by and {"id": m.folded_by})
            for m in self.model.messages
        ]
        assert state["messages"]["totalCount"] == len(self.model.messages)
        assert state["shown"]["totalCount"] == len(self.model.unfolded)
        assert state["pinCount"] == self.model.pin_count

    def check_prompt(self, context):
        model, options = self.model, self.settings
        budget = options["tokenBudget"] - options["reservedTokens"]
        leading = [make_system(options["systemPrompt"])] if options["systemPrompt"] else []
        window = model.select_window(options["windowSize"], options["windowMode"])
        required, candidates = model.select_required(window), model.select_candidates(window)
        sent_ids = [message["id"] for message in context["messages"]]
        sent = [message for message in candidates if message.id in sent_ids]
        assert [message.id for message in sent] == sent_ids
        assert set(required) <= set(sent)
        assert context["omittedMessages"] == len(set(model.unfolded) - set(sent))
        assert context["tokenBudget"] == budget
        assert sum(context["breakdown"].values()) == context["tokens"]
        assert context["unfoldedTokens"] >= count_prompt_tokens(
            leading + [m.body for m in model.unfolded]
        )

        available_tokens = budget - count_prompt_tokens(leading)
        # Normalization adds or saves a few tokens for each message.
        if abs(count_min_tokens(required) - available_tokens) > NORMALIZATION_TOKENS * len(
            build_prompt(required)
        ):
            assert context["fits"] == (count_min_tokens(required) <= available_tokens)
        if not context["recalled"]:
            assert sent == candidates or count_tokens_with_margin(candidates) > available_tokens
        self.prompt = prompt = context["chatMessages"]
        if not context["fits"]:
            return
        assert count_prompt_tokens(prompt) == context["tokens"] <= budget
        providers.check_every_format(context, self.model_name)
        self.check_only_oldest_are_omitted(window, required, sent)
        assert sent == candidates or any("omitted" in warning for warning in context["warnings"])
        expected = leading + build_prompt(sent)
        if providers.MODELS[self.model_name]:
            assert_same_texts(prompt, expected)
            return
        prompts.assert_thinking_is_bound(prompt)
        actual_messages = [m for m in prompt if m != OPENING and not is_quoted(m, "recalled")]
        for actual, stored in zip(
            actual_messages, [m for m in expected if m != OPENING], strict=True
        ):
            if providers.remove_fields(NORMALIZED_FIELDS, actual) != providers.remove_fields(
                NORMALIZED_FIELDS, stored
            ):
                assert_is_clipped(actual, stored)
                assert any("truncated" in warning for warning in context["warnings"])
        texts = [message["content"] for message in prompt]
        assert all(m.body["content"] in texts for m in sent if m.pinned)

    def check_only_oldest_are_omitted(self, window, required, sent):
        heads = [m for m in window if m not in required and m.role == "assistant"]
        kept = [message in sent for message in heads]
        assert kept == sorted(kept)
        for message in heads:
            if message in sent:
                assert all(
                    task in sent or task.folded_by for task in self.model.find_turn_start(message)
                )


def count_min_tokens(messages):
    """Count tokens without thinking, and with unpinned tool output clipped to 200 tokens."""
    size = count_prompt_tokens(list(map(remove_thinking, build_prompt(messages))))
    outputs = [m.body["content"] for m in messages if m.role == "tool" and not m.pinned]
    return size - sum(max(0, prompts.count_text_tokens(output) - 200) for output in outputs)


def count_tokens_with_margin(messages):
    """Count the minimum tokens, plus the whole latest exchange and a normalization margin."""
    latest = [m.exchange for m in messages if m.role == "assistant"][-1:]
    whole = count_prompt_tokens([m.body for exchange in latest for m in exchange[1:]])
    return count_min_tokens(messages) + whole + NORMALIZATION_TOKENS * len(build_prompt(messages))


def assert_same_texts(prompt, expected):
    """Assert that `prompt` has each text of `expected` in order, even if messages are joined."""
    for role in ("system", "user", "assistant", "tool"):
        rest = "".join(m["content"] or "" for m in prompt if m["role"] == role)
        for message in expected:
            if message["role"] == role and message["content"] and message != OPENING:
                text = message["content"][: 20 if role == "tool" else None]
                rest = rest[rest.index(text) + len(text) :]


def assert_is_clipped(actual, stored):
    assert actual["role"] == stored["role"] == "tool"
    head, mark, tail = actual["content"].split("\n")
    assert "clipped" in mark
    assert head and stored["content"].startswith(head)
    assert tail and stored["content"].endswith(tail)


@pytest.mark.parametrize("model_name", providers.MODELS)
def test_random_histories_lose_no_message_and_build_valid_prompts(api, model_name):
    run_state_machine_as_test(
        seed(f"{SEED} {model_name}")(lambda: ConversationStateMachine(api, model_name)),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=40,
            deadline=None,
            database=None,
            # Shrinking replays thousands of requests. The failing steps are printed as they are.
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
