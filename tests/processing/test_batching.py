"""Grouping of encodings into batches."""

from bertre.processing.batching import create_batches
from bertre.processing.features import Encoding


def get_batch_lengths(lengths, *, pair_count=1, token_budget=100, batch_size=None):
    encodings = [Encoding([0] * length, bytes(length), pair_ids=[0] * pair_count) for length in lengths]
    batches = create_batches(encodings, token_budget=token_budget, batch_size=batch_size)
    return [[len(encoding.input_ids) for encoding in batch] for batch in batches]


def test_batches_stay_within_the_token_budget():
    assert get_batch_lengths([40, 40, 150, 40]) == [[150], [40, 40], [40]]


def test_batches_limit_padding():
    assert get_batch_lengths([10, 20, 19]) == [[20, 19], [10]]


def test_pairs_count_towards_the_token_budget():
    assert get_batch_lengths([10] * 3, pair_count=200) == [[10, 10], [10]]


def test_batch_size_overrides_the_token_budget():
    assert get_batch_lengths([10, 150, 90], batch_size=2) == [[150, 90], [10]]
