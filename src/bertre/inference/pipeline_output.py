"""The pipeline's result for one document."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import nlargest
from typing import Any, TypeVar

from bertre.data.documents import ConceptRelation, Document, Relation
from bertre.formats import render
from bertre.inference.options import DecodingOptions
from bertre.visualization.html import Html

AnyRelation = TypeVar("AnyRelation", Relation, ConceptRelation)


class Relations(list[dict[str, Any]]):
    """The relations of one document, between mentions or between concepts, which a notebook displays as a drawing."""

    def __init__(self, document: Document) -> None:
        entities = document.get_entities_by_id()

        def format_argument(id: str) -> dict[str, Any]:
            return entities[id].to_dict() | {"text": entities[id].get_text(document.text)}

        def format_pair(pair: Relation) -> dict[str, Any]:
            return pair.to_dict() | {"head": format_argument(pair.head), "tail": format_argument(pair.tail)}

        super().__init__(map(format_pair, document.relations or ()))
        for relation in document.concept_relations:
            self.append(relation.to_dict() | {"evidence": list(map(format_pair, relation.evidence))})
        self.document = document

    def _repr_html_(self) -> Html:
        return render(self.document)


def select_top_labels(document: Document, top_k: int, negative_label: str | None, options: DecodingOptions) -> Document:
    """Return `document` with a relation for each of the `top_k` labels of each pair that `options` would return.

    `document` must be decoded with `probabilities=True` and no threshold.
    """

    def rank_pairs(relations: Sequence[AnyRelation]) -> Iterator[AnyRelation]:
        predictions: dict[tuple[str, str], list[AnyRelation]] = defaultdict(list)
        for relation in relations:
            if options.probabilities or document.given_pairs or relation.label != negative_label:
                predictions[relation.head, relation.tail].append(relation)
        for items in predictions.values():
            yield from _rank_labels(items, top_k, negative_label, options)

    return replace(
        document,
        relations=document.relations and list(rank_pairs(document.relations)),
        concept_relations=list(rank_pairs(document.concept_relations)),
    )


def _rank_labels(
    predictions: list[AnyRelation], top_k: int, negative_label: str | None, options: DecodingOptions
) -> Iterator[AnyRelation]:
    """`predictions` are the relations of one pair."""
    first, predicted = predictions[0], {relation.label: relation for relation in predictions}
    probabilities = first.probabilities or {}
    # The score of a relation between predicted entities includes their scores.
    entity_factor = (first.score or 0) / (probabilities.get(first.label or "") or 1)
    # Under a decision threshold, the predicted label may be less probable than the negative label.
    for label, probability in nlargest(top_k, probabilities.items(), key=lambda item: (item[0] in predicted, item[1])):
        if (score := probability * entity_factor) < options.threshold:
            continue
        relation = replace(predicted.get(label, first), label=label, score=score)
        relation.probabilities = probabilities if options.probabilities else None
        if label not in predicted and label == negative_label:
            relation.attributes = {}
        if label not in predicted and isinstance(relation, ConceptRelation):
            relation.evidence = []
        yield relation
