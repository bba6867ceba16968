"""Detects persistent rules and preferences. This runs during indexing, so it must be fast.

A rule is recalled for any query, so only unambiguous phrases count.
"""

import re

_CLAUSE_OPENING = re.compile(
    r"[.!?:;,\n] ?(?:please |bitte )?(?:always|never|do not|don't(?! worry| know)|avoid|remember"
    r"|call me|immer|niemals|toujours|jamais|siempre|nunca|sempre|altijd|nooit|всегда|никогда)\b"
)
_ASCII_PHRASES = (
    *(
        "from now on",
        "going forward",
        "prefer",
        "'d rather",
        "would rather",
        "allerg",
        "my favo",
        "you must",
    ),
    *("i hate", "i dislike", "can't stand", "should always", "should never"),
    *("ab jetzt", "bevorzug", "a partir de ahora", "a partir de agora", "prefiero", "prefiro"),
)
_NON_ASCII_PHRASES = (
    *("désormais", "préfère", "alérgic", "предпочита", "аллерги"),
    *(
        "以后请",
        "一律",
        "必须",
        "过敏",
        "喜欢",
        "必ず",
        "今後",
        "アレルギー",
        "항상",
        "절대",
        "알레르기",
    ),
)


def contains_rule(text: str) -> bool:
    text = f"\n{text.lower()}".replace("’", "'")
    phrases = _ASCII_PHRASES if text.isascii() else _ASCII_PHRASES + _NON_ASCII_PHRASES
    return any(map(text.__contains__, phrases)) or _CLAUSE_OPENING.search(text) is not None
