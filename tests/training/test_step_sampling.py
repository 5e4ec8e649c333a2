"""The order of training examples, and micro-batches."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import build_document, build_extraction_documents

from bertre.training.sampling import StepSampler, split_into_micro_batches

LENGTHS = np.random.default_rng(0).integers(10, 100, 1000)
DATASET = SimpleNamespace(
    examples=[{"input_ids": [0] * length} for length in LENGTHS],
    epoch_size=1000,
    padding_index=1000,
    sample_indices=lambda seed, epoch: np.arange(1000),
)


def sample_order(strategy, global_step=0):
    return list(StepSampler(DATASET, 16, 0, lambda: global_step, strategy))


@pytest.mark.parametrize("strategy", ["group_by_length", "random"])
def test_each_epoch_visits_every_example_once_in_its_own_order(strategy):
    first_step, last_step, next_epoch = (sample_order(strategy, step) for step in (0, 62, 63))
    assert sorted(first_step) == [*range(1000), *[1000] * 8]
    assert first_step == last_step != next_epoch


def test_only_length_grouping_reduces_padding():
    def compute_padding_ratio(strategy):
        steps = np.append(LENGTHS, 0)[sample_order(strategy)].reshape(-1, 16)
        return steps.max(1).sum() * 16 / LENGTHS.sum()

    assert compute_padding_ratio("group_by_length") < 1.06 < 1.5 < compute_padding_ratio("random")


def test_micro_batches_sum_to_the_batch_loss(build_model):
    model = build_model("one-pass")
    documents = [*build_extraction_documents(5), build_document("{a} {b}", [])]
    batch = model.processor.collate(model.processor.examples(documents))
    micro_batches, pair_count = split_into_micro_batches(batch, 40), (batch["labels"] >= 0).sum()
    assert len(micro_batches) > 2
    loss = sum(model(**inputs, num_items_in_batch=pair_count).loss for inputs in micro_batches)
    torch.testing.assert_close(loss, model(**batch).loss)
