"""Grouping of encodings into prediction batches of similar length."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from bertre.processing.entity_features import SentenceEncoding
from bertre.processing.features import Encoding

AnyEncoding = TypeVar("AnyEncoding", Encoding, SentenceEncoding)

# On a CPU, larger batches exceed the cache and are no faster.
_CPU_TOKEN_BUDGET = 1536
_ACCELERATOR_TOKEN_BUDGET = 32_768
_PAIRS_PER_TOKEN = 4
_MAX_PADDING_FRACTION = 0.04


def get_token_budget(device_type: str) -> int:
    return _CPU_TOKEN_BUDGET if device_type == "cpu" else _ACCELERATOR_TOKEN_BUDGET


def create_batches(
    encodings: Iterable[AnyEncoding], *, token_budget: int, batch_size: int | None, allow_padding: bool = True
) -> Iterator[list[AnyEncoding]]:
    """Yield batches, longest sequences first.

    A batch has `batch_size` sequences if that is set. Otherwise its padded size is at most `token_budget` tokens,
    with little padding; a sequence with many pairs counts as one token for every `_PAIRS_PER_TOKEN` pairs.
    Without `allow_padding`, a batch also ends where the length changes.
    """
    batch: list[AnyEncoding] = []
    padding_count = max_pair_count = 0
    for encoding in sorted(encodings, key=lambda encoding: -len(encoding.input_ids)):
        if batch:
            max_length, row_count = len(batch[0].input_ids), len(batch) + 1
            padding_count += max_length - len(encoding.input_ids)
            max_pair_count = max(max_pair_count, len(encoding.pair_ids))
            exceeds_budget = max(max_length, max_pair_count // _PAIRS_PER_TOKEN) * row_count > token_budget
            exceeds_padding = padding_count > _MAX_PADDING_FRACTION * token_budget
            is_full = row_count > batch_size if batch_size else exceeds_budget or exceeds_padding
            if is_full or (padding_count and not allow_padding):
                yield batch
                batch, padding_count, max_pair_count = [], 0, 0
        batch.append(encoding)
        max_pair_count = max(max_pair_count, len(encoding.pair_ids))
    if batch:
        yield batch
