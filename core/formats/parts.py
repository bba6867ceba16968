"""The parsing, conversion and token counting of content parts in every supported format."""

import base64
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import imagesize

from .. import tokens

Part = dict[str, Any]

TEXT_TYPES = ("text", "input_text", "output_text")
THINKING_TYPES = ("thinking", "redacted_thinking")
IMAGE_TYPES = ("image_url", "image", "input_image", "computer_screenshot")
DOCUMENT_TYPES = ("file", "input_file", "document")
MEDIA_TYPES = (*IMAGE_TYPES, *DOCUMENT_TYPES, "input_audio", "audio", "video_url")
# Providers reject an empty message.
NO_TEXT = "[No text.]"
OMITTED_MEDIA_TEXT = "[An image or a file was left out here.]"
# LiteLLM appends this and Gemini's signature to a call's id.
SIGNATURE_SEPARATOR = "__thought__"
_SIGNATURE_FIELDS = {"signature", "thought_signature", "thought_signatures", "thoughtSignature"}
_ID_FIELDS = {"id", "tool_call_id", "call_id", "tool_use_id"}

# Claude's count, which is the highest: platform.claude.com/docs/en/build-with-claude/vision
_PATCH_PIXELS = 28
_PIXELS_PER_TOKEN = 750
_MAX_IMAGE_TOKENS = 4784
# Gemini's token count for any small image.
_MIN_IMAGE_TOKENS = 258
_LOW_DETAIL_TOKENS = 85
_REMOTE_IMAGE_TOKENS = 1600
_MIN_FILE_TOKENS = 1000
_MAX_FILE_TOKENS = 20_000
_FILE_CHARACTERS_PER_TOKEN = 100


class Media(NamedTuple):
    """An image or a document, identified by a URL or by a provider's file id."""

    is_image: bool
    # A `data:` URL if the content is inline.
    url: str | None
    file_id: str | None = None
    name: str | None = None
    detail: str | None = None

    @property
    def inline_data(self) -> tuple[str, str] | None:
        """The media type and the base64 data, or None if the content is not inline."""
        if not (self.url and self.url.startswith("data:")):
            return None
        header, _, data = self.url.partition(",")
        return header.removeprefix("data:").partition(";")[0], data


def filter_objects(value: Any) -> list[Part]:
    """Return the dicts in `value`, or an empty list if `value` is not a list."""
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def to_part_list(content: Any) -> list[Part]:
    return (
        [make_text_part(content)]
        if content and isinstance(content, str)
        else filter_objects(content)
    )


def make_text_part(value: str) -> Part:
    return {"type": "text", "text": value}


def is_text(part: Part) -> bool:
    return part.get("type") in TEXT_TYPES and isinstance(part.get("text"), str)


def to_thinking_block(part: Part) -> Part | None:
    """Return `part` as Anthropic's block, if it is thinking in Anthropic's or LangChain's form."""
    kind = part.get("type")
    if kind in THINKING_TYPES:
        return part
    if kind == "non_standard":
        return to_thinking_block(_as_dict(part.get("value")))
    if kind not in ("reasoning", "reasoning_content"):
        return None
    # Bedrock's block nests its fields under its type, and LangChain's own under `extras`.
    fields = part | _as_dict(part.get("extras")) | _as_dict(part.get(kind))
    if data := _find_string(fields.get("redacted_content"), fields.get("redactedContent")):
        return {"type": "redacted_thinking", "data": data}
    if not (signature := fields.get("signature")):
        return None
    thinking = _find_string(fields.get("reasoning"), fields.get("text")) or ""
    return {"type": "thinking", "thinking": thinking, "signature": signature}


def is_thinking(part: Part) -> bool:
    return to_thinking_block(part) is not None


def join_text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if is_text(part))
    return content or ""


def replace_text(content: Any, new_text: str, part_type: str = "text") -> Any:
    """Return `content` with its text replaced by `new_text`. Other parts are preserved."""
    if not isinstance(content, list):
        return new_text
    first_index = next((i for i, part in enumerate(content) if is_text(part)), None)
    other_parts = [part for part in content if not is_text(part)]
    if new_text or not other_parts:
        old_part = {"type": part_type} if first_index is None else content[first_index]
        # These fields repeat the old text, or contain offsets into it.
        cleared = {field: [] for field in ("logprobs", "annotations") if old_part.get(field)}
        kept = {field: value for field, value in old_part.items() if field != "citations"}
        other_parts.insert(first_index or 0, {**kept, **cleared, "text": new_text})
    return other_parts


def _as_dict(value: Any) -> Part:
    return value if isinstance(value, dict) else {}


def _find_string(*values: Any) -> str | None:
    return next((value for value in values if value and isinstance(value, str)), None)


def parse_media(part: Part) -> Media | None:
    if (kind := part.get("type")) not in IMAGE_TYPES and kind not in DOCUMENT_TYPES:
        return None
    # Each format nests the same few fields in its own way.
    fields = part | _as_dict(part.get("source")) | _as_dict(part.get(kind))
    url = _find_string(*map(fields.get, ("url", "image_url", "file_url", "file_data")))
    file_id = _find_string(fields.get("file_id"))
    if fields.get("type") == "base64":
        url = f"data:{fields.get('media_type')};base64,{fields.get('data')}"
    elif file_id and "://" in file_id:
        url, file_id = file_id, None
    elif url and kind in DOCUMENT_TYPES and ":" not in url[:10]:
        url = f"data:application/pdf;base64,{url}"
    name = _find_string(fields.get("filename"), fields.get("title"))
    media = Media(kind in IMAGE_TYPES, url, file_id, name, _find_string(fields.get("detail")))
    return media if url or file_id else None


