import random

from threadfold.core.records import number_to_seq
from threadfold.core.search.message_order import MessageOrder


def test_neighbors_skip_exactly_the_inactive_messages():
    generator, seqs = random.Random(1), list(map(number_to_seq, range(1, 41)))
    for inactive_count in range(40):
        inactive_seqs = generator.sample(seqs, inactive_count)
        order = MessageOrder((7, seq) for seq in inactive_seqs * 2)
        active_seqs = list(enumerate(seq for seq in seqs if seq not in inactive_seqs))
        for index, seq in active_seqs:
            assert order.get_neighbor(8, seq, -1) == (8, seq - number_to_seq(1))
            for other_index, expected in active_seqs:
                assert order.get_neighbor(7, seq, other_index - index) == (7, expected)
