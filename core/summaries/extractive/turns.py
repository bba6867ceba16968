"""Converts sources to turns, each with its speaker and its date or title."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from ...text.dates import format_date
from ..parsing import parse_summary
from ..request import Source, SourceToolCall
from . import excerpts, tools
from .records import SpeakerRole, Turn
from .speech import is_speech, remove_disfluencies

_SAMPLED_SOURCES = 100
_SAMPLED_CHARACTERS = 200
# Frequent English words that related languages lack.
_ENGLISH = re.compile(r"\b(?:the|and|you|that|it|with|this|have|what|my|your|for|to|of)\b", re.I)
_MIN_ENGLISH_FRACTION = 0.06
# A named assistant is treated as a person, unless it writes this many times as much as the users.
_MAX_HUMAN_LENGTH_RATIO = 2
_DEFAULT_ROLES = {
    "user": SpeakerRole.PERSON,
    "assistant": SpeakerRole.ASSISTANT,
    "tool": SpeakerRole.TOOL,
}


def build_turns(sources: Sequence[Source]) -> list[Turn]:
    turns = list(_convert_sources(sources))
    records = [turn for turn in turns if turn.role is SpeakerRole.TOOL]
    is_current = dict(
        zip(records, tools.flag_current_records([turn.text for turn in records]), strict=True)
    )
    return [turn for turn in turns if is_current.get(turn, True)]


def _compute_length_ratio(sources: Sequence[Source]) -> float:
    """Return the ratio of the assistant's characters to the users' characters."""
    lengths = {"user": 1, "assistant": 1}
    for source in sources:
        if source.kind in lengths:
            lengths[source.kind] += len(source.text_without_calls)
    return lengths["assistant"] / lengths["user"]


def _convert_sources(sources: Sequence[Source]) -> Iterator[Turn]:
    sample = _sample_text(sources)
    is_english = len(_ENGLISH.findall(sample)) > _MIN_ENGLISH_FRACTION * sample.count(" ")
    is_transcript = is_english and is_speech(sample)
    roles = _infer_roles(sources)
    # Calls without a result so far. Providers reuse call ids in later turns.
    pending_calls: dict[str | None, SourceToolCall] = {}
    section = ""
    for source in sources:
        speaker = " ".join(source.speaker.split())
        if source.kind != "tool":
            yield from _flush_pending_calls(pending_calls, section)
        section = _format_date_line(source.created_at, is_english)
        if source.kind == "summary":
            yield from _parse_summary_turns(source.text, roles)
        elif source.kind == "document":
            yield Turn(SpeakerRole.NONE, f"# {speaker}" if speaker else "", "", source.text)
        elif source.kind == "tool":
            yield _build_tool_turn(pending_calls.pop(source.tool_call_id, None), source, section)
        else:
            role = SpeakerRole.PERSON if source.kind == "user" else roles[speaker]
            text = (
                remove_disfluencies(source.text_without_calls)
                if is_transcript and role is SpeakerRole.PERSON
                else source.text_without_calls
            )
            arguments = " ".join(f"{call.name} {call.arguments[:500]}" for call in source.calls)
            yield Turn(
                role,
                section,
                speaker,
                text,
                call_text=arguments,
                is_transcript=is_transcript,
                is_beside_results=source.kind == "user" and not source.starts_turn,
            )
            pending_calls.update((call.id, call) for call in source.calls)
    yield from _flush_pending_calls(pending_calls, section)


def _build_tool_turn(call: SourceToolCall | None, result: Source, section: str) -> Turn:
    record, excerpt = tools.format_record(call, result.text), ()
    if call and tools.is_write_record(record) and not tools.is_failure(record):
        excerpt = excerpts.extract_added_lines(call)
    return Turn(SpeakerRole.TOOL, section, "tool", record, excerpt=excerpt)


def _infer_roles(sources: Sequence[Source]) -> dict[str, SpeakerRole]:
    is_model = _compute_length_ratio(sources) > _MAX_HUMAN_LENGTH_RATIO or any(
        source.calls for source in sources
    )
    role = SpeakerRole.ASSISTANT if is_model else SpeakerRole.PERSON
    names = (" ".join(source.speaker.split()) for source in sources if source.kind == "assistant")
    return {**dict.fromkeys(names, role), **_DEFAULT_ROLES}


def _flush_pending_calls(
    pending_calls: dict[str | None, SourceToolCall], section: str
) -> list[Turn]:
    turns = [
        Turn(SpeakerRole.TOOL, section, "tool", tools.format_record(c, None))
        for c in pending_calls.values()
    ]
    pending_calls.clear()
    return turns


def _parse_summary_turns(summary: str, roles: dict[str, SpeakerRole]) -> Iterator[Turn]:
    for section, (speaker, text) in parse_summary(summary):
        role = roles.get(speaker, SpeakerRole.PERSON) if speaker else SpeakerRole.NONE
        turn = Turn(role, section, speaker, text, is_from_summary=True)
        yield _parse_tool_turn(turn) if role is SpeakerRole.TOOL else turn


def _parse_tool_turn(turn: Turn) -> Turn:
    record, *rest = [line for line in turn.text.splitlines() if not line.startswith("```")] or [""]
    if tools.ARROW not in record:
        # Release 0.1.0 quoted raw output.
        return replace(turn, text=tools.format_record(None, "\n".join([record, *rest])))
    return replace(
        turn, text=record, excerpt=excerpts.group_lines(rest * tools.is_write_record(record))
    )


def _sample_text(sources: Sequence[Source]) -> str:
    messages = [source for source in sources if source.kind != "tool"]
    sampled = messages[:: len(messages) // _SAMPLED_SOURCES + 1]
    return " ".join(source.text_without_calls[:_SAMPLED_CHARACTERS] for source in sampled)


def _format_date_line(time: datetime | None, is_english: bool) -> str:
    if time is None:
        return ""
    return f"[{format_date(time)}]" if is_english else f"[{time.date()}]"
