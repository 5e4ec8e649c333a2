"""The candidate concept pairs of a document, each with its nearest mention pairs and its gold labels."""

import heapq
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import product
from operator import attrgetter, itemgetter

from bertre.data.documents import Document, Entity
from bertre.data.sentences import Sentences
from bertre.tasks.concepts import Concept, find_concepts, list_concept_relations
from bertre.tasks.linking import link_entities
from bertre.tasks.pairs import (
    ARGUMENT_TYPES,
    CONCEPT_NOT_FOUND,
    SELF_RELATION,
    Candidates,
    ConceptPair,
    EvidencePair,
    Pair,
    UnreachableRelation,
)
from bertre.tasks.protocol import Protocol, declares_given_pairs, is_labelled
from bertre.tasks.schema import Schema
from bertre.utils.errors import InputError

MAX_EVIDENCE_PAIRS = 16
"""The number of mention pairs that are scored for a concept pair."""

MAX_DOCUMENT_CHARACTERS = 200_000
MAX_MENTION_PAIRS = 100_000
MAX_PAIR_CHARACTER_PRODUCT = 10**9
"""Each mention pair attends to the whole document, so the head's cost is the product of the two."""

# Beyond this many characters, only the nearest mention pair of a concept pair is scored.
_MAX_EVIDENCE_DISTANCE = 2_000

ConceptPairs = Mapping[tuple[str, str], ConceptPair]


