"""Inline reasoning: the chain of thought that some models write into the text of a reply."""

import re

from .text.punctuation import TERMINATORS

_TAG_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think")
# Each opening tag with its closing tag, in lower case.
_CLOSING_TAGS = {f"<{name}>": f"</{name}>" for name in _TAG_NAMES} | {
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
_OPENING = "|".join(map(re.escape, _CLOSING_TAGS))
_CLOSING = "|".join(map(re.escape, _CLOSING_TAGS.values()))
_FLAGS = re.IGNORECASE | re.ASCII
_ANY_TAG = re.compile(f"{_OPENING}|{_CLOSING}", _FLAGS)
# Code is matched too, so that the scan skips the tags inside it.
_TOKEN = re.compile(
    r"^[ \t]*+(?P<fence>`{3,}+(?![^\n`]*`)|~{3,}+)(?s:.*?)(?:^[ \t]*+(?P=fence)|\Z)"
    r"|(?<!`)(?P<ticks>`{1,3}+)(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)"
    rf"|(?P<line_start>^[ ]{{0,3}})?(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})",
    _FLAGS | re.MULTILINE,
)
_SENTENCE_ENDS = tuple(TERMINATORS)
_QUOTES = tuple("\"'“‘`(")


def strip_inline_reasoning(text: str) -> str:
    """Return an assistant's `text` without its reasoning. Text that has none is returned as is.

    Reasoning starts at an opening tag that begins a line or follows a sentence. If the closing tag
    is missing, as in a truncated reply, the reasoning extends to the end. If the opening tag is
    missing, because the chat template wrote that tag, the reasoning extends from the start. A tag
    in code or in the middle of a sentence is text. Do not call this function on a user's message or
    a tool result.
    """
    if not _ANY_TAG.search(text):
        return text
    answer_parts: list[str] = []
    answer_start = position = 0
    has_literal_opening = False
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["opening"]:
            if token.start() == answer_start or _starts_reasoning(token):
                answer_parts.append(text[answer_start : token.start()])
                answer_start = position = _find_reasoning_end(token)
            else:
                has_literal_opening = True
        elif token["closing"] and not answer_start and not _is_mention(text, *token.span()):
            # In "It writes <think>steps</think> first", the closing tag is literal too.
            is_literal = has_literal_opening and text[token.start() - 1] != "\n"
            if not is_literal:
                answer_start = position
    if not answer_start:
        return text
    return "\n".join(filter(None, map(str.strip, [*answer_parts, text[answer_start:]])))


def _starts_reasoning(opening: re.Match[str]) -> bool:
    text, (start, end) = opening.string, opening.span()
    preceding = text[max(start - 2, 0) : start].rstrip(" ")
    follows_sentence = preceding.endswith(_SENTENCE_ENDS) and not _is_mention(text, start, end)
    return opening["line_start"] is not None or follows_sentence


def _find_reasoning_end(opening: re.Match[str]) -> int:
    text = opening.string
    closing_tag = re.escape(_CLOSING_TAGS[opening["opening"].lower()])
    closing = re.compile(rf"(?:(?<![`\"'])|(?!{closing_tag}[`\"'])){closing_tag}\s*", _FLAGS)
    closing_match = closing.search(text, opening.end())
    return closing_match.end() if closing_match else len(text)


def _is_mention(text: str, start: int, end: int) -> bool:
    """Return whether the tag at `text[start:end]` is quoted, indented as code, or in a sentence."""
    preceding, following = text[max(start - 2, 0) : start], text[end : end + 2]
    if preceding.endswith(_QUOTES) and following.startswith(tuple("\"'”’`)")):
        return True
    is_indented = text.endswith(("    ", "\t"), 0, start)
    continues_sentence = following[:1] == " " and following[1:].islower()
    is_word = continues_sentence or following.startswith(tuple(".,;:?)"))
    return is_indented or (preceding.endswith(" ") and is_word)
