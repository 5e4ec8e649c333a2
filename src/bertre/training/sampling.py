"""Length-grouped batch sampling and micro-batch splitting."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from torch import Tensor
from torch.utils.data import Sampler

from bertre.training.dataset import TrainingDataset

SamplingStrategy = Literal["group_by_length", "random", "sequential"]

# Sorting within pools of this many steps leaves about 3% padding, and still gives new batches in each epoch.
_STEPS_PER_POOL = 40


class StepSampler(Sampler[int]):
    """Yields example indices in an order that depends only on the seed, the epoch and the global batch size.

    A resumed run is therefore exact, and several processes equal one. The last step is padded with the dataset's
    unlabelled example, so that no process repeats a real one.

    Args:
        dataset: The examples.
        step_size: The number of examples in an optimizer step, over all processes.
        seed: The seed of the permutations.
        get_global_step: Returns the number of completed steps, which determines the epoch.
        strategy: Whether a step has examples of similar length, random ones or consecutive ones.
    """

    def __init__(
        self,
        dataset: TrainingDataset,
        step_size: int,
        seed: int,
        get_global_step: Callable[[], int],
        strategy: SamplingStrategy,
    ) -> None:
        self.dataset, self.step_size, self.seed = dataset, step_size, seed
        self.get_global_step, self.strategy = get_global_step, strategy
        self.step_count = math.ceil(dataset.epoch_size / step_size)
        self._lengths = np.array([len(example["input_ids"]) for example in dataset.examples])

    def __len__(self) -> int:
        return self.step_count * self.step_size

    def __iter__(self) -> Iterator[int]:
        epoch = self.get_global_step() // self.step_count
        generator = np.random.default_rng([self.seed, epoch])
        order = self.dataset.sample_indices(self.seed, epoch)
        if self.strategy != "sequential":
            order = order[generator.permutation(len(order))]
        if self.strategy == "group_by_length":
            steps = generator.permutation(self._split_into_steps(self._sort_within_pools(order)))
        else:
            steps = self._split_into_steps(order)
        return iter(steps.ravel().tolist())

    def _sort_within_pools(self, order: np.ndarray) -> np.ndarray:
        pools = np.array_split(order, math.ceil(self.step_count / _STEPS_PER_POOL))
        pools = [pool[np.argsort(self._lengths[pool], kind="stable")] for pool in pools]
        # Alternating the sort direction keeps lengths similar in a step that spans two pools.
        return np.concatenate([pool[::-1] if index % 2 else pool for index, pool in enumerate(pools)])

    def _split_into_steps(self, order: np.ndarray) -> np.ndarray:
        padded = np.pad(order, (0, len(self) - len(order)), constant_values=self.dataset.padding_index)
        return padded.reshape(self.step_count, self.step_size)


def split_into_micro_batches(batch: dict[str, Tensor], token_budget: int) -> list[dict[str, Tensor]]:
    """Split `batch` by length into parts of about `token_budget` tokens, each padded only to its longest row."""
    count = math.ceil(batch["input_ids"].numel() / token_budget)
    if count == 1:
        return [batch]
    lengths = batch["attention_mask"].sum(1)
    # A concept pair's slot has no spans, so the slots in use are those up to the last one with spans or a label.
    is_used = ((batch["pair_spans"][..., 1] > 0) | (batch["labels"] >= 0)).flip(1).cumsum(1) > 0
    micro_batches = []
    for rows in lengths.argsort(stable=True).chunk(count):
        length, pair_count = lengths[rows].max(), is_used[rows].sum(1).max()
        widths = {"input_ids": length, "attention_mask": length, "pair_spans": pair_count, "labels": pair_count}
        widths |= {"boundary_mask": length, "targets": pair_count}
        micro_batches.append({name: tensor[rows, : widths.get(name)] for name, tensor in batch.items()})
    return micro_batches
