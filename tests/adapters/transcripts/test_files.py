"""Reading files in any encoding, compressed files and corrupt files."""

import io
import json
import random
import tracemalloc
import zipfile

import pytest
from support.exports import (
    encode_json,
    encode_json_lines,
    encode_zip,
    make_chatgpt_conversation,
    parse_transcripts,
)
from threadfold.adapters.transcripts import files, read_transcripts
from threadfold.core.errors import Failure, InvalidInput, LimitExceeded
from threadfold.core.transcript import Transcript

MESSAGES = [{"role": "user", "content": 'Olá 😀 "你好"'}, {"role": "assistant", "content": "Oi"}]
A, B, C = (make_chatgpt_conversation(title, "Hi", "Hello") for title in "ABC")


def list_titles(outcomes):
    return [None if isinstance(outcome, Failure) else outcome.title for outcome in outcomes]


@pytest.fixture(params=[5, 1 << 20], ids=["tiny chunks", "one chunk"])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", request.param)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_line_endings_and_blank_lines_do_not_affect_the_result(encoding, chunk_size):
    lines = "\r\n\r\n".join(json.dumps(message, ensure_ascii=False) for message in MESSAGES)
    for text in (f"\r\n{lines}\r\n", json.dumps(MESSAGES, indent=2).replace("\n", "\r\n")):
        assert parse_transcripts(text.encode(encoding)) == [Transcript("chat", MESSAGES)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no conversations"),
        (b"[]", "no conversations"),
        (b'{"role": "user", "content": "Hi",}', "trailing comma"),
        (b"```json\n{}\n```", "a Markdown code fence"),
        (b"{'role': 'user'}", "double quotes"),
        (b"User: Hi\nAssistant: Hello", "line 1, column 1"),
        (b'{\n  "messages": [\n    {"role": "user" "content": "Hi"}\n  ]\n}', "line 3, column 21"),
        ('[\n{"role": "user", "content": "Olá!"}]'.encode("cp1252"), "Line 2 is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"role": ' + b"9" * 5000 + b"}", "too many digits"),
        (encode_zip({"conversations.json": [A]})[:-30], "corrupt or truncated"),
        (encode_zip({"photo.png": b"x", "user.json": {"id": 1}}), "no conversations.json"),
        (encode_zip({"conversations.json": [A]}, zipfile.ZIP_BZIP2), "method 12; expected"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused_with_the_cause(data, cause, chunk_size):
    with pytest.raises(InvalidInput, match=cause):
        parse_transcripts(data)


BAD_LINES = [b"oops", b'{"title": "cut', b'{"mapping": {', b"{", b"[oops", b"[1]", b'{"sku": 1}']


@pytest.mark.parametrize("bad_line", BAD_LINES)
@pytest.mark.parametrize("index", range(3))
def test_only_the_invalid_line_among_conversations_is_skipped(bad_line, index, chunk_size):
    lines, expected = [A, B], ["A", "B"]
    lines.insert(index, bad_line)
    expected.insert(index, None)
    outcomes = parse_transcripts(encode_json_lines(*lines))
    assert list_titles(outcomes) == expected
    assert outcomes[index].message.startswith(f"Line {index + 1}:")


@pytest.mark.parametrize("bad_line", BAD_LINES)
@pytest.mark.parametrize("index", [1, 2])
def test_an_invalid_line_among_messages_fails_their_conversation(bad_line, index, chunk_size):
    [failure] = parse_transcripts(encode_json_lines(*MESSAGES[:index], bad_line, *MESSAGES[index:]))
    assert f"line {index + 1}" in failure.message


def test_a_truncated_file_yields_the_conversations_before_the_truncation():
    data = encode_json([A, B], indent=1)
    for end in range(len(encode_json([A], indent=1)), len(data) - 2):
        assert list_titles(parse_transcripts(data[:end])) == ["A", None]


def test_shards_are_read_in_order_and_the_rest_of_the_zip_is_ignored():
    export = encode_zip(
        {
            "export/conversations-001.json": [C],
            "export/conversations-000.json": [A, B],
            "export/export_manifest.json": {"files": []},
            "export/file-upload.json": MESSAGES,
            "__MACOSX/export/._conversations-000.json": b"\0\5\26\7",
        }
    )
    assert list_titles(parse_transcripts(export)) == ["A", "B", "C"]
    portal = encode_zip({"User Online Activity/chats.zip": export, "profile.json": {"id": 1}})
    fractions = []
    assert list_titles(parse_transcripts(portal, progress=fractions.append)) == ["A", "B", "C"]
    assert fractions == sorted(fractions) and 0 < fractions[0] < fractions[-1] == 1


def test_a_corrupt_shard_is_reported_and_the_others_are_read():
    failure, good = parse_transcripts(
        encode_zip({"conversations-0.json": b"[{", "conversations-1.json": [A]})
    )
    assert failure.message.startswith("conversations-0.json: The JSON is truncated")
    assert good.title == "A"


def test_a_zip_of_transcripts_titles_each_by_its_file():
    data = encode_zip(
        {"a.jsonl": encode_json_lines(*MESSAGES), "b.JSON": MESSAGES, "__MACOSX/._a.jsonl": b"\0"}
    )
    assert list_titles(parse_transcripts(data)) == ["a", "b"]


def test_a_corrupt_zip_is_reported_or_read_correctly():
    data, generator = encode_zip({"conversations.json": [A]}), random.Random(1)
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= generator.randrange(1, 256)
        try:
            outcomes = parse_transcripts(bytes(damaged))
        except InvalidInput:
            continue
        assert outcomes == parse_transcripts(data) or None in list_titles(outcomes)


def test_the_decompressed_size_limit_is_checked_before_reading():
    bomb = encode_zip({"conversations.json": encode_json([A]) + b" " * 1_000_000})
    for data in (bomb, encode_zip({"inner.zip": bomb}), encode_json([A] * 1000)):
        with pytest.raises(LimitExceeded, match="100,000 bytes"):
            next(read_transcripts(io.BytesIO(data), "export", limits={"bytes": 100_000}))


def test_zip_nesting_depth_is_limited():
    data = encode_zip({"conversations.json": [A]})
    for _ in range(3):
        data = encode_zip({"inner.zip": data})
    with pytest.raises(InvalidInput, match="nested 4 levels deep; the limit is 3"):
        parse_transcripts(data)


def test_too_many_consecutive_invalid_lines_stop_the_import():
    outcomes = parse_transcripts(encode_json_lines(A) + b"oops\n" * 100_000)
    assert len(outcomes) == 1002 and "too many errors" in outcomes[-1].message


def test_memory_does_not_grow_with_the_file():
    file = io.BytesIO(encode_json([make_chatgpt_conversation("Long", "word " * 20_000)] * 300))
    tracemalloc.start()
    count = sum(1 for _ in read_transcripts(file, "export"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 300 and peak < file.tell() / 4
