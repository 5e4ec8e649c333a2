"""Training examples: encodings with a label for each pair."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from random import Random
from typing import NotRequired, TypedDict

from bertre.data.documents import Document
from bertre.processing.collation import ENTITY_ITEM_LABEL, IGNORED_LABEL
from bertre.processing.entity_features import EntityFeatureBuilder, EntityLabel
from bertre.processing.features import Encoding
from bertre.processing.windows import TokenSpans
from bertre.tasks.candidates import Candidates, Pair, find_candidates, should_swap_arguments
from bertre.tasks.entities import has_entity_annotation
from bertre.tasks.protocol import Protocol
from bertre.tasks.sampling import select_training_pairs
from bertre.tasks.schema import Schema
from bertre.utils.errors import InputError, format_names

_DOCUMENTS_PER_CALL = 512
_PADDING_ENTITY = (0, 0, 0)

Targets = list[list[float]]


class Example(TypedDict):
    """One sequence. `marker_mask` has an item for each token, and `labels` one for each of `pair_spans`.

    `targets` has each pair's probabilities of the labels and attributes, where one label index cannot state them.
    The examples of a model that predicts entities also have `boundary_mask` and `gold_entities`.
    """

    input_ids: list[int]
    marker_mask: list[int]
    pair_spans: list[TokenSpans]
    labels: list[int]
    targets: NotRequired[Targets]
    boundary_mask: NotRequired[list[int]]
    gold_entities: NotRequired[list[EntityLabel]]


def build_examples(
    documents: Sequence[Document],
    schema: Schema,
    protocol: Protocol,
    encode: Callable[[Sequence[Candidates]], list[Encoding]],
    *,
    negative_rate: float,
    max_relations_per_sentence: int | None,
    seed: int,
    soften_targets: Callable[[Candidates, Targets], Targets] | None = None,
) -> list[Example]:
    """Select the training pairs of the labelled `documents`, and encode them.

    `soften_targets` maps a document's selected pairs and their gold targets to the targets to train on.
    """
    width = schema.column_count
    generator = Random(seed)
    examples: list[Example] = []
    for start in range(0, len(documents), _DOCUMENTS_PER_CALL):
        batch, column_ids, targets = [], [], []
        for document in documents[start : start + _DOCUMENTS_PER_CALL]:
            candidates = find_candidates(document, schema, protocol)
            selected = select_training_pairs(candidates, schema, negative_rate, max_relations_per_sentence, generator)
            candidates.pairs = [pair for pair, _ in selected]
            rows = [_get_column_ids(*item, schema, protocol, document.location) for item in selected]
            column_ids += rows
            if soften_targets or schema.multi_label or schema.attributes:
                gold_targets = [_encode_multi_hot(row, width) for row in rows]
                targets += soften_targets(candidates, gold_targets) if soften_targets else gold_targets
            batch.append(candidates)
        examples += [_create_example(encoding, column_ids, targets) for encoding in encode(batch)]
    return examples


def build_entity_examples(documents: Sequence[Document], builder: EntityFeatureBuilder) -> list[Example]:
    """Return an unmarked example for each sentence of the documents with entity annotation, even if it has none."""
    documents = list(filter(has_entity_annotation, documents))
    encodings = builder.encode_documents(documents)
    return [
        Example(
            input_ids=encoding.input_ids,
            marker_mask=[1] * len(encoding.input_ids),  # Excludes the sequence from entity masking.
            # A placeholder pair gives every parameter a gradient in every batch, as DDP requires.
            pair_spans=[(0, 1, 0, 1), *[(0, 0, 0, 0)] * len(labels)],
            labels=[ENTITY_ITEM_LABEL] * (1 + len(labels)),
            boundary_mask=encoding.boundary_mask,
            gold_entities=labels or [_PADDING_ENTITY],
        )
        for encoding, labels in zip(encodings, builder.label_entities(documents, encodings)[0], strict=True)
    ]


def add_entity_padding(example: Example) -> Example:
    """Return a marked example that can share a batch with entity examples. It has no span to score."""
    return example | {"boundary_mask": [0] * len(example["input_ids"]), "gold_entities": [_PADDING_ENTITY]}


def _create_example(encoding: Encoding, column_ids: Sequence[tuple[int, ...]], targets: Targets) -> Example:
    rows = [column_ids[pair_id] for pair_id in encoding.pair_ids]
    example = Example(
        input_ids=encoding.input_ids,
        marker_mask=list(encoding.marker_mask),
        pair_spans=encoding.pair_spans,
        labels=[row[0] if row else IGNORED_LABEL for row in rows],
    )
    if targets:
        example["targets"] = [targets[pair_id] for pair_id in encoding.pair_ids]
    return example


@lru_cache(maxsize=4096)
def _encode_multi_hot(indices: tuple[int, ...], width: int) -> list[float]:
    """Equal rows share one list, since a corpus can have a million pairs and a hundred labels."""
    return [float(index in indices) for index in range(width)]


def _get_column_ids(
    pair: Pair, labels: list[str], schema: Schema, protocol: Protocol, location: str
) -> tuple[int, ...]:
    """Return the indices of the logits that should be high: the labels, then the attributes."""
    attribute_ids = (
        id for id, name in enumerate(schema.attributes, len(schema.labels)) if name in pair.gold_attributes
    )
    return *(_get_label_id(pair, label, schema, protocol, location) for label in labels), *attribute_ids


def _get_label_id(pair: Pair, label: str, schema: Schema, protocol: Protocol, location: str) -> int:
    if should_swap_arguments(pair, schema, protocol):
        label = schema.reverse_label(label)
    if label not in schema.label_ids:
        raise InputError(
            location,
            f"the label {label} is not in the schema ({format_names(schema.labels)}); "
            'add it to the schema\'s "labels", or to one of its "groups"',
        )
    return schema.label_ids[label]
