"""The pairs that a model scores, at both levels, and the gold relations that are not among them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from bertre.data.documents import Document, Entity
from bertre.data.sentences import Sentences
from bertre.tasks.schema import Schema

CROSS_SENTENCE = "cross_sentence"
ARGUMENT_TYPES = "argument_types"
SELF_RELATION = "self_relation"
ENTITY_NOT_FOUND = "entity_not_found"
CONCEPT_NOT_FOUND = "concept_not_found"


@dataclass(slots=True)
class Pair:
    """Two entities to score. A pair that is annotated and has no `gold` label is a negative."""

    head: Entity
    tail: Entity
    gold: list[str] = field(default_factory=list)
    is_annotated: bool = True
    gold_attributes: tuple[str, ...] = ()

    def get_labels(self, schema: Schema) -> list[str]:
        """Return the gold labels, the negative label if the pair is a negative, or none if it is not annotated."""
        if self.gold or not self.is_annotated or schema.negative_label is None:
            return self.gold
        return [schema.negative_label]

    @property
    def entity_score(self) -> float:
        """The product of the scores of the two entities. That of a given entity is 1."""
        return (self.head.score or 1) * (self.tail.score or 1)

    @property
    def in_text_order(self) -> bool:
        if self.head.start != self.tail.start:
            return self.head.start < self.tail.start
        return get_text_order_key(self.head) <= get_text_order_key(self.tail)


@dataclass(slots=True, kw_only=True)
class _ConceptLevelPair(Pair):
    is_head_concept_first: bool

    @property
    def in_text_order(self) -> bool:
        """Concepts are ordered by their first mentions, so all rows of a concept pair have the same constraints."""
        return self.is_head_concept_first


@dataclass(slots=True, kw_only=True)
class EvidencePair(_ConceptLevelPair):
    """A mention of each concept of a `ConceptPair`. It is scored, but has no label of its own."""


@dataclass(slots=True, kw_only=True)
class ConceptPair(_ConceptLevelPair):
    """Two concepts, whose logits are pooled from those of `evidence`.

    `head` and `tail` are those of the nearest evidence pair among the ones with the highest `entity_score`.
    """

    head_concept: str
    tail_concept: str
    evidence: list[EvidencePair] = field(default_factory=list)

    def is_undirected(self, schema: Schema) -> bool:
        """Return True if every label that the pair may have is symmetric."""
        allowed = schema.get_allowed_labels(self.head.type, self.tail.type, in_text_order=self.in_text_order)
        return allowed.issubset(schema.symmetric)


class UnreachableRelation(NamedTuple):
    """A gold relation whose pair is not a candidate."""

    pair: Pair
    cause: str


@dataclass(slots=True)
class Candidates:
    """The pairs of one document, one for each row of logits. `is_given` is False if they were generated.

    At concept level, each `ConceptPair` in `pairs` is preceded by its evidence pairs.
    """

    document: Document
    sentences: Sentences
    pairs: list[Pair]
    unreachable: list[UnreachableRelation]
    is_given: bool

    @property
    def pair_count(self) -> int:
        """The number of pairs that can have a label."""
        return sum(not isinstance(pair, EvidencePair) for pair in self.pairs)


def get_text_order_key(entity: Entity) -> tuple[int, int, str]:
    return entity.start, -entity.end, entity.id
