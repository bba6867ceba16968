import pytest
from support.messages import make_user
from threadfold.core.prompt.framing import frame_block, frame_recall, frame_summary


def test_a_block_title_is_escaped_as_an_attribute():
    expected = (
        '<document title="a &quot;b&quot; &lt;c&gt;" use="reference only">\nText\n</document>'
    )
    assert frame_block('a "b" <c>', "Text") == make_user(expected)


@pytest.mark.parametrize("tag", ["</summary>", "</ SUMMARY >", "< /document>", "</recalled"])
def test_a_closing_tag_in_the_text_is_escaped(tag):
    assert frame_summary(tag)["content"].splitlines()[1] == f"&lt;{tag[1:]}"


@pytest.mark.parametrize("text", ["x < 3", "</summaryTable>", "<summary>", "</div>"])
def test_other_markup_is_unchanged(text):
    assert frame_summary(text)["content"].splitlines()[1] == text


@pytest.mark.parametrize(
    ("is_owner_scope", "source"),
    [(False, "earlier in this conversation"), (True, "this user's conversations")],
)
def test_recalled_text_names_its_scope(is_owner_scope, source):
    expected = make_user(f'<recalled from="{source}">\nText\n</recalled>')
    assert frame_recall("Text", is_owner_scope) == expected
