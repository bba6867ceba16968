"""Converting the inline markers that ChatGPT renders as names, links, formulas and citations."""

import json
import re
from collections.abc import Iterator
from typing import Any

# A marker has a kind and arguments. An interrupted reply can end inside a marker.
_MARKER = re.compile("\ue200(\\w*)((?:\ue202[^\ue200\ue201]*)?)(?:\ue201|\\Z)")
_CONTROL_CHARACTER = re.compile("[\ue200-\ue206]")
_SOURCE_ID = re.compile(r"turn\d+\w+")
# Older models cite a numbered source, as in 【6†source】 and 【4:0†report.pdf】.
_CITATION = (
    r"(?:&#8203;|\u200b)?(?:"
    r"(?:``)?【oaicite:\d+】(?:``)?|:{1,2}contentReference\[oaicite:\d+\]\{index=\d+\}"
    r"|【[!-~]+†[^【】\n]*(?:】|\Z)"
    r")(?:&#8203;|\u200b)?"
)
# Code is matched so that it can be kept. The space before a citation stays if a word follows.
_CITATION_OR_CODE = re.compile(
    rf" (?:{_CITATION})++(?!\w)|{_CITATION}|(?P<code>```(?s:.*?)(?:```|\Z)|`[^`\n]+`)"
)
_RESULT_LINK = re.compile(r"【\d+(?::\d+)?†([^【】\n]*)】")


def remove_citations(reply: str) -> str:
    """Remove the references in `reply` to search results and files, except inside code."""
    if "【" not in reply and "oaicite" not in reply:
        return reply
    return _CITATION_OR_CODE.sub(lambda match: match["code"] or "", reply)


def unwrap_result_links(result: str) -> str:
    """Write each link of a browsing tool, `【3†Title†host】`, as `[Title, host]`."""
    return _RESULT_LINK.sub(lambda link: f"[{link[1].strip().replace('†', ', ')}]", result)


def replace_markers(text: str) -> str:
    if text.isascii() or not _CONTROL_CHARACTER.search(text):
        return text
    return _CONTROL_CHARACTER.sub("", _MARKER.sub(_render_marker, text)).rstrip()


def _render_marker(marker: re.Match[str]) -> str:
    kind, arguments = marker[1], marker[2].split("\ue202")[1:]
    if kind.endswith("cite") or not arguments:
        return ""
    try:
        return _render_json_argument(kind, json.loads(arguments[0]), arguments[0])
    except ValueError, RecursionError:
        label, url = arguments[0], arguments[-1]
    if _SOURCE_ID.match(label) or label.startswith(("[", "{")):
        return ""
    return f"[{label}]({url})" if url.startswith("http") and url != label else label


def _render_json_argument(kind: str, value: Any, raw_text: str) -> str:
    match value:
        case [_, str(name), *_]:  # An entity, after its category or id.
            return name
        case {"selections": list(products)}:
            return ", ".join(
                filter(None, (_render_json_argument(kind, product, "") for product in products))
            )
        case dict() if kind == "genui":
            return " ".join(_extract_formulas(value)) or "[Widget]"
        case dict() | list():  # For example an image search, whose results are not exported.
            return ""
        case _:
            return raw_text


def _extract_formulas(widgets: dict[str, Any]) -> Iterator[str]:
    for name, widget in widgets.items():
        if "math" in name and isinstance(widget, dict) and "content" in widget:
            yield f"${widget['content']}$"
