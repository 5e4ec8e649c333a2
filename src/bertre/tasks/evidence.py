"""The mentions and sentences that support each relation of a document."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from bertre.data.concept_ids import parse_concept_ids
from bertre.data.documents import ConceptRelation, Document, Entity, Relation
from bertre.data.fields import Span
from bertre.data.sentences import Sentences
from bertre.utils.errors import InputError

MAX_CELL_CHARACTERS = 5_000
"""Each row of a table repeats its text, so this limit keeps the output linear in the input."""

_CONTEXT_CHARACTERS = 1_000
_MAX_SEARCHED_MENTIONS = 100
_get_start = attrgetter("start")


class Evidence(NamedTuple):
    """A pair of mentions. `is_inferred` is set if the relation names no mentions, so these are the nearest ones."""

    head: Entity
    tail: Entity
    score: float | None
    flags: list[str]
    is_inferred: bool = False


class DocumentEvidence:
    """Finds the evidence of the relations of `document`. `language` selects the sentence splitter."""

    def __init__(self, document: Document, language: str) -> None:
        self.document, self._language = document, language
        self._entities = document.get_entities_by_id()
        self._mentions: dict[str, str] = {}

    @cached_property
    def sentences(self) -> Sentences:
        return Sentences(self.document, self._language)

    @cached_property
    def mentions_by_concept(self) -> dict[str, list[Entity]]:
        return {id: sorted(items, key=_get_start) for id, items in self.document.get_mentions_by_concept().items()}

    def iterate_relations(self) -> Iterator[tuple[Relation | ConceptRelation, list[Evidence]]]:
        """Yield each relation of either level with its evidence."""
        for relation in self.document.relations or ():
            yield relation, [self._create_evidence(relation, [])]
        for concept_relation in self.document.concept_relations:
            yield concept_relation, self.find_evidence(concept_relation)

    def find_evidence(self, relation: ConceptRelation) -> list[Evidence]:
        """Return the evidence of `relation` by descending score or, if it has none, its nearest mentions."""
        flags = relation.flags
        evidence = [self._create_evidence(item, flags) for item in relation.evidence]
        return sorted(evidence, key=lambda item: -(item.score or 0)) or self._infer_evidence(relation, flags)

    def get_mention(self, entity: Entity) -> str:
        """Return the text of `entity`, after checking the length of each value that its rows repeat."""
        if entity.id not in self._mentions:
            lengths = {
                "mention": sum(end - start + 1 for start, end in entity.spans) - 1,
                "type": len(entity.type or ""),
                "concept": len(entity.concept or ""),
                "document id": len(self.document.id),
            }
            for name, length in lengths.items():
                if length > MAX_CELL_CHARACTERS:
                    raise InputError(
                        f"{self.document.location:.500}",
                        f"the {name} of entity {entity.id} has {length:,} characters, over the limit of "
                        f"{MAX_CELL_CHARACTERS:,} for a table cell; shorten it, or write the documents as JSON Lines",
                    )
            self._mentions[entity.id] = entity.get_text(self.document.text)
        return self._mentions[entity.id]

    def get_sentence(self, relation: Relation | ConceptRelation, evidence: Evidence) -> str:
        """Return the sentences that cover both mentions. For a concept relation, omit the sentences between them."""
        offsets = sorted((evidence.head.start, evidence.tail.start))
        first_index, last_index = map(self.sentences.find_index, offsets)
        if isinstance(relation, ConceptRelation) and last_index > first_index + 1:
            return " … ".join(self._extract_text(self.sentences.get_covering_span(item), [item]) for item in offsets)
        return self._extract_text((self.sentences.spans[first_index][0], self.sentences.spans[last_index][1]), offsets)

    def to_dict(self, relation: Relation | ConceptRelation, evidence: Evidence) -> dict[str, object]:
        """Return `evidence` in a form that is independent of the rest of its document."""
        head, tail = evidence.head, evidence.tail
        return {
            "head": self.get_mention(head),
            "head_start": head.start,
            "head_end": head.end,
            "tail": self.get_mention(tail),
            "tail_start": tail.start,
            "tail_end": tail.end,
            "sentence": self.get_sentence(relation, evidence),
            "score": evidence.score,
            "inferred": evidence.is_inferred,
        }

    def _extract_text(self, span: Span, offsets: list[int]) -> str:
        """Return the text of `span` or, if it is too long for a cell, the text around each of the sorted `offsets`."""
        text, (position, end) = self.document.text, span
        if end - position <= MAX_CELL_CHARACTERS:
            return " ".join(text[position:end].split())
        parts = []
        for offset in offsets:
            if offset - _CONTEXT_CHARACTERS > position:
                parts.append(" … ")
                position = offset - _CONTEXT_CHARACTERS
            context_end = min(offset + _CONTEXT_CHARACTERS, end)
            parts.append(text[position:context_end])
            position = context_end
        return " ".join("".join([*parts, " …" if position < end else ""]).split())

    def _create_evidence(self, relation: Relation, inherited_flags: list[str]) -> Evidence:
        flags = sorted({*inherited_flags, *relation.flags})
        return Evidence(self._entities[relation.head], self._entities[relation.tail], relation.score, flags)

    def _infer_evidence(self, relation: ConceptRelation, flags: list[str]) -> list[Evidence]:
        """Return the nearest pair of mentions, or nothing if a concept has no mention."""
        heads, tails = self._find_mentions(relation.head), self._find_mentions(relation.tail)
        if is_reversed := len(heads) > len(tails):
            heads, tails = tails, heads
        pairs = []
        for head in heads[:_MAX_SEARCHED_MENTIONS]:
            index = bisect_left(tails, head.start, key=_get_start)
            pairs += [(head, tail) for tail in tails[max(index - 1, 0) : index + 2]]
        if not pairs:
            return []

        def get_distance(pair: tuple[Entity, Entity]) -> tuple[bool, int, int]:
            first, second = pair
            sentence_distance = self.sentences.find_index(first.start) - self.sentences.find_index(second.start)
            return first is second, abs(sentence_distance), abs(first.start - second.start)

        head, tail = min(pairs, key=get_distance)[:: -1 if is_reversed else 1]
        return [Evidence(head, tail, relation.score, flags, is_inferred=True)]

    def _find_mentions(self, argument: str) -> list[Entity]:
        ids = parse_concept_ids(argument)
        return next((self.mentions_by_concept[id] for id in ids if id in self.mentions_by_concept), [])
