import random

import pytest
from threadfold.core import ids


def test_formatted_ids_parse_to_their_kind_key_and_number():
    generator = random.Random(1)
    for key in (0, 2**39 - 1, *(generator.getrandbits(39) for _ in range(50))):
        assert ids.parse_id(ids.format_conversation_id(key)) == ("conv", key, 0)
        kind, number = generator.choice(list(ids.Kind)), generator.getrandbits(40)
        assert ids.parse_id(ids.format_child_id(kind, key, number)) == (kind, key, number)


def test_the_compaction_suffix_of_a_summary_id_is_ignored():
    assert ids.parse_id("msg_00000000ff_10001_7") == ("msg", 255, 0x10001)


@pytest.mark.parametrize(
    "id", ["", "conv_ff", "conv_00000000FF", "conv_00000000ff\n", f"msg_00000000ff_{'f' * 11}"]
)
def test_a_malformed_id_matches_no_conversation(id):
    assert ids.parse_id(id) == ("", -1, 0)
