"""A document's candidate pairs with their probabilities, and the relations decoded from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np

from bertre.data.documents import ConceptRelation, Document, Relation
from bertre.decoding.objectives import DECISION_THRESHOLD, get_objective
from bertre.decoding.thresholds import DecisionThresholds
from bertre.tasks.pairs import Candidates, ConceptPair
from bertre.tasks.schema import Schema

_SCORE_DECIMALS = 7
# A mention pair is evidence if its score is at least this fraction of the best one's.
_MIN_EVIDENCE_FRACTION = 0.5


class _Prediction(NamedTuple):
    row: int
    label: str | None
    score: float | None
    distribution: dict[str, float] | None = None


@dataclass(slots=True)
class ScoredDocument:
    """`probabilities` has a row for each of `candidates.pairs`, and a column for each label and then each attribute."""

    candidates: Candidates
    probabilities: np.ndarray
    thresholds: DecisionThresholds | None = None

    @classmethod
    def split(
        cls, batch: Sequence[Candidates], probabilities: np.ndarray, thresholds: DecisionThresholds | None = None
    ) -> list[Self]:
        """Split the rows of `probabilities` among the documents of `batch`."""
        ends = accumulate(len(candidates.pairs) for candidates in batch)
        return [
            cls(item, probabilities[end - len(item.pairs) : end], thresholds)
            for item, end in zip(batch, ends, strict=True)
        ]

    def select_labels(self, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each label is predicted, and its score, both as [pairs, labels].

        An evidence pair has no prediction. A score includes those of entities that were predicted.
        """
        pairs, thresholds = self.candidates.pairs, self.thresholds or {}
        scores = probabilities = self.probabilities[:, : len(schema.labels)]
        is_accepted = probabilities >= thresholds["given"] if "given" in thresholds else None
        if any(entity.score is not None for entity in self.candidates.document.entities):
            scores = probabilities * np.array([pair.entity_score for pair in pairs])[:, None]
            if "predicted" in thresholds:
                is_accepted = scores >= thresholds["predicted"]
        is_selected = get_objective(schema).select_labels(probabilities, is_accepted)
        if schema.level == "concept":
            is_selected &= np.array([isinstance(pair, ConceptPair) for pair in pairs], dtype=bool)[:, None]
        return is_selected, scores

    def select_attributes(self, row: int, schema: Schema) -> list[str]:
        """Return the attributes that the pair at index `row` has if it is related."""
        values = self.probabilities[row, len(schema.labels) :]
        return [name for name, value in zip(schema.attributes, values, strict=False) if value > DECISION_THRESHOLD]

    def to_document(
        self, schema: Schema, *, threshold: float = 0.0, probabilities: bool = False, negatives: bool = False
    ) -> Document:
        """Return the document with predicted relations in place of its gold ones.

        With `probabilities`, every pair is kept, and one below `threshold` gets the negative label or none.
        With `negatives`, pairs that are predicted to be negative are kept.
        """
        document = self.candidates.document
        predictions = (
            self._predict_all(schema, threshold) if probabilities else self._predict(schema, threshold, negatives)
        )
        if schema.level == "concept":
            relations = [self._create_concept_relation(prediction, schema) for prediction in predictions]
            return replace(
                document, relations=None, given_pairs=False, concept_relations=relations, concept_level=not document.raw
            )
        # `given_pairs` keeps the pairs that were not scored from being read back as negatives.
        return replace(
            document,
            relations=None if document.raw else list(self._create_relations(predictions, schema)),
            given_pairs=self.candidates.is_given,
            concept_relations=[],
            concept_level=False,
        )

    def _predict(self, schema: Schema, threshold: float, negatives: bool) -> Iterator[_Prediction]:
        is_selected, scores = self.select_labels(schema)
        if schema.negative_id is not None and not negatives:
            is_selected[:, schema.negative_id] = False
        rows, label_ids = is_selected.nonzero()
        selected_scores = scores[rows, label_ids].round(_SCORE_DECIMALS).tolist()
        for row, label_id, score in zip(rows.tolist(), label_ids.tolist(), selected_scores, strict=True):
            if score >= threshold:
                yield _Prediction(row, schema.labels[label_id], score)

    def _predict_all(self, schema: Schema, threshold: float) -> Iterator[_Prediction]:
        predictions: dict[int, list[_Prediction]] = {}
        for prediction in self._predict(schema, 0.0, True):
            predictions.setdefault(prediction.row, []).append(prediction)
        for row, items in predictions.items():
            values = self.probabilities[row, : len(schema.labels)].round(_SCORE_DECIMALS).tolist()
            distribution, label = dict(zip(schema.labels, values, strict=True)), schema.negative_label
            fallback = _Prediction(row, label, None if label is None else distribution[label])
            for item in [item for item in items if (item.score or 0.0) >= threshold] or [fallback]:
                yield item._replace(distribution=distribution)

    def _create_relations(self, predictions: Iterator[_Prediction], schema: Schema) -> Iterator[Relation]:
        # The user's keys and attributes on a pair to classify are copied to its prediction.
        requests = {(r.head, r.tail): r for r in self.candidates.document.relations or () if r.label is None}
        for row, label, score, distribution in predictions:
            pair = self.candidates.pairs[row]
            relation = Relation(pair.head.id, pair.tail.id, label, score, distribution)
            if schema.attributes and label not in (None, schema.negative_label):
                relation.attributes = dict.fromkeys(self.select_attributes(row, schema), True)
            if (request := requests.get((relation.head, relation.tail))) is not None:
                relation.extra, relation.attributes = request.extra, relation.attributes | request.attributes
            yield relation

    def _create_concept_relation(self, prediction: _Prediction, schema: Schema) -> ConceptRelation:
        row, label, score, distribution = prediction
        pair = self.candidates.pairs[row]
        assert isinstance(pair, ConceptPair) and label is not None
        relation = ConceptRelation(pair.head_concept, pair.tail_concept, label, score, probabilities=distribution)
        if label != schema.negative_label:
            column = self.probabilities[row - len(pair.evidence) : row, schema.label_ids[label]]
            scores = (column * [item.entity_score for item in pair.evidence]).round(_SCORE_DECIMALS).tolist()
            relation.evidence = [
                Relation(item.head.id, item.tail.id, score=item_score)
                for item, item_score in sorted(zip(pair.evidence, scores, strict=True), key=lambda entry: -entry[1])
                if item_score >= _MIN_EVIDENCE_FRACTION * max(scores)
            ]
        return relation
