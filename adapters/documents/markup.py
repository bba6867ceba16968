"""Plain-text markup for superscripts, subscripts, struck text and checkboxes in all formats."""

import re

# These Unicode noncharacters delimit superscripts and subscripts until `resolve_markup` can inspect
# the adjacent characters.
_SUPERSCRIPT, _SUBSCRIPT, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_SCRIPT_RUN = re.compile(
    f"([{_SUPERSCRIPT}{_SUBSCRIPT}])[^{_SUPERSCRIPT}-{_END}]*{_END}(?:\\1[^{_SUPERSCRIPT}-{_END}]*{_END})*"
)
_STRIKE_START, _STRIKE_END = "\ufdd4", "\ufdd5"
_STRIKE_DELIMITERS = re.compile(f"[{_STRIKE_START}{_STRIKE_END}]")
_ADJACENT_STRIKES = re.compile(f"{_STRIKE_END}( *){_STRIKE_START}")
_DELIMITERS = re.compile(f"[{_SUPERSCRIPT}-{_END}{_STRIKE_START}{_STRIKE_END}]")
# Symbol fonts use this private-use range, so the meaning of a code point depends on the font.
_SYMBOLS = re.compile("[\uf020-\uf0ff]+")
_BULLET = re.compile("[\uf0a7\uf0b7]")
_ORDINAL = re.compile("st|nd|rd|th|er|re|e|ème|º|ª")
_SINGLE_TERM = re.compile(r"[-+\u2212]?\w+[-+\u2212)]?|\(.*\)")


def mark_superscript(text: str) -> str:
    return f"{_SUPERSCRIPT}{text}{_END}"


def mark_subscript(text: str) -> str:
    return f"{_SUBSCRIPT}{text}{_END}"


def mark_struck(text: str) -> str:
    """Delimit `text` as struck, excluding its outer whitespace. Adjacent runs are joined later."""
    text = _STRIKE_DELIMITERS.sub("", text)
    stripped = text.strip()
    return text.replace(stripped, _STRIKE_START + stripped + _STRIKE_END, 1) if stripped else text


def strip_delimiters(text: str) -> str:
    return _DELIMITERS.sub("", text)


def resolve_markup(text: str) -> str:
    """Replace the delimiters in `text`, keeping numbers separate: 10^6 and 101_2, but H2O."""
    text = _STRIKE_DELIMITERS.sub("~~", _ADJACENT_STRIKES.sub(r"\1", text))
    text = _SYMBOLS.sub("[Symbol]", _BULLET.sub("•", text))
    return strip_delimiters(_SCRIPT_RUN.sub(_format_script_run, text))


def _format_script_run(run: re.Match[str]) -> str:
    raw_text = strip_delimiters(run[0])
    text = raw_text.strip()
    before, after = run.string[run.start() - 1 : run.start()], run.string[run.end() : run.end() + 1]
    if not any(map(str.isalnum, text)) or text.startswith("[") or _ORDINAL.fullmatch(text):
        return raw_text
    if run[1] == _SUBSCRIPT and not (before.isdigit() or after.isdigit()):
        return raw_text
    operator = "^" if run[1] == _SUPERSCRIPT else "_"
    term = text if _SINGLE_TERM.fullmatch(text) else f"({text})"
    return operator + term + (" " if after.isalnum() or raw_text[-1].isspace() else "")


def format_checkbox(checked: bool) -> str:
    return "[x]" if checked else "[ ]"


def format_placeholder(label: str, text: str | None) -> str:
    text = " ".join((text or "").split())
    return f"[{label}: {text}]" if text else f"[{label}]"
