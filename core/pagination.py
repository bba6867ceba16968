"""Keyset pagination: pages of a list, with opaque cursors that encode a sort key."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from . import limits
from .errors import InvalidInput, describe_value


class Edge[Item](NamedTuple):
    cursor: str
    node: Item


@dataclass(frozen=True, slots=True)
class Page[Item]:
    nodes: Sequence[Item]
    get_cursor: Callable[[Item], str]
    has_previous_page: bool
    has_next_page: bool
    total_count: int

    @property
    def edges(self) -> list[Edge[Item]]:
        return [Edge(self.get_cursor(node), node) for node in self.nodes]

    @property
    def page_info(self) -> Page[Item]:
        return self

    @property
    def start_cursor(self) -> str | None:
        return self.get_cursor(self.nodes[0]) if self.nodes else None

    @property
    def end_cursor(self) -> str | None:
        return self.get_cursor(self.nodes[-1]) if self.nodes else None


def encode_cursor(scope: str, *sort_key: int) -> str:
    return base64.urlsafe_b64encode(" ".join([scope, *map(str, sort_key)]).encode()).decode()


def decode_cursor(cursor: str, scope: str, length: int = 1) -> list[int]:
    """Return the sort key in `cursor`, which must have `length` integers and belong to `scope`."""
    try:
        sort_key = [int(part) for part in base64.urlsafe_b64decode(cursor[:200]).split()[1:]]
    except ValueError:
        sort_key = []
    is_valid = len(sort_key) == length and all(0 <= number < 2**62 for number in sort_key)
    if not is_valid or encode_cursor(scope, *sort_key) != cursor:
        raise InvalidInput(
            f"The cursor {describe_value(cursor)} is invalid for this list. Use a cursor from the "
            "list's `pageInfo`."
        )
    return sort_key


class ForwardPageRequest:
    """The `first` and `after` arguments of a list that is sorted by one integer."""

    def __init__(self, scope: str, first: int | None, after: str | None, start: int) -> None:
        self._scope, self._has_previous_page = scope, after is not None
        self.size = limits.resolve_page_size("first", first)
        self.start = start if after is None else decode_cursor(after, scope)[0]

    def build_page[Item](
        self,
        nodes: Sequence[Item],
        fetched_count: int,
        total_count: int,
        get_sort_key: Callable[[Item], int],
    ) -> Page[Item]:
        """Build the page. `fetched_count` is the row count of a query for `size + 1` rows."""
        has_next_page = fetched_count > self.size
        return Page(
            nodes[: self.size],
            lambda node: encode_cursor(self._scope, get_sort_key(node)),
            self._has_previous_page,
            has_next_page,
            total_count,
        )
