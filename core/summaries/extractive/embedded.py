"""The embedded summariser, which quotes the sources and gives priority to user messages.

The pipeline is: sources to turns (turns.py), turns to segments (segmentation.py), features
(features.py), candidates (candidates.py), selection (selection.py) and text (layout.py).
"""

from itertools import chain
from typing import NamedTuple

from ...text.blocks import BlockType
from ...text.punctuation import ELLIPSIS
from ...text.words import analyze_word
from ...tokens import count_tokens, take_first_tokens
from ..request import SummaryRequest
from . import candidates, features, tools, weights
from .dependencies import build_dependency_graph, link_to_updates
from .instructions import InstructionMatches, has_only_keep_clauses, match_instructions
from .records import ProgressCallback, Segment, SpeakerRole
from .selection import Selection
from .turns import build_turns

_NO_TEXT = "(No text.)"
EMPTY_SUMMARY_WARNING = (
    "The summary is empty: the sources have no text, or none fits in `maxTokens`."
)
QUOTES_HEADING = "[Quoted from the originals]"
# A request of up to this many tokens is kept whole, with any code in it.
_MAX_WHOLE_REQUEST_TOKENS = 400


class EmbeddedSummary(NamedTuple):
    text: str
    # Shown to the user before the summary is confirmed.
    warnings: list[str]

    @property
    def is_empty(self) -> bool:
        return self.text == _NO_TEXT or not any(map(str.isalnum, self.text))


def summarize_sources(
    request: SummaryRequest, report_progress: ProgressCallback = lambda _: None
) -> EmbeddedSummary:
    """Return a summary of at most `request.max_tokens`.

    `report_progress` receives the completed fraction, and may raise to cancel.
    """
    report_progress(0)
    turns, matches, eligible = _analyze_sources(
        request, lambda fraction: report_progress(fraction / 2)
    )
    text = _build_text(
        request.max_tokens,
        turns,
        matches,
        eligible,
        lambda fraction: report_progress(0.5 + fraction / 2),
    )
    report_progress(1)
    if not text:
        open_request = [
            segment for segment in candidates.find_open_request(turns) if segment in eligible
        ]
        text = _truncate_first_segment(open_request or eligible[::-1], request.max_tokens)
    summary = EmbeddedSummary(text, matches.warnings)
    return (
        EmbeddedSummary(text, [*matches.warnings, EMPTY_SUMMARY_WARNING])
        if summary.is_empty
        else summary
    )


def append_quotes(request: SummaryRequest, summary: str) -> str:
    """Return a model's `summary`, followed by as many quotes of omitted statements as fit."""
    summary = remove_quote_headings(summary)
    prefix = f"{summary.rstrip()}\n\n{QUOTES_HEADING}\n"
    available_tokens = request.max_tokens - count_tokens(prefix) - 1
    # Other instructions may exclude something in words that only the model understands.
    if available_tokens <= 0 or not has_only_keep_clauses(request.instructions or ""):
        return summary
    turns, matches, eligible = _analyze_sources(request, lambda _: None)
    summary_terms = {
        term for raw_word in set(summary.split()) for term in analyze_word(raw_word).terms
    }
    omitted = [
        segment for segment in eligible if candidates.adds_information(summary_terms, segment)
    ]
    quotes = (
        _build_text(available_tokens, turns, matches, omitted, lambda _: None) if omitted else ""
    )
    return prefix + quotes if quotes else summary


def remove_quote_headings(summary: str) -> str:
    return summary.replace(f"{QUOTES_HEADING}\n", "")


def _analyze_sources(
    request: SummaryRequest, report_progress: ProgressCallback
) -> tuple[list[list[Segment]], InstructionMatches, list[Segment]]:
    """Return each turn's segments, the matches of the instructions, and the candidate segments."""
    turns = features.extract_features(build_turns(request.sources), report_progress)
    matches = match_instructions(request.instructions or "", list(chain.from_iterable(turns)))
    eligible = candidates.list_candidates(turns, request.background)
    return (
        turns,
        matches,
        [segment for segment in eligible if segment.index not in matches.excluded],
    )


