"""Merging the deltas of a stream into one assistant message, preserving all of their fields."""

import json
import secrets
from typing import Any

from ..core.formats.chat import ChatMessage

Delta = dict[str, Any]

# Streamed in fragments, so a fragment that equals the text before it is not a repetition.
_TEXT_FIELDS = {
    *("content", "reasoning_content", "reasoning", "refusal"),
    *("arguments", "input", "text", "summary"),
}
_IDENTIFIER_FIELDS = {"id", "type", "format"}
_FRAGMENTED_DETAIL_TYPES = ("reasoning.text", "reasoning.summary")


class MessageBuilder:
    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        # From the provider's `index`, which may be missing or reused, to the index in `_calls`.
        self._call_indexes: dict[int | None, int] = {}
        self._reasoning_details: list[dict[str, Any]] = []

    def add_delta(self, delta: Delta) -> Delta:
        """Merge `delta`, and return it with a distinct `index` and `id` for each tool call."""
        for name, value in delta.items():
            if name == "tool_calls":
                delta = delta | {name: list(map(self._add_call_fragment, value))}
            elif name == "reasoning_details":
                for fragment in value:
                    self._add_reasoning_fragment(fragment)
            else:
                _merge_fields(self._fields, {name: value})
        return delta

    def build_message(self) -> ChatMessage:
        message = {"role": "assistant", "content": "", **_join_texts(self._fields)}
        if self._reasoning_details:
            message["reasoning_details"] = _join_texts(self._reasoning_details)
        if self._calls:
            message["tool_calls"] = _join_texts(self._calls)
            for call in message["tool_calls"]:
                if function := call.get("function"):
                    function["arguments"] = function.get("arguments") or "{}"
        return message

    def _add_call_fragment(self, fragment: Delta) -> Delta:
        fragment = dict(fragment)
        provider_index = fragment.pop("index", None)
        index = self._find_call_index(provider_index, fragment)
        if index is None:
            index = len(self._calls)
            self._calls.append({})
            fragment["id"] = fragment.get("id") or f"call_{secrets.token_hex(12)}"
            fragment["type"] = fragment.get("type") or "function"
        else:
            # SDKs concatenate an `id` that is repeated.
            fragment.pop("id", None)
        self._call_indexes[provider_index] = self._call_indexes[None] = index
        _merge_fields(self._calls[index], fragment)
        return {"index": index, **fragment}

    def _find_call_index(self, provider_index: int | None, fragment: Delta) -> int | None:
        """Return the index of the call that `fragment` continues, or None if it starts a call."""
        if (index := self._call_indexes.get(provider_index)) is None:
            return None
        tool = fragment.get("function") or fragment.get("custom") or {}
        if call_id := fragment.get("id"):
            if self._calls[index]["id"] == call_id:
                return index
            matches = (i for i, call in enumerate(self._calls) if call["id"] == call_id)
            return next(matches, None if tool.get("name") else index)
        restarts = tool.get("name") and tool.get("arguments")
        return None if restarts and _has_complete_arguments(self._calls[index]) else index

    def _add_reasoning_fragment(self, fragment: Delta) -> None:
        """Merge a reasoning fragment. OpenRouter streams a block's text before its signature."""
        last = self._reasoning_details[-1] if self._reasoning_details else {}
        continues = (
            fragment.get("type") in _FRAGMENTED_DETAIL_TYPES
            and all(fragment.get(name) == last.get(name) for name in ("type", "index"))
            and not last.get("signature")
        )
        if not continues:
            self._reasoning_details.append({})
        _merge_fields(self._reasoning_details[-1], fragment)


class _TextFragments(list[str]):
    """A string that is joined once, at the end, so that merging takes linear time."""


def _merge_fields(target: dict[str, Any], delta: Delta) -> None:
    for name, value in delta.items():
        current = target.get(name)
        if value is None:
            continue
        if name in _IDENTIFIER_FIELDS:
            target[name] = current or value
        elif isinstance(value, str):
            if not isinstance(current, _TextFragments):
                current = target[name] = _TextFragments()
            if value and (name in _TEXT_FIELDS or current != [value]):
                current.append(value)
        elif isinstance(value, dict):
            if not isinstance(current, dict):
                current = target[name] = {}
            _merge_fields(current, value)
        elif isinstance(value, list) and type(current) is list:
            current.extend(value)
        else:
            target[name] = list(value) if isinstance(value, list) else value


def _join_texts(value: Any) -> Any:
    if isinstance(value, _TextFragments):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _join_texts(item) for name, item in value.items()}
    return list(map(_join_texts, value)) if isinstance(value, list) else value


def _has_complete_arguments(call: dict[str, Any]) -> bool:
    arguments = call.get("function", {}).get("arguments")
    if not (arguments and arguments[-1].rstrip().endswith("}")):
        return False
    try:
        json.loads("".join(arguments))
    except ValueError:
        return False
    return True
