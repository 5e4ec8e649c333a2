"""Evaluation from raw text: predicted entities, and the relations between them, are matched by span."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from bertre.data.documents import Document, Entity
from bertre.decoding.scored import ScoredDocument
from bertre.decoding.thresholds import DecisionThresholds
from bertre.evaluation.concepts import match_concepts
from bertre.evaluation.evaluation import Evaluation
from bertre.evaluation.scores import EntityScores, Scores, compute_scores
from bertre.processing.entity_features import strip_span
from bertre.tasks.candidates import find_candidates
from bertre.tasks.pairs import ENTITY_NOT_FOUND, Candidates, UnreachableRelation
from bertre.tasks.protocol import Protocol, declares_given_pairs
from bertre.tasks.schema import Schema


class EndToEndEvaluation(Evaluation):
    """A relation is correct if both spans, both entity types and the label are.

    Args:
        gold_documents: The annotated documents.
        scored: The same documents with predicted entities, and the probabilities of their generated pairs.
        schema: The model's schema.
        protocol: The protocol under which the pairs were generated.
        entity_miss_counts: The gold entities that the model cannot predict, by cause.
    """

    def __init__(
        self,
        gold_documents: Sequence[Document],
        scored: Sequence[ScoredDocument],
        schema: Schema,
        protocol: Protocol,
        entity_miss_counts: Mapping[str, int],
    ) -> None:
        def match_documents(*, match_types: bool) -> list[ScoredDocument]:
            if schema.level == "concept":
                return [
                    match_concepts(item, gold, schema, partial(_get_match_key, gold.text, match_types=match_types))
                    for gold, item in zip(gold_documents, scored, strict=True)
                ]
            return [
                replace(
                    item,
                    candidates=match_candidates(item.candidates.document.entities, gold, schema, protocol, match_types),
                )
                for gold, item in zip(gold_documents, scored, strict=True)
            ]

        super().__init__(match_documents(match_types=True), schema)
        self._boundary = Evaluation(match_documents(match_types=False), schema)
        self._gold_documents, self._entity_miss_counts = gold_documents, entity_miss_counts
        self._unmatched, self._protocol = scored, protocol

    def with_thresholds(self, thresholds: DecisionThresholds) -> Evaluation:
        scored = [replace(document, thresholds=thresholds) for document in self._unmatched]
        return EndToEndEvaluation(self._gold_documents, scored, self.schema, self._protocol, self._entity_miss_counts)

    @cached_property
    def scores(self) -> Scores:
        """The scores of `Evaluation`, with `"entities"` and with `"boundary"`, which ignores entity types."""
        return {**super().scores, "entities": self._score_entities(), "boundary": self._boundary.scores["micro"]}

    def _score_entities(self) -> EntityScores:
        confusion: Counter[tuple[str | None, str | None]] = Counter()
        for gold, item in zip(self._gold_documents, self.scored, strict=True):
            gold_types, predicted_types = (
                {_get_match_key(gold.text, entity, True): entity.type for entity in document.entities}
                for document in (gold, item.candidates.document)
            )
            confusion.update((gold_types.get(key), predicted_types.get(key)) for key in gold_types | predicted_types)
        scores = compute_scores(confusion, {None})
        return {
            **scores["micro"],
            "gold": sum(row["support"] for row in scores["per_label"].values()),
            "per_type": scores["per_label"],
            "missed_by_cause": dict(self._entity_miss_counts),
        }


def _get_match_key(text: str, entity: Entity, match_types: bool) -> Hashable:
    spans = tuple(entity.spans) if entity.fragments else strip_span(text, entity)
    return spans, entity.type if match_types else None


def match_candidates(
    predicted: list[Entity], gold: Document, schema: Schema, protocol: Protocol, match_types: bool = True
) -> Candidates:
    """Return the pairs of the `predicted` entities, with the labels of the gold relations between matching entities."""
    predicted_ids = {_get_match_key(gold.text, entity, match_types): entity.id for entity in predicted}
    matched_ids = {e.id: predicted_ids.get(_get_match_key(gold.text, e, match_types)) for e in gold.entities}
    matched_relations, missed_relations = [], []
    for relation in gold.relations or ():
        head, tail = matched_ids[relation.head], matched_ids[relation.tail]
        if head is not None and tail is not None:
            matched_relations.append(replace(relation, head=head, tail=tail))
        elif relation.label is not None:
            missed_relations.append(relation)
    document = replace(gold, entities=predicted, relations=matched_relations)
    if declares_given_pairs(document):  # Only relations without labels were matched, but the document is annotated.
        document.relations = []
    candidates = find_candidates(document, schema, protocol)
    missed = find_candidates(replace(gold, relations=missed_relations), schema, protocol)
    missed_pairs = [*missed.pairs, *(pair for pair, _ in missed.unreachable)]
    candidates.unreachable += [UnreachableRelation(pair, ENTITY_NOT_FOUND) for pair in missed_pairs if pair.gold]
    return candidates
