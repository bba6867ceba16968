"""Rendering a message's Markdown as sanitized HTML."""

import re
from functools import cache
from html import escape

import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

# Longer text is rendered verbatim, because parsing it would occupy a thread for seconds.
_MAX_PARSED_CHARACTERS = 100_000
# The time to parse a sequence of brackets grows with this limit.
_MAX_NESTING = 20

# Text whose characters Markdown would wrongly consume as markup. Each pattern stops at its own next
# opening delimiter, so matching takes linear time.
_LITERAL_TEXT = re.compile(
    r"""
      \\\( (?:(?!\\\().)*? \\\)                # LaTeX
    | \\\[ (?:(?!\\\[).)*? \\\]
    | \$\$ [^$]+ \$\$
    | \$ [^\s$\d][^$\n`]* (?<=\S)\$ (?!\d)
    | (?<=\b[A-Za-z]) :\\ [^\s*`]*             # C:\Users\_tmp
    | (?<=[A-Za-z0-9]) \* (?=[A-Za-z0-9])      # x*2*3
    | (?<=\d) \*\* (?=\d)
    | __[a-z]+(?:_[a-z]+)*__                   # __init__.py
    """,
    re.VERBOSE | re.DOTALL,
)
_FORMULA_DELIMITERS = {"\\[": "\\]", "$$": "$$"}


def _parse_literal_text(state: StateInline, silent: bool) -> bool:
    if match := _LITERAL_TEXT.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


def _parse_formula_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a LaTeX display block, whose lines could be mistaken for a list or a heading."""

    def get_line(number: int) -> str:
        return state.src[state.bMarks[number] : state.eMarks[number]].strip()

    if (closing := _FORMULA_DELIMITERS.get(get_line(start))) is None:
        return False
    end_lines = (
        n for n in range(start + 1, end) if get_line(n) in ("", closing, *_FORMULA_DELIMITERS)
    )
    if (last := next(end_lines, None)) is None or get_line(last) != closing:
        return False
    if not silent:
        text = state.getLines(start, last + 1, state.blkIndent, True)
        state.push("code_block", "code", 0).content = text
        state.line = last + 1
    return True


@cache
def _get_parser() -> MarkdownIt:
    # An image would make the reader's browser request a URL that the text's author chose.
    options = {"breaks": True, "maxNesting": _MAX_NESTING}
    # A line such as "[1]: https://example.com" would be taken as a definition, and vanish.
    parser = MarkdownIt("js-default", options).disable(["image", "reference"])
    parser.inline.ruler.before("escape", "literal_text", _parse_literal_text)
    parser.block.ruler.before("fence", "formula", _parse_formula_block, {"alt": ["paragraph"]})
    return parser


def render_html(text: str) -> str:
    if len(text) > _MAX_PARSED_CHARACTERS:
        return f"<pre>{escape(text)}</pre>"
    return nh3.clean(
        _get_parser().render(text),
        attributes={"a": {"href", "title"}, "ol": {"start"}, "code": {"class"}},
        url_schemes={"http", "https", "mailto"},
        link_rel="noopener noreferrer nofollow",
    )
