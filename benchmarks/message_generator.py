"""Generate seeded messages of about 100 tokens, with Zipf-distributed word frequencies."""

import random
from functools import cache
from itertools import accumulate

from threadfold.core.tokens import load_encoding

_WORDS_PER_SENTENCE = 13
_SENTENCES_PER_MESSAGE = 7


@cache
def _load_vocabulary():
    # The tokenizer lists its tokens roughly by frequency, so Zipf's law fits its order.
    tokens = (load_encoding().decode([token]) for token in range(256, 100_000))
    words = [
        text[1:] for text in tokens if text[0] == " " and text.isascii() and text[1:].isalpha()
    ]
    return words, list(accumulate(1 / rank for rank in range(1, len(words) + 1)))


class MessageGenerator:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def make_text(self):
        words, weights = _load_vocabulary()
        return " ".join(
            " ".join(self._random.choices(words, cum_weights=weights, k=_WORDS_PER_SENTENCE)) + "."
            for _ in range(_SENTENCES_PER_MESSAGE)
        )

    def make_messages(self, count):
        return [
            {"role": ("user", "assistant")[i % 2], "content": self.make_text()}
            for i in range(count)
        ]
