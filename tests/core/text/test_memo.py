from threadfold.core.text.memo import memoize_words


def test_short_keys_are_cached_and_long_keys_are_not():
    calls, long_key = [], "x" * 100
    record_call = memoize_words(calls.append)
    for key in ["word", long_key] * 2:
        record_call(key)
    assert calls == ["word", long_key, long_key]


def test_the_cache_is_bounded():
    calls = []
    record_call = memoize_words(calls.append)
    for number in [*range(100_000), 0]:
        record_call(str(number))
    assert calls.count("0") == 2
