"""The embedded summary keeps each statement with its later changes and its context."""

import pytest
from support.summaries import ADVICE, SMALL_TALK, build_summary, make_chat, summarize_at_every_size
from threadfold.core.summaries.request import Source, SummaryRequest


@pytest.mark.parametrize(
    ("statement", "correction", "old", "new"),
    [
        (
            "Our budget for Project Falcon is $5,000.",
            "Actually the budget is $7,000.",
            "5,000",
            "7,000",
        ),
        (
            "The staging server listens on port 8080.",
            "The staging server listens on port 9090.",
            "8080",
            "9090",
        ),
        (
            "I am allergic to Brazil nuts.",
            "I am not allergic to Brazil nuts.",
            "am allergic",
            "not allergic",
        ),
        (
            "A reunião com a Marta é no dia 12.",
            "Na verdade, a reunião é no dia 15.",
            "dia 12",
            "dia 15",
        ),
        ("The meeting is at 3pm in room B.", "No, the meeting is at 4pm.", "3pm", "4pm"),
        ("The rent in Leeds is 900.", "(Actually the rent is 950.)", "900", "950"),
        ("The demo moved to room 12 in Leeds.", "The demo moved to room 40.", "12", "40"),
        ("The rent for my flat in Leeds is 900.", "The rent is 950.", "900", "950"),
        ("We host the shop in Frankfurt.", "We host the shop in Dublin.", "Frankfurt", "Dublin"),
        ("会议定在3号楼举行。", "不对，会议改到5号楼。", "3号楼", "5号楼"),
    ],
)
def test_a_statement_is_never_kept_without_its_correction(statement, correction, old, new):
    summaries = summarize_at_every_size(
        make_chat(statement, "Noted.", *SMALL_TALK, correction, "Noted.", *SMALL_TALK[:2])
    )
    assert old in summaries[-1]
    assert all(new in summary for summary in summaries if old in summary)


def test_a_correction_with_no_shared_words_also_applies_to_the_assistants_repetition():
    sources = make_chat(
        "My flight to Oslo with Norwegian leaves on Tuesday.",
        "I noted Tuesday for Oslo.",
        "Sorry, I meant Wednesday.",
        "Okay.",
        *SMALL_TALK,
    )
    summaries = [summary for summary in summarize_at_every_size(sources) if "Tuesday" in summary]
    assert summaries
    assert all("Wednesday" in summary for summary in summaries)


@pytest.mark.parametrize(
    ("texts", "dependent", "antecedent"),
    [
        (["We got a van. It cost 14,500 euros at Autohaus Berger.", "Okay."], "It cost", "a van"),
        (["Which port does the proxy use?", "8443."], "8443", "Which port"),
        (["We got a van. Thanks for asking! It cost 900 in Graz."], "It cost", "a van"),
        (["We got a van. Yesterday we moved it to Ana in Graz."], "moved it", "a van"),
        (["We saw a mural. I copied this for Ana on 3 May in Graz."], "copied this", "a mural"),
        (["We got a van. Did you insure it?", "No, it goes to Graz on 3 May."], "No,", "insure"),
        (["Okay.", "1. **Upgrade Postgres 16**\n   - take a dump"], "Upgrade", "take a dump"),
        (["Okay.", "1. Upgrade Postgres 16\n- take a dump"], "Upgrade", "take a dump"),
        (["Okay.", "Postgres 16 Checklist\n- take a dump"], "Checklist", "take a dump"),
        (["Okay.", "- **Postgres 16 MD5.** logins stay as they are."], "MD5", "logins"),
        (["Okay.", "**Postgres 16 MD5.** logins stay as they are."], "MD5", "logins"),
        (["Okay.", "Vans:\n1. Boxwell\n2. Harrow Lane", "the second one"], "second", "Harrow"),
        (["Okay.", "Pay (a) monthly or (b) yearly. Which?", "B, please."], "B,", "(b) yearly"),
        (["Quando é a revisão?", "É no dia 12 de maio."], "dia 12", "revisão"),
    ],
)
def test_a_sentence_is_kept_with_its_antecedent(texts, dependent, antecedent):
    summaries = [
        text
        for text in summarize_at_every_size(make_chat(*texts, *SMALL_TALK))
        if dependent in text
    ]
    assert summaries
    assert all(antecedent in summary for summary in summaries)


@pytest.mark.parametrize("rest", ["restart the db-7 server.", "`kill` db-7.", "SSH into db-7."])
def test_a_wrapped_sentence_keeps_its_negation(rest):
    text = f"Whatever happens during the night shift, operators must not\n{rest}"
    summary = build_summary(SummaryRequest([Source(1, "document", "Runbook", text)], 60))
    assert summary == "# Runbook\n" + text.replace("\n", " ")


def test_a_correction_is_kept_in_a_transcript():
    texts = ["Um, the casing is uh yellow rubber from Acme.", "Mm.", "No, make it red.", "Okay."]
    sources = [Source(n, "user", "AB"[n % 2], t) for n, t in enumerate(texts + SMALL_TALK)]
    summaries = [summary for summary in summarize_at_every_size(sources) if "yellow" in summary]
    assert summaries
    assert all("red." in summary for summary in summaries)


PLANS = {
    "Wir feiern im Schloss Benrath mit 80 Gästen.": "Das ist leider ausgebucht, also gehen wir "
    "eine Woche später auf das Weingut meiner Tante.",
    "Da de baja el contrato de Movistar el 3 de marzo.": "Espera, déjalo activo de momento porque "
    "mi mujer sigue teletrabajando desde casa.",
    "Кейтеринг заказываем у компании Вкусно за 300 тысяч.": "Они подняли цену, поэтому кормить "
    "гостей будет столовая университета.",
    "移動は小田急の貸切バスで、予算は18万円です。": "渋滞が心配なので、"
    "みんなで新幹線に乗ることにしました。",
    "年会定在1月18日，在上海和平饭店举行。": "那边已经订满了，我们去浦东找个地方，时间推迟一周。",
}


@pytest.mark.parametrize(("old", "new"), PLANS.items(), ids=["de", "es", "ru", "ja", "zh"])
def test_a_plan_is_dropped_before_a_change_that_shares_no_word_with_it(old, new):
    texts = [old, "Never write to the sponsors.", *SMALL_TALK[::4], new, SMALL_TALK[2]]
    sources = make_chat(*(text for message in texts for text in (message, ADVICE)))
    kept = set()
    for max_tokens in range(30, 160, 5):
        first = build_summary(SummaryRequest(sources[:6], max_tokens))
        recompacted = [Source(0, "summary", "summary", first), *sources[6:]]
        for inputs in (sources, recompacted):
            summary = build_summary(SummaryRequest(inputs, max_tokens))
            kept.add((old in summary, new in summary))
            assert max_tokens < 40 or "sponsors" in summary
    assert kept == {(False, False), (False, True), (True, True)}


def test_the_assistants_earlier_date_is_dropped_before_its_later_one():
    old, new = "Harrow Movers come on Friday 30 October.", "The lift is out, so it is next week."
    sources = make_chat("Book the movers.", old, *SMALL_TALK[:2], "Chase the landlord.", new)
    summaries = [summary for summary in summarize_at_every_size(sources) if old in summary]
    assert summaries
    assert all(new in summary for summary in summaries)
