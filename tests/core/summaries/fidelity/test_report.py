import pickle
from datetime import UTC, datetime

import pytest
from threadfold.core.summaries.fidelity.report import Detail, check_fidelity
from threadfold.core.summaries.request import Background, Source, SummaryRequest

MARCH = datetime(2026, 3, 2, tzinfo=UTC)


def make_request(*texts):
    roles = ("user", "assistant")
    sources = [
        Source(n + 1, roles[n % 2], roles[n % 2], text, MARCH) for n, text in enumerate(texts)
    ]
    return SummaryRequest(sources, 200)


def list_texts(details):
    return [item.text for item in details]


def find_missing(*texts, summary="Nothing."):
    return check_fidelity(make_request(*texts), summary).missing


def test_an_omitted_ticket_is_missing_and_an_invented_one_is_unsupported():
    request = make_request("Hello there.", "Hello.", "Please close ticket OPS-1182 by 17:30.")
    fidelity = check_fidelity(request, "The user wants OPS-4471 closed by 17:30.")
    assert (fidelity.total, fidelity.kept) == (2, 1)
    assert fidelity.missing == [
        Detail("OPS-1182", 3, "user", "[2026-03-02]\nuser: Please close ticket OPS-1182 by 17:30.")
    ]
    assert pickle.loads(pickle.dumps(fidelity)) == fidelity
    assert fidelity.unsupported == [Detail("OPS-4471", None)]


@pytest.mark.parametrize(
    "detail",
    [
        "$5,000",
        "12.5%",
        "8 May 2023",
        "2023-05-08",
        "Maria Chen",
        "221B Baker Street",
        "/srv/app/config.yaml",
        "ana@example.com",
        "https://example.com/a?b=1",
        "10.0.0.12",
        "parse_header",
        "v2.4.1",
    ],
)
def test_each_kind_of_detail_is_extracted_completely(detail):
    text = f"We wrote down {detail}, as agreed."
    assert list_texts(find_missing(text)) == [detail]
    assert check_fidelity(make_request("Nothing."), text).unsupported == [Detail(detail, None)]


@pytest.mark.parametrize(
    ("source_text", "summary"),
    [
        ("It costs $5,000.", "The price is 5000 dollars."),
        ("We met on May 8th, 2023.", "They met on 2023-05-08."),
        ("Come at 3pm.", "They come at 3:00."),
        ("It takes 10-15 days.", "Delivery takes 10 to 15 days."),
        ("It is $20, or 15%.", "20 dollars, which is 15 percent."),
        ("We have three cats.", "They have 3 cats."),
        ("门票是195元。", "门票195元"),
    ],
)
def test_equivalent_spellings_match_the_same_detail(source_text, summary):
    fidelity = check_fidelity(make_request(source_text), summary)
    assert (fidelity.missing, fidelity.unsupported) == ([], [])


@pytest.mark.parametrize(
    ("source_text", "summary"),
    [("120", "1200"), ("OPS-1182", "OPS-11820"), ("8 May", "9 May"), ("4.5%", "45%")],
)
def test_a_similar_but_unequal_value_is_a_different_detail(source_text, summary):
    fidelity = check_fidelity(make_request(f"It was {source_text}."), f"It was {summary}.")
    assert list_texts(fidelity.missing) == [source_text]
    assert fidelity.unsupported == [Detail(summary, None)]


def test_dates_speakers_headings_and_background_are_supported():
    sources = [Source(1, "user", "Priya", "I edited src/app/main.py today.", MARCH)]
    request = SummaryRequest(
        sources, 200, background=Background(title="Project Zephyr", pins=["Use OPS-9."])
    )
    summary = "## Key Decisions\n1. On 2 March 2026, Priya edited main.py for Zephyr (OPS-9)."
    assert check_fidelity(request, summary).unsupported == []


def test_user_details_rank_above_tool_output_and_the_lists_are_capped():
    output = "\n".join(f"row_{n} ok" for n in range(700))
    sources = [
        Source(1, "tool", "tool", output),
        Source(2, "user", "user", "My order is ZX-77."),
    ]
    fidelity = check_fidelity(SummaryRequest(sources, 100), output.replace("row", "col"))
    assert fidelity.total == 701
    assert fidelity.missing[0].text == "ZX-77"
    assert len(fidelity.missing) == len(fidelity.unsupported) == 500


def test_names_are_found_in_every_sentence_of_a_line_but_first_words_are_not():
    request = make_request(
        "Bring snacks. Paris is next. Everyone meets Ana Silva. Trains are late."
    )
    assert [item.text for item in check_fidelity(request, "Nothing.").missing] == [
        "Paris",
        "Ana Silva",
    ]


def test_a_substring_of_a_number_does_not_match_the_number():
    request = make_request("There are 40,000 files. The switch took 40 seconds.")
    assert list_texts(check_fidelity(request, "There are 40,000 files.").missing) == ["40 seconds"]


