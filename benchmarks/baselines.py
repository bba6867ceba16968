"""Baseline summarizers: the last messages, the last user messages, and sumy's LSA."""

import re
import warnings
from bisect import bisect_left

import Stemmer
from retention import render_transcript
from sumy.models.dom import ObjectDocumentModel, Paragraph, Sentence
from sumy.summarizers.lsa import LsaSummarizer
from sumy.utils import get_stop_words
from threadfold.core.tokens import count_tokens

warnings.filterwarnings("ignore", "Number of words")

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_SPEAKER = re.compile(r"^\w+: ")
# Without a minimum, LSA fills its token budget with "Yeah." and "Okay."
_MIN_SENTENCE_WORDS = 4
_WORD = re.compile(r"[\u4e00-\u9fff]|[^\W\d]+")


class _Tokenizer:
    """Replaces sumy's tokenizer, which requires downloaded data."""

    @staticmethod
    def to_words(text):
        return tuple(_WORD.findall(_SPEAKER.sub("", text)))


def _is_candidate(text):
    return len(_Tokenizer.to_words(text)) >= _MIN_SENTENCE_WORDS or text.startswith("[")


def build_tail_baseline(messages):
    """Return a function that renders the last whole `messages` that fit in `max_tokens`."""

    def summarize_within(max_tokens):
        starts = range(len(messages))
        start = bisect_left(
            starts,
            True,
            key=lambda index: count_tokens(render_transcript(messages[index:])) <= max_tokens,
        )
        return render_transcript(messages[start:])

    return summarize_within


def build_user_only_baseline(messages):
    return build_tail_baseline([message for message in messages if message["role"] == "user"])


def build_lsa_baseline(messages):
    """Return a function that selects the top LSA sentences within `max_tokens`, in source order."""
    texts = [
        text for text in _SENTENCE_END.split(render_transcript(messages)) if _is_candidate(text)
    ]
    summarizer = LsaSummarizer(Stemmer.Stemmer("english").stemWord)
    summarizer.stop_words = get_stop_words("english")
    ranking = []

    def record_ranking(ranked_sentences):
        ranking.extend(sentence.order for sentence in ranked_sentences)
        return ()

    sentences = [Sentence(text, _Tokenizer) for text in texts]
    summarizer(ObjectDocumentModel([Paragraph(sentences)]), record_ranking)

    def summarize_within(max_tokens):
        selected_indexes = []
        for index in ranking:
            if (token_count := count_tokens(texts[index] + "\n")) <= max_tokens:
                max_tokens -= token_count
                selected_indexes.append(index)
        return "\n".join(texts[index] for index in sorted(selected_indexes))

    return summarize_within
