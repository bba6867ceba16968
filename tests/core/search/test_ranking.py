from support.search_chunks import InMemoryIndex, make_chunk
from threadfold.core.search.candidates import retrieve_candidates
from threadfold.core.search.query import parse_query
from threadfold.core.search.ranking import rank_passages

FILLER = [("user", "Lovely weather.")] * 40


def rank_texts(query, *messages):
    chunks = [make_chunk(number, text, role) for number, (role, text) in enumerate(messages, 1)]
    candidates = retrieve_candidates(InMemoryIndex(chunks), parse_query(query), 1000)
    return [passage.text for passage in rank_passages(candidates)]


def test_a_match_ranks_first_and_its_answer_second():
    question, answer = "Where is the xylophone?", "In the attic."
    texts = rank_texts("xylophone", *FILLER, ("user", question), ("assistant", answer), *FILLER)
    assert texts[:2] == [question, answer]


def test_only_rules_are_recalled_without_a_match():
    rule = "Never book flights before noon."
    assert rank_texts("xylophone", *FILLER) == []
    assert rank_texts("xylophone", ("user", rule), ("assistant", "Never mind."), *FILLER) == [rule]


def test_a_users_later_change_ranks_before_the_statement_and_an_assistants_does_not():
    old = "The Falcon budget is 5000."
    new = "The Falcon budget is 7000. " + "Lorem ipsum dolor sit amet. " * 8
    for role, expected in (("user", [new, old]), ("assistant", [old, new])):
        texts = rank_texts("Falcon budget", ("user", old), *FILLER, (role, new), *FILLER)
        assert texts[:2] == expected


def test_a_tool_result_is_reduced_to_its_match_and_the_next_passage():
    paragraphs = [f"Part {number}: " + "lorem ipsum " * 16 for number in range(8)]
    paragraphs[3] += "xylophone"
    texts = rank_texts("xylophone", ("tool", "\n\n".join(paragraphs)))
    assert [text[:6] for text in texts] == ["Part 3", "Part 4"]
