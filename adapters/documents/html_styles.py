"""Finding the elements of a web page that are displayed with strikethrough."""

import re
from collections.abc import Iterator
from contextlib import suppress

from bs4 import BeautifulSoup, Tag
from soupsieve import SelectorSyntaxError

# The class is the utility class of CSS frameworks, whose style sheets are not fetched.
_STRUCK_BY_DEFAULT = "s, strike, del, .line-through, .text-decoration-line-through"
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.S)
_RULE = re.compile(r"(?:\A|(?<=[{};]))([^{};]+)\{([^{}]*)\}")
_DECORATION = re.compile(r"(?<![\w-])text-decoration(?:-line)?\s*:([^;]*)", re.I)
_SELECTOR = re.compile(r"(?:[^,(]|\([^()]*\))+")
# Each selector costs a pass over the page.
_MAX_SELECTORS = 100


def find_struck_elements(page: BeautifulSoup) -> list[Tag]:
    """Apply the `text-decoration` of tags, then `<style>` rules, then `style` attributes."""
    struck = {id(element): element for element in page.select(_STRUCK_BY_DEFAULT)}
    rules = sorted(_parse_rules(page), key=lambda rule: _get_specificity(rule[0]))
    striking_rules = [rule for rule in rules if rule[1]][:_MAX_SELECTORS]
    resetting_rules = [rule for rule in rules if not rule[1]][:_MAX_SELECTORS]
    applied_rules = {*striking_rules, *resetting_rules}
    for selector, is_struck in filter(applied_rules.__contains__, rules):
        with suppress(SelectorSyntaxError, NotImplementedError):
            if is_struck:
                struck |= {id(element): element for element in page.select(selector)}
            else:
                struck = {key: tag for key, tag in struck.items() if not tag.css.match(selector)}
    for element in page.select("[style*=text-decoration i]"):
        match _parse_line_through(str(element["style"])):
            case True:
                struck[id(element)] = element
            case False:
                struck.pop(id(element), None)
    return list(struck.values())


def _parse_rules(page: BeautifulSoup) -> Iterator[tuple[str, bool]]:
    """Yield each selector that sets `text-decoration`, and whether it sets `line-through`."""
    for style in page.select("style"):
        for selectors, declarations in _RULE.findall(_COMMENT.sub("", style.string or "")):
            if (is_struck := _parse_line_through(declarations)) is not None:
                yield from ((name.strip(), is_struck) for name in _SELECTOR.findall(selectors))


def _parse_line_through(declarations: str) -> bool | None:
    """Return whether `declarations` set `line-through`, or None without `text-decoration`."""
    values = _DECORATION.findall(declarations)
    return "line-through" in values[-1].lower() if values else None


def _get_specificity(selector: str) -> tuple[int, int]:
    return selector.count("#"), sum(map(selector.count, ".[:"))
