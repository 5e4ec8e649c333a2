"""The training examples of a run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from bertre.data.documents import Document
from bertre.processing.collation import IGNORED_LABEL
from bertre.processing.examples import Example, build_entity_examples
from bertre.processing.processor import RelationProcessor
from bertre.tasks.definition import validate_labelled
from bertre.training.masking import build_untyped_examples, sample_epoch_indices
from bertre.training.options import RelationTrainingOptions
from bertre.utils.errors import BertreError

# A concept-level example is a whole document. With all its sentences in each epoch, few steps would train relations.
_MAX_SENTENCES_PER_DOCUMENT = 2


class TrainingDataset(Dataset[Example]):
    """The marked examples, their untyped variants, any entity examples, and one without labels that pads a step.

    Attributes:
        epoch_size: The number of examples that an epoch visits.
        padding_index: The index of the example without labels.
    """

    def __init__(
        self, documents: Sequence[Document], processor: RelationProcessor, options: RelationTrainingOptions, seed: int
    ) -> None:
        validate_labelled(documents, "train on")
        self.documents, self._type_mask_rate = documents, options.entity_type_mask_rate
        selection: dict[str, Any] = {
            "negative_rate": options.negative_rate,
            "max_relations_per_sentence": options.max_relations_per_sentence,
            "seed": seed,
        }
        self.examples = self._build_pair_examples(documents, processor, selection)
        if not self.examples:
            raise BertreError("no pair is left to train on; `bertre inspect` shows why")
        self._typed_count = len(self.examples)
        shortest = min(self.examples, key=lambda example: len(example["input_ids"])).copy()
        if self._type_mask_rate:
            self.examples += build_untyped_examples(
                processor, documents, self._typed_count, include_entities=False, **selection
            )
        self._marked_count = len(self.examples)
        if processor.entity_task is not None:
            labelled = [document for document in documents if document.relations is not None or document.concept_level]
            self.examples += self._build_entity_examples(labelled, processor)
        self.padding_index = len(self.examples)
        entity_count = self.padding_index - self._marked_count
        if processor.schema.level == "concept":
            entity_count = min(entity_count, _MAX_SENTENCES_PER_DOCUMENT * self._typed_count)
        self.epoch_size = self._typed_count + entity_count
        shortest["labels"] = [IGNORED_LABEL] * len(shortest["labels"])
        self.examples.append(shortest)

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> Example:
        return self.examples[index]

    def sample_indices(self, seed: int, epoch: int) -> np.ndarray:
        """Return the `epoch_size` indices that `epoch` visits."""
        untyped_count = self._marked_count - self._typed_count
        marked_indices = sample_epoch_indices(self._typed_count, untyped_count, self._type_mask_rate, seed, epoch)
        entity_indices, count = np.arange(self._marked_count, self.padding_index), self.epoch_size - self._typed_count
        if count < len(entity_indices):  # Successive epochs continue through one permutation.
            permutation = np.random.default_rng(seed).permutation(entity_indices)
            entity_indices = permutation.take(range(epoch * count, (epoch + 1) * count), mode="wrap")
        return np.concatenate([marked_indices, entity_indices])

    def _build_pair_examples(
        self, documents: Sequence[Document], processor: RelationProcessor, selection: dict[str, Any]
    ) -> list[Example]:
        return processor.examples(documents, include_entities=False, **selection)

    def _build_entity_examples(self, documents: Sequence[Document], processor: RelationProcessor) -> list[Example]:
        return build_entity_examples(documents, processor.create_entity_feature_builder())
