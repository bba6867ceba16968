"""Greedy knapsack selection of segments, each with its dependencies, within a token limit."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache

from ...text.blocks import BlockType
from ...text.words import RULE
from ...tokens import count_tokens
from . import weights
from .dependencies import Dependency, DependencyGraph
from .kinds import RequestedItem
from .layout import format_summary
from .records import ProgressCallback, Segment, SpeakerRole

_MAX_BUNDLE_SIZE = 12
# The tokens of a block's markup: code fences, an omission marker or a line break.
_BLOCK_TOKENS = {
    BlockType.CODE: 6,
    BlockType.ITEM: 3,
    BlockType.ROW: 3,
    BlockType.HEADING: 1,
    BlockType.PROSE: 0,
}
# Lazy greedy evaluation accepts a candidate within this factor of the best score, which avoids most
# rescoring.
_SCORE_TOLERANCE = 0.95
_LABEL_TOKENS = 3
# At these fractions of `max_tokens` the estimate is replaced by an exact count, so that few tokens
# stay unused.
_RECOUNT_FRACTIONS = (0.9, 0.98)
_PROGRESS_INTERVAL = 500


class Selection:
    """The segments selected so far, and an estimate of their token count.

    A method's `max_fraction` is the fraction of `max_tokens` that the whole selection may reach.
    """

    def __init__(
        self,
        segments: list[Segment],
        dependencies: DependencyGraph,
        factors: list[float],
        excluded: Collection[int],
        items: Mapping[int, set[RequestedItem]],
        max_tokens: int,
        report_progress: ProgressCallback,
    ) -> None:
        self.selected: set[int] = set()
        self._tokens = self._peak_tokens = 0
        self._max_tokens, self._report_progress = max_tokens, report_progress
        self._segments, self._dependencies = segments, dependencies
        self._factors, self._excluded = factors, excluded
        self._items, self._covered_items = items, set[RequestedItem]()
        self._initial_term_scores = weights.compute_term_scores(segments)
        self._term_scores = dict(self._initial_term_scores)
        self._bundles: list[list[int]] = []
        # The sections, turns and blocks whose label tokens are already counted.
        self._counted_labels: set[object] = set()
        self._count_label_tokens: Callable[[str], int] = cache(
            lambda text: count_tokens(text) + 1 if text else 0
        )
        self._dependents: defaultdict[int, list[int]] = defaultdict(list)
        for index, required_indexes in enumerate(dependencies.required):
            for required in required_indexes:
                self._dependents[required].append(index)

    def __contains__(self, segment: Segment) -> bool:
        return segment.index in self.selected

    @property
    def used_fraction(self) -> float:
        return self._tokens / self._max_tokens

    def add_dependencies(self, dependencies: Iterable[Dependency]) -> None:
        """Add `dependencies`, which are pairs in which the first segment requires the second."""
        for segment, required in dependencies:
            self._dependencies.required[segment.index].append(required.index)
            self._dependents[required.index].append(segment.index)

    def select_all(self, segments: Sequence[Segment], max_fraction: float) -> None:
        """Select all `segments` if they fit within `max_fraction`, or else none."""
        new = [segment.index for segment in segments if segment.index not in self.selected]
        available_tokens = max_fraction * self._max_tokens - self._tokens
        if (
            sum(self._segments[index].tokens for index in new) <= available_tokens
            and self._compute_cost(new)[0] <= available_tokens
        ):
            self.select_latest(segments, max_fraction)

    def cover_items(self, other: Selection) -> None:
        """Select segments of `other` that cover all of its items, fewest tokens per item first."""

        def compute_tokens_per_item(index: int) -> tuple[float, int]:
            return self._segments[index].tokens / len(self._items[index]), index

        for index in sorted(other.selected & self._items.keys(), key=compute_tokens_per_item):
            if not self._items[index] <= self._covered_items:
                bundle = self._build_bundle(
                    index, lambda _, required: required not in other.selected
                )
                self._try_select(bundle or [index], self._max_tokens)

    def select_latest(self, segments: Sequence[Segment], max_fraction: float) -> None:
        """Select as many `segments` as fit, from last to first."""
        limit = max_fraction * self._max_tokens
        for segment in reversed(segments):
            bundle = self._build_bundle(segment.index)
            if segment.turn.role is SpeakerRole.PERSON and (
                not bundle or self._compute_cost(bundle)[0] > limit
            ):
                # A person's statement must not be dropped because an answer and its updates are too
                # long.
                bundle = self._build_bundle(segment.index, self._is_outdated_answer)
            self._try_select(bundle, limit)

    def _is_outdated_answer(self, statement: int, answer: int) -> bool:
        def is_assistant(index: int) -> bool:
            return self._segments[index].turn.role is SpeakerRole.ASSISTANT

        is_person = self._segments[statement].turn.role is SpeakerRole.PERSON
        if answer < statement or not (is_person and is_assistant(answer)):
            return False
        updates = (index for index in self._dependencies.required[answer] if index > answer)
        return any(is_assistant(index) and index not in self.selected for index in updates)

    def select_best(
        self, segments: Iterable[Segment], max_fraction: float, *, by_items: bool = False
    ) -> None:
        """Select `segments` greedily by score per token, or new items per token if `by_items`."""
        limit = max_fraction * self._max_tokens
        candidates = {segment.index for segment in segments} - self.selected
        # The segments whose score is unknown or may have increased.
        pending = sorted(candidates)
        heap: list[tuple[float, int]] = []
        recounts = [
            value * self._max_tokens for value in _RECOUNT_FRACTIONS if value < max_fraction
        ]
        step = 0
        while (pending or heap) and self._tokens < limit:
            if (step := step + 1) % _PROGRESS_INTERVAL == 0:
                self._peak_tokens = max(self._peak_tokens, self._tokens)
                self._report_progress(self._peak_tokens / self._max_tokens)
            index = pending.pop() if pending else heapq.heappop(heap)[1]
            if self._tokens + self._segments[index].tokens > limit:
                continue
            if not (bundle := self._build_bundle(index)):
                continue
            score = self._compute_score(bundle, by_items=by_items)
            if by_items and not score:
                continue
            if pending or (heap and score < -heap[0][0] * _SCORE_TOLERANCE):
                heapq.heappush(heap, (-score, index))
            elif self._try_select(bundle, limit):
                dependents = (
                    value for member in bundle for value in self._dependents.get(member, ())
                )
                pending += candidates.intersection([*dependents, index - 1, index + 1])
                if recounts and self._tokens >= recounts[0]:
                    del recounts[0]
                    self.render_text()

    def _build_bundle(
        self, index: int, is_optional: Callable[[int, int], bool] = lambda *_: False
    ) -> list[int]:
        """Return `index` and its unselected transitive dependencies.

        The list is empty if it would be too long or contain an excluded segment.
        """
        bundle = [] if index in self.selected else [index]
        if not (
            self._dependencies.required[index]
            or self._dependencies.replies[index]
            or index in self._excluded
        ):
            return bundle
        replies: set[int] = set()
        # A rule is selected early, and replies to its context may be outdated plans.
        if self._segments[index].cues & RULE:
            replies.update(self._dependencies.required[index])
        for member in bundle:
            if member in self._excluded or len(bundle) > _MAX_BUNDLE_SIZE:
                return []
            required = self._dependencies.required[member]
            following = required if member in replies else self._dependencies.replies[member]
            replies.update(following)
            for dependency in required + following:
                if (
                    dependency not in self.selected
                    and dependency not in bundle
                    and not is_optional(member, dependency)
                ):
                    bundle.append(dependency)
        return bundle

    def _try_select(self, bundle: list[int], limit: float) -> bool:
        cost, new_labels = self._compute_cost(bundle)
        if not bundle or self._tokens + cost > limit:
            return False
        self._tokens += cost
        self._counted_labels |= new_labels
        self._bundles.append(bundle)
        self.selected.update(bundle)
        for index in bundle:
            self._covered_items.update(self._items.get(index, ()))
            for term in self._segments[index].terms:
                score = self._term_scores[term] * weights.get_decay(term)
                # Without a lower bound, every selection would cause all candidates to be rescored.
                self._term_scores[term] = max(
                    score, self._initial_term_scores[term] * weights.MIN_DECAYED_FRACTION
                )
        return True

    def render_text(self) -> str:
        """Return the text, after removing the latest bundles if it exceeds `max_tokens`.

        This also replaces the token estimate with the exact count.
        """
        while True:
            text = format_summary([self._segments[index] for index in sorted(self.selected)])
            self._tokens = tokens = count_tokens(text)
            if tokens <= self._max_tokens:
                return text
            while tokens > self._max_tokens and self._bundles:
                bundle = self._bundles.pop()
                self.selected.difference_update(bundle)
                tokens -= sum(self._segments[index].tokens + 1 for index in bundle)

    def _compute_score(self, bundle: list[int], *, by_items: bool) -> float:
        gain, cost, get_term_score = 0.0, weights.OVERHEAD_TOKENS, self._term_scores.__getitem__
        for index in bundle:
            segment = self._segments[index]
            if by_items:
                gain += len(self._items.get(index, set()) - self._covered_items)
            else:
                gain += self._factors[index] * sum(map(get_term_score, segment.novel_terms))
            cost += segment.tokens + (segment.turn not in self._counted_labels) * _LABEL_TOKENS
        return gain / cost

    def _compute_cost(self, bundle: list[int]) -> tuple[int, set[object]]:
        cost, new_labels = 0, set[object]()
        for index in bundle:
            segment = self._segments[index]
            turn = segment.turn
            cost += segment.tokens
            for part, tokens in (
                (turn.section, self._count_label_tokens(turn.section)),
                (turn, self._count_label_tokens(turn.speaker)),
                (segment.block, _BLOCK_TOKENS[segment.block_type]),
            ):
                if part not in self._counted_labels and part not in new_labels:
                    new_labels.add(part)
                    cost += tokens
        return cost, new_labels