def _build_text(
    max_tokens: int,
    turns: list[list[Segment]],
    matches: InstructionMatches,
    eligible: list[Segment],
    report_progress: ProgressCallback,
) -> str:
    """Return the summary's text, including every requested item that the baseline contains.

    The baseline is the summary that is selected without prioritising the requested items.
    """
    if not matches.requested:
        return _select_segments(max_tokens, turns, matches, eligible, report_progress).render_text()
    unfocused = matches._replace(requested=set())
    baseline = _select_segments(
        max_tokens, turns, unfocused, eligible, lambda fraction: report_progress(fraction / 2)
    )
    baseline_text = baseline.render_text()
    focused = _select_segments(
        max_tokens,
        turns,
        matches,
        eligible,
        lambda fraction: report_progress(0.5 + fraction / 2),
        baseline,
    )
    text = focused.render_text()
    lost_items = matches.collect_items(baseline.selected) - matches.collect_items(focused.selected)
    return baseline_text if lost_items else text


def _select_segments(
    max_tokens: int,
    turns: list[list[Segment]],
    matches: InstructionMatches,
    eligible: list[Segment],
    report_progress: ProgressCallback,
    baseline: Selection | None = None,
) -> Selection:
    """Select segments in priority order, then fill the remaining tokens by score."""
    segments = list(chain.from_iterable(turns))
    selection = Selection(
        segments,
        build_dependency_graph(turns),
        weights.compute_segment_factors(turns),
        matches.excluded,
        matches.items,
        max_tokens,
        report_progress,
    )
    open_request = candidates.find_open_request(turns)
    if sum(segment.tokens for segment in open_request) <= _MAX_WHOLE_REQUEST_TOKENS:
        selection.select_all(open_request, weights.OPEN_REQUEST_LIMIT)
    prose = [
        segment
        for segment in open_request
        if segment.block_type is not BlockType.CODE and not segment.is_label
    ]
    selection.select_best(prose, weights.OPEN_REQUEST_LIMIT)
    if not selection.selected:
        selection.select_best(prose, 1)

    has_assistant = any(turn[0].turn.role is SpeakerRole.ASSISTANT for turn in turns)
    rules = (s for s in eligible if candidates.is_persistent_rule(s, has_assistant=has_assistant))
    selection.select_best(rules, weights.LOW_LIMIT if has_assistant else weights.HIGH_LIMIT)
    if baseline:
        selection.cover_items(baseline)
        requested = (segment for segment in eligible if segment.index in matches.requested)
        fraction = selection.used_fraction + weights.HIGH_LIMIT * (1 - selection.used_fraction)
        selection.select_best(requested, fraction, by_items=True)
    human_segments = list(filter(candidates.is_irreplaceable, eligible))
    if has_assistant:
        user_segments = [
            segment for segment in human_segments if segment.turn.role is SpeakerRole.PERSON
        ]
        is_terse = candidates.has_short_user_messages(user_segments)
        # A segment that is already selected, such as a rule, must not end the dependency chain.
        updates = [
            s
            for s in candidates.list_possible_updates(user_segments, is_terse=is_terse)
            if s not in selection
        ]
        if is_terse:
            selection.add_dependencies(link_to_updates(turns, updates))
        selection.select_latest(updates, weights.HIGH_LIMIT if is_terse else weights.LOW_LIMIT)
    selection.select_all(human_segments, weights.HUMAN_TEXT_LIMIT)
    if any(turn[0].turn.role is SpeakerRole.TOOL for turn in turns):
        selection.select_all(
            list(filter(candidates.is_assistant_note, eligible)), weights.NOTES_LIMIT
        )
        records = [
            s
            for s in eligible
            if s.turn.role is SpeakerRole.TOOL and s.block_type is BlockType.PROSE
        ]
        for predicate in (tools.is_refusal, tools.is_write_record):
            selection.select_latest([s for s in records if predicate(s.text)], weights.HIGH_LIMIT)

    selection.select_best((segment for segment in eligible if segment.novel_terms), 1)
    return selection


def _truncate_first_segment(segments: list[Segment], max_tokens: int) -> str:
    """Return a prefix of the first segment, for use when no whole segment fits in `max_tokens`."""
    text = _NO_TEXT
    if segments:
        speaker = segments[0].turn.speaker
        text = f"{speaker}: {segments[0].text}" if speaker else segments[0].text
    if count_tokens(text) <= max_tokens:
        return text
    for prefix_tokens in range(max_tokens - 1, 0, -1) if segments else ():
        prefix = take_first_tokens(text, prefix_tokens)
        words = prefix.rpartition(" ")[0]
        clipped = f"{words} {ELLIPSIS}" if 2 * len(words) > len(prefix) else prefix + ELLIPSIS
        if count_tokens(clipped) <= max_tokens:
            return clipped
    return ELLIPSIS
