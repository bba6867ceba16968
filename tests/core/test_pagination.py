import pytest
from threadfold.core.errors import InvalidInput, LimitExceeded
from threadfold.core.pagination import ForwardPageRequest, decode_cursor, encode_cursor


def fetch_page(numbers, first, after):
    request = ForwardPageRequest("numbers", first, after, 0)
    rows = [number for number in numbers if number > request.start][: request.size + 1]
    return request.build_page(rows, len(rows), len(numbers), int)


@pytest.mark.parametrize("page_size", [1, 3, 4, 12, 13])
def test_following_end_cursors_returns_each_item_once(page_size):
    numbers = list(range(5, 65, 5))
    pages = [fetch_page(numbers, page_size, None)]
    while pages[-1].has_next_page:
        pages.append(fetch_page(numbers, page_size, pages[-1].end_cursor))
    assert [edge.node for page in pages for edge in page.edges] == numbers
    assert all(page.nodes for page in pages)
    assert [page.has_previous_page for page in pages] == [False] + [True] * (len(pages) - 1)


def test_an_empty_page_has_no_cursors():
    page = fetch_page([1], 0, None)
    assert (page.start_cursor, page.end_cursor, page.has_next_page) == (None, None, True)


def test_a_composite_sort_key_round_trips():
    assert decode_cursor(encode_cursor("recent", 0, 2**62 - 1), "recent", 2) == [0, 2**62 - 1]


@pytest.mark.parametrize(
    "cursor",
    [
        *("", "not base64!", "é", encode_cursor("other", 1), encode_cursor("numbers", 1, 2)),
        *(encode_cursor("numbers", -1), encode_cursor("numbers", 2**62)),
    ],
)
def test_a_malformed_or_foreign_cursor_is_rejected(cursor):
    with pytest.raises(InvalidInput, match="cursor"):
        decode_cursor(cursor, "numbers")


@pytest.mark.parametrize(("first", "error"), [(-1, InvalidInput), (501, LimitExceeded)])
def test_a_page_size_out_of_range_is_rejected(first, error):
    with pytest.raises(error, match=f"`first` is {first}"):
        fetch_page([], first, None)
