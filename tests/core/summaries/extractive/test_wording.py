"""Ambiguous wording that the embedded summariser must interpret correctly."""

import pytest
from support.summaries import build_summary, make_chat
from threadfold.core.summaries.extractive.features import extract_features
from threadfold.core.summaries.extractive.instructions import match_instructions
from threadfold.core.summaries.extractive.turns import build_turns
from threadfold.core.summaries.request import SummaryRequest


def make_undated_chat(*texts):
    return make_chat(*texts, created_at=None)


def extract_segments(*sources):
    return [
        segment
        for turn in extract_features(build_turns(sources), lambda _: None)
        for segment in turn
    ]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Der Umzug ist nicht am 3. März, sondern am 13. März.", "Wir wohnen im 4. Stock."],
        ["Haben Sie z. B. ein Klavier?", "Es kostet 90 Euro inkl. MwSt. und Fahrt."],
        ["Wir ziehen in die Karl-Heine-Str. 52.", "Das ist nah."],
        ["I am 34.", "We chose plan B.", "I paid 12.", "M. Dupont paid too."],
    ],
)
def test_a_period_in_an_abbreviation_or_ordinal_does_not_end_a_sentence(sentences):
    assert [
        segment.text for segment in extract_segments(*make_undated_chat(" ".join(sentences)))
    ] == sentences


@pytest.mark.parametrize(
    ("texts", "old", "new"),
    [
        (
            [
                "hey can u remind me what time the vet is",
                "Biscuit's appointment is at 4:30 pm on Friday with Dr. Okafor.",
                "ah no i moved it to saturday 10am",
                "Anytime!",
            ],
            "Friday",
            "saturday",
        ),
        (
            [
                "Pode reservar o jantar?",
                "Reserva feita para 12 de agosto às 20h, em nome de Camila Torres.",
                "Pensando melhor, é melhor às 21h, porque o voo pode atrasar.",
                "Anotado.",
            ],
            "20h",
            "21h",
        ),
        (
            ["Set the retries.", "MAX_RETRIES is 3 in worker/config.py.", "Bump it to 5.", "Okay."],
            "is 3",
            "to 5",
        ),
        (
            ["Una cita.", "Martes a las 10, código T-8812.", "Mejor el jueves a las 16.", "Hecho."],
            "Martes",
            "jueves",
        ),
    ],
)
def test_an_assistant_statement_is_never_kept_without_the_users_correction(texts, old, new):
    summaries = [
        build_summary(SummaryRequest(make_undated_chat(*texts), max_tokens))
        for max_tokens in range(30, 90, 3)
    ]
    assert old in summaries[-1]
    assert all(new in summary for summary in summaries if old in summary)


def test_a_users_prohibition_outranks_lower_priority_facts():
    rule = "Don't touch anything under vendor."
    facts = "The ledger exports invoices nightly. Auditors download quarterly spreadsheets."
    assert rule in build_summary(SummaryRequest(make_undated_chat(f"{rule} {facts}", "Done."), 14))


@pytest.mark.parametrize(
    ("instructions", "is_requested"),
    [
        ("Leave the hotel in.", True),
        ("Leave the hotel out.", False),
        ("Lass das Hotel weg.", False),
        ("Bitte kein Hotel erwähnen", False),
        ("Não mencione o hotel.", False),
        ("Deixe de fora o hotel", False),
    ],
)
def test_keep_and_exclude_instructions_are_distinguished(instructions, is_requested):
    matches = match_instructions(
        instructions, extract_segments(*make_undated_chat("Hotel Atlante."))
    )
    assert (set(matches.requested), matches.excluded) == (
        ({0}, set()) if is_requested else (set(), {0})
    )