@pytest.mark.parametrize(
    ("source_text", "details"),
    [
        ("It is about 640 GB.", ["640 GB"]),
        ("It ran at 2026-03-12 01:52:00+00.", ["2026-03-12", "01:52:00+00"]),
        ("We run Debian 12. I am 34.", ["Debian 12", "I am 34"]),
        ("### Step 3: Plan Ahead\n2. **Key Points:** However, it is OK.", []),
        ("```\nretries = 3\n```", []),
        ("门票是195元。", ["195元"]),
    ],
)
def test_a_short_number_is_reported_with_its_context(source_text, details):
    assert list_texts(find_missing(source_text)) == details


@pytest.mark.parametrize("detail", ["12 seats", "$12", "12%", "12:00"])
def test_a_small_number_does_not_match_one_with_another_unit(detail):
    summary = "[12 March 2026]\nuser: We have 12 cats."
    assert list_texts(find_missing(f"Make a note of {detail}.", summary=summary)) == [detail]


@pytest.mark.parametrize(
    "later",
    [
        "Sorry, make that 10 May.",
        "The launch is now 10 May.",
        "Change of plan. We launch on 10 May.",
        "It is 10 May, not 3 May.",
        "We moved it from 3 May to 10 May.",
        "Let's do 10 May for the launch.",
        "The launch is cancelled.",
        "Scratch that.",
    ],
)
def test_a_withdrawn_value_is_not_reported_missing(later):
    missing_details = find_missing(
        "The launch is on 3 May.", "I have noted 3 May.", later, "So not 3 May."
    )
    assert list_texts(missing_details) == ["10 May"] * ("10 May" in later)


@pytest.mark.parametrize(
    "texts",
    [
        ("The launch is on 3 May.", "Noted.", "The audit is now 10 May, in the big hall upstairs."),
        ("Leave for Ana starts 3 May.", "Noted.", "Actually, leave for Rui starts 10 May."),
        ("The launch is on 3 May.", "I would move the launch to 10 May instead."),
        ("The launch is 3 May.", "Ok.", "Sorry, make it 10 May.", "Ok.", "It is 3 May after all."),
    ],
)
def test_a_value_that_is_still_valid_is_reported_missing(texts):
    assert "3 May" in list_texts(find_missing(*texts))


def test_a_quote_includes_the_last_update_on_its_topic():
    missing_details = find_missing(
        "The budget for Lisbon is $5,000.",
        "Noted.",
        "Finance gave us a budget of $6,000.",
        "Noted.",
        "Our budget ended at $7,000.",
    )
    assert {item.text: item.quote for item in missing_details}["Lisbon"] == (
        "[2026-03-02]\nuser: The budget for Lisbon is $5,000.\nuser: Our budget ended at $7,000."
    )


def test_a_detail_keeps_its_speaker_through_two_summaries():
    earlier = "[2 March 2026]\nuser: Where is it?\n\nassistant: It is in depot DX-4. It is dry."
    for _ in range(2):
        [detail] = check_fidelity(
            SummaryRequest([Source(1, "summary", "summary", earlier)], 99), "No."
        ).missing
        assert (detail.text, detail.speaker) == ("DX-4", "assistant")
        assert detail.quote == "[2 March 2026]\nassistant: It is in depot DX-4."
        earlier = detail.quote


@pytest.mark.parametrize(
    ("summary", "expected_seqs"),
    [
        ("user: Book the Grand hotel. … No. … I am vegetarian.", [3]),
        ("user: Do not book the Grand hotel.\n\nassistant: I am vegetarian.", [1, 5, 7]),
        ("The user, who is vegetarian, has no car.", [1, 3, 5]),
    ],
)
def test_a_message_is_omitted_unless_it_is_quoted_or_reworded(summary, expected_seqs):
    texts = ["Book the Grand hotel.", "Do not book the Grand hotel.", "No.", "I am vegetarian."]
    fidelity = check_fidelity(
        make_request(*(text for item in texts for text in (item, "Ok."))), summary
    )
    assert [item.seq for item in fidelity.omitted] == expected_seqs
    assert fidelity.omitted_count == len(expected_seqs)


def test_a_sentence_shared_by_messages_does_not_cover_the_longer_ones():
    texts = ("Thanks.", "Ok.", "Thanks. Never ring me.", "Ok.", "Thanks. I work nights.")
    assert [item.seq for item in check_fidelity(make_request(*texts), "user: Thanks.").omitted] == [
        3,
        5,
    ]


def test_a_named_assistant_is_not_a_user_in_an_earlier_summary():
    earlier = Source(1, "summary", "summary", "Ana: I cannot swim.\nBot: Pools are fun.")
    sources = [earlier, Source(2, "assistant", "Bot", "Anything else?")]
    assert list_texts(check_fidelity(SummaryRequest(sources, 99), "Nothing.").omitted) == [
        "I cannot swim."
    ]


def test_an_omitted_command_is_quoted_with_its_cancellation():
    texts = ("Email the guests.\nNote: be brief.", "Shall I?", "Hold off on that.")
    assert check_fidelity(make_request(*texts), "Nothing.").omitted[0].quote == (
        "[2026-03-02]\nuser: Email the guests.\n Note: be brief.\nuser: Hold off on that."
    )