def extract_part_text(part: Part) -> str | None:
    """Return the text of a text part, a refusal or a plain-text document, and otherwise None."""
    if is_text(part):
        return part["text"]
    if part.get("type") not in ("refusal", "document", "search_result"):
        return None
    fields = part | _as_dict(part.get("source"))
    plain_text = fields.get("data") if fields.get("type") == "text" else None
    return _find_string(
        fields.get("refusal"), plain_text, join_text(to_part_list(fields.get("content")))
    )


def to_chat(part: Part) -> Part | None:
    """Convert `part` to Chat Completions. Return None if it is specific to its provider."""
    if (part_text := extract_part_text(part)) is not None:
        return make_text_part(part_text)
    media = parse_media(part)
    if media and media.is_image and media.url:
        detail = {"detail": media.detail} if media.detail in ("low", "high") else {}
        return {"type": "image_url", "image_url": {"url": media.url, **detail}}
    if media and not media.is_image:
        source = {"file_data" if media.inline_data else "file_id": media.url or media.file_id}
        return {"type": "file", "file": source | ({"filename": media.name} if media.name else {})}
    return part if part.get("type") == "input_audio" else None


def to_chat_content(content: Any) -> str | list[Part]:
    """Convert `content` of any format to chat content, which is a string if it is only text."""
    if isinstance(content, str):
        return content
    chat_parts = list(filter(None, map(to_chat, filter_objects(content))))
    if not all(map(is_text, chat_parts)):
        return chat_parts
    # Citations split a text in the middle of sentences.
    has_citations = any(part.get("citations") for part in filter_objects(content))
    return ("" if has_citations else "\n\n").join(
        part["text"] for part in chat_parts if part["text"]
    )


def list_unconverted(content: Any) -> list[Any]:
    """Return the values in `content` that `to_chat_content` omits."""
    return [part.get("citations") if to_chat(part) else part for part in filter_objects(content)]


def iterate_media(value: Any) -> Iterator[Part]:
    if isinstance(value, dict) and value.get("type") in MEDIA_TYPES:
        if extract_part_text(value) is None:
            yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_media(item)


def count_value_tokens(value: Any) -> int:
    """Return the token count of any JSON value in a message."""
    if isinstance(value, str):
        return tokens.count_tokens(value)
    if isinstance(value, list):
        return sum(map(count_value_tokens, value))
    if not isinstance(value, dict):
        return 0 if value is None else tokens.count_tokens(str(value))
    kind = value.get("type")
    if kind in IMAGE_TYPES:
        return _count_image_tokens(parse_media(value))
    if kind == "image_generation_call":
        return _REMOTE_IMAGE_TOKENS
    if (kind in MEDIA_TYPES and extract_part_text(value) is None) or (
        "data" in value and "transcript" in value
    ):
        size = _count_characters(value) // _FILE_CHARACTERS_PER_TOKEN
        return min(max(size, _MIN_FILE_TOKENS), _MAX_FILE_TOKENS)
    return sum(
        count_value_tokens(item)
        for field, item in get_counted_fields(value).items()
        if field != "type"
    )


def strip_signature(call_id: str) -> str:
    return call_id.partition(SIGNATURE_SEPARATOR)[0]


def get_counted_fields(value: Part) -> Part:
    """Return the fields that count as prompt tokens, which excludes signatures."""
    kind = value.get("type")
    if kind == "thinking" and not value.get("thinking"):
        # With the text omitted, the signature is the only measure of reasoning that Claude reads.
        return value
    if kind == "reasoning" and (
        blocks := _as_dict(value.get("provider_data")).get("thinking_blocks")
    ):
        # The Agents SDK derives the item's other fields from these blocks.
        return {"thinking_blocks": blocks}
    if kind == "reasoning.encrypted" and str(value.get("format", "google")).startswith("google"):
        # OpenRouter's form of a Gemini signature.
        return {}
    return {
        field: strip_signature(item) if field in _ID_FIELDS and isinstance(item, str) else item
        for field, item in value.items()
        if field not in _SIGNATURE_FIELDS
    }


def count_token_difference(old: Any, new: Any) -> int:
    """Return the token count of `new` minus that of `old`, counting only the changed values."""
    if old == new:
        return 0
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return sum(map(count_token_difference, old, new, strict=True))
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") not in MEDIA_TYPES:
        old, new = get_counted_fields(old), get_counted_fields(new)
        fields = (old.keys() | new.keys()) - {"type", "role"}
        return sum(count_token_difference(old.get(field), new.get(field)) for field in fields)
    return count_value_tokens(new) - count_value_tokens(old)


def _count_image_tokens(image: Media | None) -> int:
    if image and image.detail == "low":
        return _LOW_DETAIL_TOKENS
    if not (inline := image and image.inline_data):
        return _REMOTE_IMAGE_TOKENS
    try:
        width, height = imagesize.get(io.BytesIO(base64.b64decode(inline[1])))
    except ValueError:
        width = height = 0
    if min(width, height) <= 0:
        return _MIN_FILE_TOKENS
    width, height = min(width, 2**16), min(height, 2**16)
    patches = math.ceil(width / _PATCH_PIXELS) * math.ceil(height / _PATCH_PIXELS)
    area = math.ceil(width * height / _PIXELS_PER_TOKEN)
    return min(max(patches, area, _MIN_IMAGE_TOKENS), _MAX_IMAGE_TOKENS)


def _count_characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_count_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0
