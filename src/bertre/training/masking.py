"""Training-time masking of entity words and entity types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bertre.data.documents import Document
from bertre.processing.examples import Example
from bertre.processing.processor import RelationProcessor
from bertre.utils.errors import BertreError, InputError

# Distinguishes the random stream of `sample_epoch_indices` from the sampler's, which has the same seed and epoch.
_TYPE_MASK_STREAM = 1
# Untyped entities form several times as many negative pairs, which would dominate the loss and lower the recall.
_UNTYPED_NEGATIVE_RATE = 0.3


def mask_entities(
    batch: Mapping[str, Tensor], mask_token_id: int | None, rate: float, min_tokens: int = 1
) -> dict[str, Tensor]:
    """Replace each entity's words with the mask token with probability `rate`, to prevent memorization of names.

    Markers and entities shorter than `min_tokens` are unchanged. `batch` comes from `collate(marker_mask=True)`;
    the result has only the arguments of `forward`.
    """
    inputs = {name: tensor for name, tensor in batch.items() if name != "marker_mask"}
    if not rate:
        return inputs
    if mask_token_id is None:
        raise BertreError("the encoder's tokenizer has no mask token, so `entity_mask_rate` must be 0")
    input_ids, spans, is_text = batch["input_ids"], batch["pair_spans"].flatten(1), batch["marker_mask"] == 0
    starts, ends = spans[:, 0::2], spans[:, 1::2]
    text_counts = torch.nn.functional.pad(is_text.cumsum(1), (1, 0))
    has_min_tokens = text_counts.gather(1, ends) - text_counts.gather(1, starts) >= min_tokens
    # One random number for each position or concept key, so that an entity or a concept is sampled once.
    concept_keys = batch["marker_mask"].gather(1, starts)
    keys = torch.where(concept_keys > 1, concept_keys % input_ids.shape[1], starts)
    is_sampled = (torch.rand(input_ids.shape, device=input_ids.device) < rate).gather(1, keys)
    is_selected = (is_sampled & has_min_tokens).long()
    boundaries = torch.zeros_like(text_counts).scatter_add(1, starts, is_selected).scatter_add(1, ends, -is_selected)
    is_masked = (boundaries.cumsum(1)[:, :-1] > 0) & is_text
    return inputs | {"input_ids": input_ids.masked_fill(is_masked, mask_token_id)}


def build_untyped_examples(
    processor: RelationProcessor, documents: Sequence[Document], example_count: int, *, seed: int, **options: Any
) -> list[Example]:
    """Return about `example_count` examples of randomly chosen `documents` with their entity types removed.

    Replacing marker tokens would not be enough: untyped entities also form the pairs that the schema's argument
    types exclude, which the model must learn as negatives. `options` go to `processor.examples`.
    """
    if not any(entity.type for document in documents for entity in document.entities):
        return []
    generator = Random(seed)
    if processor.protocol.candidates == "all":
        options["negative_rate"] = options.get("negative_rate", 1.0) * _UNTYPED_NEGATIVE_RATE
    examples: list[Example] = []
    for document in generator.sample(documents, len(documents)):
        untyped_document = replace(document, entities=[replace(entity, type=None) for entity in document.entities])
        with suppress(InputError):  # Without type constraints, a document can exceed the limits on candidate pairs.
            examples += processor.examples([untyped_document], seed=generator.getrandbits(32), **options)
        if len(examples) >= example_count:
            break
    # The words are the only evidence of an entity's type, so they are excluded from entity masking.
    return [example | {"marker_mask": [1] * len(example["input_ids"])} for example in examples]


def sample_epoch_indices(typed_count: int, untyped_count: int, rate: float, seed: int, epoch: int) -> np.ndarray:
    """Return an epoch's `typed_count` indices into the typed examples followed by the untyped ones.

    Each typed example is replaced by a random untyped one with probability `rate`.
    """
    indices = np.arange(typed_count)
    if untyped_count:
        generator = np.random.default_rng([seed, epoch, _TYPE_MASK_STREAM])
        is_replaced = generator.random(typed_count) < rate
        indices[is_replaced] = typed_count + np.resize(generator.permutation(untyped_count), is_replaced.sum())
    return indices
