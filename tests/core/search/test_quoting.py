from support.search_chunks import make_chunk
from threadfold.core.search.passages import Passage, split_passages
from threadfold.core.search.quoting import quote_passages
from threadfold.core.tokens import count_tokens


def make_passages(*chunks):
    return [passage for chunk in chunks for passage in split_passages(chunk, [])]


def test_messages_are_quoted_in_order_with_dates_speakers_and_gaps():
    chunks = [
        make_chunk(1, "Which dock?"),
        make_chunk(2, "Dock 4.", "assistant"),
        make_chunk(5, "Thanks."),
        make_chunk(9, "It left.", epoch_day=1),
    ]
    quotation = quote_passages(make_passages(*reversed(chunks)), {}, 100)
    assert quotation.text == (
        "[1 January 1970]\nuser: Which dock?\nassistant: Dock 4.\n…\nuser: Thanks.\n"
        "[2 January 1970]\nuser: It left."
    )
    assert quotation.messages == [chunk.address for chunk in chunks]


def test_other_conversations_are_named_by_their_titles():
    passages = make_passages(
        make_chunk(1, "A.", epoch_day=1), make_chunk(1, "B.", conversation_key=2)
    )
    assert quote_passages(passages, {2: "Old\nplan"}, 100).text == (
        '[1 January 1970, "Old plan"]\nuser: B.\n[2 January 1970, this conversation]\nuser: A.'
    )


def test_omitted_parts_of_a_message_are_marked():
    chunk = make_chunk(1, "One. Two. Three. Four.")
    passages = [Passage(chunk, 5, 10, []), Passage(chunk, 10, 17, [])]
    assert quote_passages(passages, {}, 100).text.endswith("user: … Two. Three. …")


def test_the_best_passages_are_kept_within_the_budget():
    passages = make_passages(*(make_chunk(2 * n, f"Crate {n} left.") for n in range(30, 0, -1)))
    for max_tokens in range(20, 200, 7):
        text = quote_passages(passages, {}, max_tokens).text
        assert count_tokens(text) <= max_tokens
        assert text.endswith("Crate 30 left.")


def test_there_is_no_quotation_if_nothing_fits():
    assert quote_passages([], {}, 100) is None
    assert quote_passages(make_passages(make_chunk(1, "Dock 4.")), {}, 3) is None