def find_concept_candidates(document: Document, schema: Schema, protocol: Protocol, *, generate: bool) -> Candidates:
    """Return every concept pair that `schema` allows or, if mention pairs are given, the pairs of their concepts."""
    if len(document.text) > MAX_DOCUMENT_CHARACTERS:
        raise InputError(
            document.location,
            f"the text has {len(document.text):,} characters, over the limit of {MAX_DOCUMENT_CHARACTERS:,} "
            "for a concept-level model; split it",
        )
    document = link_entities(document)
    concepts = find_concepts(document)
    given_keys = None
    if declares_given_pairs(document):
        given_keys = {frozenset((head, tail)) for head, tail, _ in list_concept_relations(document)}
    is_given, has_labels = given_keys is not None and not generate, is_labelled(document)
    pairs, mention_pair_count = {}, 0
    max_count = min(MAX_MENTION_PAIRS, MAX_PAIR_CHARACTER_PRODUCT // max(len(document.text), 1))
    for head, tail in _generate_concept_pairs(concepts.values(), schema):
        is_listed = given_keys is None or frozenset((head.id, tail.id)) in given_keys
        if (is_listed or not is_given) and (pair := _create_concept_pair(head, tail, has_labels and is_listed)):
            pairs[head.id, tail.id] = pair
            if (mention_pair_count := mention_pair_count + len(pair.evidence)) > max_count:
                raise InputError(
                    document.location,
                    f"the document has more than {max_count:,} mention pairs to score, the limit for its length; "
                    "split it, or restrict the schema's argument types",
                )
    unreachable = add_gold_labels(pairs, document, concepts, schema)
    rows: list[Pair] = []
    for key in sorted(pairs, key=lambda key: (concepts[key[0]].rank, concepts[key[1]].rank)):
        rows += *pairs[key].evidence, pairs[key]
    return Candidates(document, Sentences(document, protocol.language), rows, unreachable, is_given)


def add_gold_labels(
    pairs: ConceptPairs, document: Document, concepts: Mapping[str, Concept], schema: Schema
) -> list[UnreachableRelation]:
    """Add the gold labels of `document` to `pairs`, each once, and return the relations that have no pair."""
    unreachable: dict[tuple[str, str], UnreachableRelation] = {}
    for head, tail, label in list_concept_relations(document):
        if label is None or (label := schema.label_to_group.get(label, label)) == schema.negative_label:
            continue
        if label in schema.symmetric and not ((head, tail) in pairs and pairs[head, tail].in_text_order):
            is_reversed = (tail, head) in pairs or (tail, head) in unreachable
            head, tail = (tail, head) if is_reversed else (head, tail)
        pair: Pair | None = pairs.get((head, tail))
        if pair is None:
            pair = unreachable.setdefault((head, tail), _create_unreachable(head, tail, concepts)).pair
        if label not in pair.gold:
            pair.gold.append(label)
    return list(unreachable.values())


def _create_unreachable(head: str, tail: str, concepts: Mapping[str, Concept]) -> UnreachableRelation:
    if head not in concepts or tail not in concepts:
        return UnreachableRelation(Pair(Entity(head, 0, 0), Entity(tail, 0, 0)), CONCEPT_NOT_FOUND)
    heads, tails = concepts[head].mentions, concepts[tail].mentions
    is_self_relation = head == tail or (len(heads) == 1 and heads == tails)
    return UnreachableRelation(Pair(heads[0], tails[0]), SELF_RELATION if is_self_relation else ARGUMENT_TYPES)


def _generate_concept_pairs(concepts: Collection[Concept], schema: Schema) -> Iterator[tuple[Concept, Concept]]:
    # Types that the schema does not know are interchangeable, which bounds the number of type pairs.
    known_types = {None, *schema.entity_types}
    concepts_by_type: dict[str | None, list[Concept]] = {}
    for concept in concepts:
        # The decoder takes the type constraints from the mentions.
        mentions = [
            item if item.type == concept.type else replace(item, type=concept.type) for item in concept.mentions
        ]
        type = concept.type if concept.type in known_types else ""
        concepts_by_type.setdefault(type, []).append(concept._replace(mentions=mentions))
    for (head_type, heads), (tail_type, tails) in product(concepts_by_type.items(), repeat=2):
        allowed = [schema.get_allowed_labels(head_type, tail_type, in_text_order=order) for order in (False, True)]
        for head, tail in product(heads, tails) if any(allowed) else ():
            if head is not tail and allowed[head.rank < tail.rank]:
                yield head, tail


def _create_concept_pair(head: Concept, tail: Concept, is_annotated: bool) -> ConceptPair | None:
    """Return None if one composite mention is all that the two concepts have."""
    is_head_first = head.rank < tail.rank
    evidence = [
        EvidencePair(*mentions, is_annotated=False, is_head_concept_first=is_head_first)
        for mentions in _find_nearest_pairs(head.mentions, tail.mentions)
    ]
    if not evidence:
        return None
    best = max(evidence, key=attrgetter("entity_score"))
    return ConceptPair(
        best.head,
        best.tail,
        is_annotated=is_annotated,
        is_head_concept_first=is_head_first,
        head_concept=head.id,
        tail_concept=tail.id,
        evidence=evidence,
    )


def _find_nearest_pairs(heads: list[Entity], tails: list[Entity]) -> list[tuple[Entity, Entity]]:
    """Return up to `MAX_EVIDENCE_PAIRS` pairs, nearest first, in time proportional to the shorter list."""
    if len(heads) == len(tails) == 1:  # Most concepts have one mention.
        return [] if heads[0].id == tails[0].id else [(heads[0], tails[0])]
    if len(heads) > len(tails):
        return [(head, tail) for tail, head in _find_nearest_pairs(tails, heads)]
    neighbours = []
    for head in heads:
        index = bisect_left(tails, head.start, key=attrgetter("start"))
        for tail in tails[max(index - MAX_EVIDENCE_PAIRS, 0) : index + MAX_EVIDENCE_PAIRS + 1]:
            if tail.id != head.id:
                neighbours.append((abs(tail.start - head.start), head, tail))
    nearest = heapq.nsmallest(MAX_EVIDENCE_PAIRS, neighbours, key=itemgetter(0))
    return [item[1:] for index, item in enumerate(nearest) if not index or item[0] <= _MAX_EVIDENCE_DISTANCE]
