"""Padding of sequences into batch tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from bertre.processing.entity_features import SentenceEncoding
from bertre.processing.features import Encoding

if TYPE_CHECKING:
    from torch import Tensor

IGNORED_LABEL = -100
ENTITY_ITEM_LABEL = -1
"""Stands for an entity in "labels". It has no loss there, but `Trainer` counts it in the step's normalization."""

AnySequence = Encoding | SentenceEncoding | Mapping[str, Any]


def collate_sequences(sequences: Sequence[AnySequence], pad_token_id: int, *, marker_mask: bool) -> dict[str, Tensor]:
    """Pad encodings or examples on the right. See `RelationProcessor.collate`."""
    import torch

    def get_column(name: str) -> list[Any]:
        return [item[name] if isinstance(item, Mapping) else getattr(item, name) for item in sequences]

    input_ids = get_column("input_ids")
    lengths = np.array([len(token_ids) for token_ids in input_ids])
    batch = {
        "input_ids": pad(input_ids, pad_token_id),
        "attention_mask": (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64),
    }
    first = sequences[0]
    for name, value in (("pair_spans", 0), ("labels", IGNORED_LABEL), ("boundary_mask", 0), ("gold_entities", 0)):
        if name in first if isinstance(first, Mapping) else hasattr(first, name):
            batch[name] = pad(get_column(name), value)
    if any(isinstance(item, Mapping) and item.get("targets") is not None for item in sequences):
        batch["targets"] = _pad_targets(
            [cast(Mapping[str, Any], item).get("targets") for item in sequences], batch["labels"]
        )
    if marker_mask:
        batch["marker_mask"] = pad([list(mask) for mask in get_column("marker_mask")], 0)
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def _pad_targets(rows: Sequence[ArrayLike | None], labels: np.ndarray) -> np.ndarray:
    """Return [batch, pairs, columns]. An example without targets gets the one-hot encoding of its `labels`."""
    arrays = {index: np.asarray(row, dtype=np.float32) for index, row in enumerate(rows) if row is not None}
    width = max(array.shape[1] for array in arrays.values())
    targets = (labels[..., None] == np.arange(width)).astype(np.float32)
    for index, array in arrays.items():
        targets[index, : len(array)] = array
    return targets


def pad(rows: Sequence[ArrayLike], value: int) -> np.ndarray:
    """Stack integer arrays of one rank, padding each dimension to its maximum size with `value`."""
    first_items = [row[0] if isinstance(row, list) and row else None for row in rows]
    item_widths = {len(item) if isinstance(item, tuple) else 0 for item in first_items}
    if len(item_widths) == 1 and all(isinstance(item, int | tuple) for item in first_items):
        return _pad_lists(cast(Sequence[list[int]], rows), value)
    arrays = [np.asarray(row, dtype=np.int64) for row in rows]
    padded = np.full((len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True))), value, np.int64)
    for index, array in enumerate(arrays):
        padded[index][tuple(map(slice, array.shape))] = array
    return padded


def _pad_lists(rows: Sequence[list[int]], value: int) -> np.ndarray:
    """The items are integers, or tuples of one length. Converting them all at once is faster than row by row."""
    lengths = np.array([len(row) for row in rows])
    items = np.array([*chain.from_iterable(rows)], dtype=np.int64)
    padded = np.full((len(rows), lengths.max(), *items.shape[1:]), value, np.int64)
    padded[np.arange(lengths.max()) < lengths[:, None]] = items
    return padded
