"""An exact phrase match ranks first in every search scope."""

import json

import pytest
from support.messages import make_tool_call, make_tool_result, make_user

IN_CONVERSATION = """query ($id: ID!, $query: String!) {
  conversation(id: $id) { searchMessages(query: $query) { content } }
}"""
ACROSS_CONVERSATIONS = """query ($query: String!, $owner: String) {
  searchMessages(query: $query, owner: $owner) { content }
}"""


@pytest.fixture(params=["conversation", "owner", "group"])
def store_messages(request, api):
    """A function that stores messages, and returns a function that searches them."""

    def create_conversation(messages):
        id, owner = api.create(messages, owner="ada"), "ada" if request.param == "owner" else None

        def search_contents(query):
            if request.param == "conversation":
                results = api(IN_CONVERSATION, id=id, query=query)["searchMessages"]
            else:
                results = api(ACROSS_CONVERSATIONS, query=query, owner=owner)
            return [message["content"] for message in results]

        return search_contents

    return create_conversation


@pytest.mark.parametrize(
    ("phrase", "same_words"),
    [
        ("doing with your family", "Your family is doing well with it."),
        ("to be or not to be", "Not to go, or to be there."),
        ("he said so", "She said so, and he left."),
        ("running", "It runs."),
        ("去北京 开会", "开会以后去北京"),
    ],
)
def test_an_old_phrase_ranks_above_newer_word_matches(store_messages, phrase, same_words):
    expected = f"Well, {phrase.upper()}? " + "More text follows. " * 100
    search_contents = store_messages([make_user(expected), *[make_user(same_words)] * 1100])
    for query in (phrase, f'"{phrase}"', f" “{phrase}” "):
        assert search_contents(query)[:2] == [expected, same_words]


def test_exact_punctuation_ranks_above_other_punctuation(store_messages):
    expected = ["I said that it is\nall right to wait.", "That is all. Right?", "Right is all."]
    assert store_messages(list(map(make_user, expected)))("is all right") == expected


def test_a_phrase_is_found_after_a_json_escape(store_messages):
    output = json.dumps({"log": "first\nout of the\nblue"})
    search_contents = store_messages(
        [make_tool_call("a"), make_tool_result("a", output), *[make_user("The blue of out.")] * 50]
    )
    assert search_contents("out of the blue")[0] == output


@pytest.mark.parametrize("line_count", [700, 6000])
def test_a_phrase_is_found_anywhere_in_a_large_message(store_messages, line_count):
    lines = [f"Row {number} is in the log.\n" for number in range(line_count)]
    text = "".join(lines) + "The log is in a row."
    search_contents = store_messages(
        [make_user(text), *[make_user("A log in the row is long.")] * 50]
    )
    assert search_contents("the log is in a row")[0] == text
    # The first search chunk ends at one of these line breaks.
    for number in range(125, 140):
        assert search_contents(f"{number} is in the log. Row {number + 1}")[0] == text
