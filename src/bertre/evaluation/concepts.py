"""Matching of concepts that were grouped from predicted mentions with the gold concepts."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import product

from bertre.data.documents import Document, Entity
from bertre.decoding.scored import ScoredDocument
from bertre.tasks.concept_candidates import add_gold_labels
from bertre.tasks.concepts import find_concepts
from bertre.tasks.linking import link_entities
from bertre.tasks.pairs import ARGUMENT_TYPES, ENTITY_NOT_FOUND, ConceptPair, UnreachableRelation
from bertre.tasks.schema import Schema


def match_concepts(
    scored: ScoredDocument, gold: Document, schema: Schema, get_key: Callable[[Entity], Hashable]
) -> ScoredDocument:
    """Return the concept pairs of `scored` under gold ids and with gold labels, without their evidence.

    A predicted concept stands for the gold concept that most of its mentions match by `get_key`. Of several pairs
    that stand for the same gold pair, the one that is most likely related is kept.
    """
    gold = link_entities(gold)
    gold_ids = {get_key(entity): entity.concept_ids for entity in gold.entities}
    matched_ids = {}
    for id, concept in find_concepts(scored.candidates.document).items():
        votes = Counter(filter(None, (gold_ids.get(get_key(mention)) for mention in concept.mentions)))
        matched_ids[id] = max(votes, key=votes.__getitem__, default=(f"unmatched:{id}",))

    pairs: dict[tuple[str, str], ConceptPair] = {}
    rows = []
    for row in scored.probabilities[:, schema.negative_id].argsort(kind="stable").tolist():
        if not isinstance(pair := scored.candidates.pairs[row], ConceptPair):
            continue
        for head, tail in product(matched_ids[pair.head_concept], matched_ids[pair.tail_concept]):
            if (head, tail) not in pairs and not (pair.is_undirected(schema) and (tail, head) in pairs):
                pairs[head, tail] = replace(
                    pair, head_concept=head, tail_concept=tail, gold=[], is_annotated=True, evidence=[]
                )
                rows.append(row)
    unreachable = [
        UnreachableRelation(pair, ENTITY_NOT_FOUND if cause == ARGUMENT_TYPES else cause)
        for pair, cause in add_gold_labels(pairs, gold, find_concepts(gold), schema)
    ]
    candidates = replace(scored.candidates, pairs=list(pairs.values()), unreachable=unreachable)
    return replace(scored, candidates=candidates, probabilities=scored.probabilities[rows])
