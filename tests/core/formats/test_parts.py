import pytest
from support.formats import IMAGE_SOURCE, IMAGE_URL, PDF, make_image_part, make_text_part
from threadfold.core.formats import parts


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (make_text_part("Hi", "input_text"), make_text_part("Hi")),
        ({"type": "refusal", "refusal": "No."}, make_text_part("No.")),
        ({"type": "document", "source": {"type": "text", "data": "Note"}}, make_text_part("Note")),
        ({"type": "image", "source": IMAGE_SOURCE}, make_image_part(64, 64)),
        (
            {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"},
            make_image_part(64, 64),
        ),
        (
            {"type": "input_file", "file_data": "JVBERi0=", "filename": "a.pdf"},
            {"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}},
        ),
        ({"type": "input_image", "file_id": "file-1"}, None),
        ({"type": "server_tool_use", "id": "a"}, None),
    ],
)
def test_a_part_converts_to_chat_unless_it_is_provider_specific(part, expected):
    assert parts.to_chat(part) == expected


def test_text_parts_join_as_paragraphs_unless_citations_split_them():
    assert parts.to_chat_content([make_text_part("A"), make_text_part("B")]) == "A\n\nB"
    assert (
        parts.to_chat_content(
            [make_text_part("It is "), make_text_part("so.") | {"citations": [{}]}]
        )
        == "It is so."
    )


def test_replacing_text_keeps_media_and_clears_references_to_the_old_text():
    content = [
        make_image_part(1, 1),
        make_text_part("A") | {"annotations": [{}], "citations": [{}]},
        make_text_part("B"),
    ]
    assert parts.replace_text(content, "C") == [
        make_image_part(1, 1),
        make_text_part("C") | {"annotations": []},
    ]


@pytest.mark.parametrize(
    ("width", "height", "expected"), [(8, 8, 258), (1920, 1080, 2765), (9000, 9000, 4784)]
)
def test_image_tokens_follow_the_dimensions_within_bounds(width, height, expected):
    assert parts.count_value_tokens(make_image_part(width, height)) == expected


def test_signatures_count_only_if_the_thinking_text_is_omitted():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "abc " * 100}
    assert parts.count_value_tokens(thinking) == parts.count_value_tokens("Hm.")
    assert parts.count_value_tokens(thinking | {"thinking": ""}) >= 100


@pytest.mark.parametrize(
    "new_content",
    [
        [make_text_part("One two three")],
        [make_text_part("One"), make_image_part(8, 8)],
        "Two words",
        None,
    ],
)
def test_the_counted_change_equals_the_difference_of_the_counts(new_content):
    old, new = (
        {"role": "user", "content": content} for content in ([make_text_part("One")], new_content)
    )
    assert parts.count_token_difference(old, new) == parts.count_value_tokens(
        new
    ) - parts.count_value_tokens(old)
