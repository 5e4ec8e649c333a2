"""Scoring of candidate pairs with one model: encoding, batching, the backend and the decoder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from bertre.backends.base import Backend, Output
from bertre.decoding.decoder import Decoder
from bertre.inference.workers import call_in_parent
from bertre.processing.batching import AnyEncoding, create_batches, get_token_budget
from bertre.processing.processor import RelationProcessor
from bertre.tasks.pairs import Candidates, ConceptPair
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError

MAX_ENCODED_PAIRS = 16_000

ProgressCallback = Callable[[float], object] | None


class Scorer:
    """Computes one model's probabilities in the label order of `schema`, which may be an ensemble's."""

    def __init__(self, backend: Backend, processor: RelationProcessor, schema: Schema, batch_size: int | None) -> None:
        self.backend, self.processor, self.batch_size = backend, processor, batch_size
        self.decoder = Decoder(schema, processor.schema, processor.protocol)

    def compute_probabilities(self, chunk: Sequence[Candidates], on_progress: ProgressCallback) -> np.ndarray:
        """Return [pairs, labels] for the pairs of `chunk`, in order. `on_progress` gets each batch's pair count."""
        return np.concatenate([self._score_part(part, on_progress) for part in _split_by_pair_count(chunk)])

    def _score_part(self, part: Sequence[Candidates], on_progress: ProgressCallback) -> np.ndarray:
        logit_indices = self.decoder.build_logit_indices(pair for candidates in part for pair in candidates.pairs)
        schema = self.processor.schema
        logits = np.empty((len(logit_indices), schema.column_count))
        for batch, output in run_batches(self.backend, self.processor.encode(part), self.batch_size, on_progress):
            pair_counts = np.array([len(encoding.pair_ids) for encoding in batch])
            values = np.concatenate([output[name] for name in ("logits", "attribute_logits") if name in output], -1)
            is_pair = np.arange(values.shape[1]) < pair_counts[:, None]
            logits[[pair_id for encoding in batch for pair_id in encoding.pair_ids]] = values[is_pair]
        validate_logits(logits)
        return self.decoder.decode(torch.from_numpy(logits), torch.from_numpy(logit_indices)).numpy()


def run_batches(
    backend: Backend,
    encodings: Sequence[AnyEncoding],
    batch_size: int | None,
    on_progress: ProgressCallback = None,
) -> Iterator[tuple[list[AnyEncoding], Output]]:
    """Return each batch of `encodings` with the model's output. `on_progress` gets each batch's pair count."""
    token_budget, allow_padding = get_token_budget(backend.device.type), not backend.model.config.is_padding_sensitive
    batches = list(
        create_batches(encodings, token_budget=token_budget, batch_size=batch_size, allow_padding=allow_padding)
    )
    inputs = [backend.model.processor.collate(batch) for batch in batches]
    pair_counts = [sum(len(encoding.pair_ids) for encoding in batch) for batch in batches]
    on_batch = None if on_progress is None else lambda index: on_progress(pair_counts[index])
    outputs = call_in_parent(backend.compute_outputs, inputs, on_batch) if inputs else []
    return zip(batches, outputs, strict=True)


def validate_logits(logits: np.ndarray) -> None:
    if not np.isfinite(logits).all():
        raise BertreError(
            "the model's logits are NaN or infinite, as after training that diverged; "
            "train it again with a lower `learning_rate`"
        )


def _split_by_pair_count(chunk: Sequence[Candidates]) -> Iterator[list[Candidates]]:
    """Yield the pairs in order, at most `MAX_ENCODED_PAIRS` at a time, which bounds the memory of a dense document."""
    part: list[Candidates] = []
    pair_count = 0
    for candidates in chunk:
        # A concept pair cannot be separated from its evidence pairs.
        size = (
            len(candidates.pairs)
            if candidates.pairs and isinstance(candidates.pairs[-1], ConceptPair)
            else MAX_ENCODED_PAIRS
        )
        for start in range(0, len(candidates.pairs), size):
            pairs = candidates.pairs[start : start + size]
            if pair_count + len(pairs) > MAX_ENCODED_PAIRS:
                yield part
                part, pair_count = [], 0
            part.append(replace(candidates, pairs=pairs))
            pair_count += len(pairs)
    yield part
