"""Entity recognition with a model's own tagger, or with those of an ensemble's members."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch

from bertre.backends.base import Backend
from bertre.data.documents import Document, Entity
from bertre.decoding.entities import ScoredSpans, average_spans, decode_entities
from bertre.inference.scorer import run_batches, validate_logits
from bertre.processing.entity_features import SentenceEncoding
from bertre.tasks.entities import EntityTask


class EntityScorer:
    """Predicts entities with the weighted mean of the taggers in `weighted_backends`.

    Args:
        weighted_backends: The members that have a tagger. Their weights need not add up to 1.
        task: The model's entity task.
        batch_size: Sequences per batch, or None to fill batches by token count.
    """

    def __init__(
        self, weighted_backends: Sequence[tuple[Backend, float]], task: EntityTask, batch_size: int | None
    ) -> None:
        self.backends, weights = zip(*weighted_backends, strict=True)
        self.weights = [weight / sum(weights) for weight in weights]
        self.task, self.batch_size = task, batch_size

    def find_entities(self, documents: Sequence[Document]) -> list[list[Entity]]:
        """Return the entities of each document, in text order."""
        return [decode_entities(spans, self.task) for spans in self.score_spans(documents)]

    def score_spans(self, documents: Sequence[Document]) -> list[ScoredSpans]:
        """Return the likely spans of each document, with the members' mean probabilities."""
        members = [score_spans(documents, backend, self.task, self.batch_size) for backend in self.backends]
        return [average_spans(spans, self.weights) for spans in zip(*members, strict=True)]

    def count_misses(self, documents: Sequence[Document]) -> Counter[str]:
        """Count the gold entities that the first tagger cannot predict, by cause."""
        return self.backends[0].model.processor.create_entity_feature_builder().count_misses(documents)


def score_spans(
    documents: Sequence[Document], backend: Backend, task: EntityTask, batch_size: int | None
) -> list[ScoredSpans]:
    """Return each document's spans, with the classes in the order of `task`, which may be an ensemble's."""
    builder = backend.model.processor.create_entity_feature_builder()
    rows, logits = [np.empty((0, 3), np.int64)], [np.empty((0, 1 + len(builder.task.types)))]
    for batch, output in run_batches(backend, builder.encode_documents(documents), batch_size):
        is_short = output["spans"][:, 2] - output["spans"][:, 1] < builder.max_entity_tokens
        logits.append(output["logits"][is_short])
        rows.append(_locate_spans(batch, output["spans"][is_short]))
    validate_logits(all_logits := np.concatenate(logits))
    probabilities = np.zeros((len(all_logits), 1 + len(task.types)))
    class_ids = [0, *(1 + task.types.index(type) for type in builder.task.types)]
    probabilities[:, class_ids] = torch.from_numpy(all_logits).softmax(-1).numpy()
    table = np.concatenate(rows)
    order = np.argsort(table[:, 0], kind="stable")
    groups = np.split(order, np.searchsorted(table[order, 0], np.arange(1, len(documents))))
    return [ScoredSpans(table[group, 1:], probabilities[group]) for group in groups[: len(documents)]]


def _locate_spans(batch: Sequence[SentenceEncoding], spans: np.ndarray) -> np.ndarray:
    """[spans, 3] of row, first token and last token → [spans, 3] of document index, start offset and end offset."""
    rows, first, last = spans.T
    row_starts = np.cumsum([0, *(len(encoding.starts) for encoding in batch)])[rows]
    starts = np.fromiter(chain.from_iterable(encoding.starts for encoding in batch), np.int64)
    ends = np.fromiter(chain.from_iterable(encoding.ends for encoding in batch), np.int64)
    document_indices = np.array([encoding.document_index for encoding in batch])
    return np.stack([document_indices[rows], starts[row_starts + first], ends[row_starts + last]], axis=1)
