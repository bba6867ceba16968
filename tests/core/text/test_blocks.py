import pytest
from threadfold.core.text.blocks import BlockType, split_blocks


def test_each_markdown_construct_is_its_own_block():
    text = "# Plan\nWe move today.\n- lamp\n- rug\n\n| a | b |\n```sh\nls\n```"
    assert list(split_blocks(text)) == [
        (BlockType.HEADING, ["# Plan"], ""),
        (BlockType.PROSE, ["We move today."], ""),
        (BlockType.ITEM, ["- lamp", "- rug"], ""),
        (BlockType.ROW, ["| a | b |"], ""),
        (BlockType.CODE, ["ls"], "```sh"),
    ]


def test_a_fence_is_closed_only_by_one_at_least_as_long():
    [block] = split_blocks("````\n```\n# A comment\n````")
    assert block.lines == ["```", "# A comment"]


@pytest.mark.parametrize("line", ["retries = 3", "$ make check", '{"a": 1}', "12:00:01 INFO up"])
def test_unfenced_code_is_detected(line):
    assert list(split_blocks(line)) == [(BlockType.CODE, [line], "```")]


def test_hard_wrapped_lines_are_joined_and_finished_sentences_are_not():
    start = "Whatever happens during the night shift, operators must"
    assert next(split_blocks(f"{start}\nnot restart it.")).lines == [f"{start} not restart it."]
    assert next(split_blocks(f"{start}.\nthen stop.")).lines == [f"{start}.", "then stop."]
