"""The priorities by which the embedded summariser selects segments."""

import pytest
from support.summaries import (
    ADVICE,
    CALLS,
    SMALL_TALK,
    build_summary,
    make_chat,
    make_tool_step,
    summarize_at_every_size,
)
from threadfold.core.summaries.extractive.candidates import find_open_request
from threadfold.core.summaries.extractive.features import extract_features
from threadfold.core.summaries.extractive.turns import build_turns
from threadfold.core.summaries.request import Source, SummaryRequest


def test_a_six_line_chat_keeps_its_facts_in_64_tokens():
    sources = make_chat(
        "Hi! I need a hotel in Lisbon from 12 June for 3 nights.",
        "Sure, happy to help. What is your budget?",
        "My budget is 150 euros a night.",
        "I booked Hotel Avenida, confirmation HX-20931.",
        "Great, thanks a lot!",
        "You're welcome!",
    )
    summary = build_summary(SummaryRequest(sources, 64))
    assert summary.startswith("[2 March 2026]\nuser: I need a hotel in Lisbon from 12 June")
    assert "150 euros" in summary
    assert "assistant: I booked Hotel Avenida, confirmation HX-20931." in summary
    assert "welcome" not in summary


def test_a_finished_task_is_shown_as_done_and_the_open_request_is_last():
    request = "Now add rate limiting to the upload endpoint."
    sources = make_chat(
        "Fix the crash in parse_header.", "Fixed, and the tests pass.", *SMALL_TALK, request
    )
    for summary in summarize_at_every_size(sources):
        assert summary.endswith(f"\nuser: {request}")
        assert "parse_header" not in summary or "Fixed, and the tests pass." in summary


def test_a_request_in_progress_is_kept_in_order():
    request = "Please rename the orders table to purchases."
    sources = [
        *make_chat(*SMALL_TALK, request),
        *make_tool_step("grep", {"pattern": "orders"}, "db/schema.sql:14"),
    ]
    summaries = summarize_at_every_size(sources)
    assert all(request in summary for summary in summaries)
    assert summaries[-1].endswith(f"user: {request}\ntool: grep(pattern=orders) → db/schema.sql:14")


def test_a_finding_outranks_the_announcement_of_a_call():
    text = "Let's look at the Ledger class in Atlas. The totals overflow.\nls({})"
    sources = [Source(1, "assistant", "assistant", text, calls=CALLS)]
    assert build_summary(SummaryRequest(sources, 14)).startswith("assistant: The totals overflow.")


def test_a_fact_outranks_a_sentiment():
    sources = make_chat(
        "My journey gives me strength, hope and joy.", "Okay.", "My niece plays the cello.", "Okay."
    )
    sources += make_chat(*["Bye.", "Bye."])
    assert (
        build_summary(SummaryRequest(sources, 22))
        == "[2 March 2026]\nuser: My niece plays the cello."
    )


def test_the_open_request_is_quoted_verbatim():
    request = "Okay, so book the Lisbon hotel again - it was great!"
    assert build_summary(SummaryRequest(make_chat(*SMALL_TALK, request), 60)).endswith(
        f"user: {request}"
    )


@pytest.mark.parametrize(
    "texts",
    [
        [
            "We move to Graz with a piano.",
            "Book the Holler van.",
            "too dear",
            "Could we do Friday?",
        ],
        ["Wir ziehen nach Graz.", "Buch die Firma Holler.", "Warte damit noch.", "Lieber Freitag."],
        ["娘は卵アレルギーです。", "嵐山の旅館を予約して。", "それは待って。", "金曜日にします。"],
        ["Мы переезжаем в Казань.", "Закажи машину.", "Пока подожди.", "Лучше в пятницу."],
    ],
)
def test_user_messages_outrank_a_verbose_assistant(texts):
    sources = make_chat(*(text for message in texts for text in (message, ADVICE)))
    summary = build_summary(SummaryRequest(sources, 75))
    assert sorted(texts, key=summary.index) == texts


def test_greetings_answered_questions_and_logs_are_dropped_before_facts():
    facts = ["We have 86 guests.", "My aunt Odile uses a wheelchair.", "The guest count is now 94."]
    log = "\n".join(f"10:00:{n:02} INFO synced row {n}" for n in range(50))
    padding = f"Thanks so much for the help! Could you tell me what you make of that?\n{log}"
    sources = make_chat(*(text for fact in facts for text in (f"{fact} {padding}", ADVICE)))
    summaries = summarize_at_every_size(sources)[:30]
    assert all("94" in summary for summary in summaries if "86" in summary)
    assert [fact for fact in facts if fact in summaries[5]] == facts
    assert "INFO" not in summaries[5]


def test_a_long_sentence_keeps_its_fact_and_drops_its_question():
    fact = "I signed the lease for Mill Lane on 3 May at 950 a month"
    question = f"{fact}, can you help me work out what else there is to think about before then?"
    assert f"user: {fact}…" in build_summary(SummaryRequest(make_chat(question, ADVICE), 34))


def test_user_statements_outrank_a_log_of_any_format():
    facts = ["We run Postgres 14.", "It only crashes during the export.", "I tried more memory."]
    log = "\n".join(f"Jan 3 02:{n:02}:11 db1 postgres[{n * 97}]: checkpoint" for n in range(25))
    sources = make_chat(*(text for fact in facts for text in (f"{fact}\n{log}", ADVICE)))
    summary = build_summary(SummaryRequest(sources, 50))
    assert [fact for fact in facts if fact in summary] == facts
    assert "checkpoint" not in summary


def test_a_documents_prohibitions_come_before_its_history():
    banned = ["Eating at the benches", "Open shoes", "Working alone at night", "Lending a badge"]
    banned += ["Pouring solvents down the sink", "Propping fire doors open", "Headphones"]
    text = "Ilse Brandt founded it in 1987.\n\nThese are not permitted:\n- " + "\n- ".join(banned)
    summary = build_summary(SummaryRequest([Source(1, "document", "Lab", text)], 66))
    assert [item for item in banned if item in summary] == banned


@pytest.mark.parametrize(
    "update",
    [
        "Day {}: the order is still at the depot.",
        "Day {}: it has not shipped.",
        "Tip {}: track parcels in our app.",
    ],
)
@pytest.mark.parametrize("days", [7, 15])
def test_a_user_statement_is_kept_without_a_repeatedly_updated_answer(update, days):
    texts = [text for day in range(1, days + 1) for text in (update.format(day), "Thanks.")]
    sources = make_chat("My order is A-1182, and I live at 4 Mill Lane.", *texts)
    assert "A-1182, and I live at 4 Mill Lane" in build_summary(SummaryRequest(sources, 60))


@pytest.mark.parametrize("is_answered", [False, True])
def test_text_sent_with_tool_results_is_the_open_request_only_if_there_is_no_other(is_answered):
    request, reminder = "Please rename the orders table.", "The task list has 3 stale items."
    sources = [
        *make_chat(request, *["I renamed the table."] * is_answered),
        *make_tool_step("grep", {"pattern": "orders"}, "db/schema.sql:14"),
        Source(22, "user", "user", reminder, starts_turn=False),
    ]
    turns = extract_features(build_turns(sources), lambda _: None)
    expected = reminder if is_answered else request
    assert [segment.text for segment in find_open_request(turns)] == [expected]
