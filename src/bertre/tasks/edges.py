"""The rules that turn the relations of one document into edges between concepts."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from bertre.data.attributes import NEGATED
from bertre.data.concept_ids import TEXT_ID_PREFIX, parse_concept_ids
from bertre.data.documents import ConceptRelation, Entity, Relation
from bertre.tasks.evidence import DocumentEvidence, Evidence
from bertre.tasks.linking import normalize_mention
from bertre.utils.errors import InputError

# Composite ids multiply the edges. These limits keep the output linear in the input.
_MAX_CONCEPT_PAIRS_PER_DOCUMENT = 10_000
_MAX_CONCEPT_PAIRS_PER_RELATION = 10


class NodeKey(NamedTuple):
    """`id` is a database id, or a mention's normalized text after `TEXT_ID_PREFIX`."""

    id: str
    type: str | None

    @property
    def node_id(self) -> str:
        """The type is part of the id only where the id alone is ambiguous: 9606 is a gene and a species."""
        is_ambiguous = self.id.isdigit() or self.id.startswith(TEXT_ID_PREFIX)
        return " ".join((f"{self.type}:{self.id}" if self.type and is_ambiguous else self.id).split())

    @property
    def database_id(self) -> str | None:
        return None if self.id.startswith(TEXT_ID_PREFIX) else self.id


class RelationEdges(NamedTuple):
    """The edges that one relation supports, and its evidence. Without any edge, `skip_cause` says why."""

    relation: Relation | ConceptRelation
    label: str
    pairs: list[tuple[NodeKey, NodeKey]]
    evidence: list[Evidence]
    skip_cause: str = ""


def find_edges(source: DocumentEvidence, negative_label: str | None) -> Iterator[RelationEdges]:
    """Yield the result of each relation that has a label other than `negative_label`."""
    document, pair_count = source.document, 0
    relation_count = len(document.relations or ()) + sum(len(item.evidence) or 1 for item in document.concept_relations)
    max_pair_count = max(_MAX_CONCEPT_PAIRS_PER_DOCUMENT, _MAX_CONCEPT_PAIRS_PER_RELATION * relation_count)
    for relation, all_evidence in source.iterate_relations():
        if (label := relation.label) is None or label == negative_label:
            continue
        evidence = [item for item in all_evidence if NEGATED not in item.flags]
        if not evidence and (all_evidence or relation.is_negated):
            yield RelationEdges(relation, label, [], [], NEGATED)
            continue
        is_concept_level, best = isinstance(relation, ConceptRelation), next(iter(evidence), None)
        heads = _get_concepts(source, relation.head if is_concept_level else None, best and best.head)
        tails = _get_concepts(source, relation.tail if is_concept_level else None, best and best.tail)
        if (pair_count := pair_count + len(heads) * len(tails) * max(len(evidence), 1)) > max_pair_count:
            raise InputError(
                document.location,
                f"its composite concept ids are over the limit of {max_pair_count:,} concept pairs; "
                "give each entity fewer ids, or write the documents instead of their graph",
            )
        # An id in both arguments matches itself, as in "MMP-2 and -9 (MMP2/9)", so it is paired with no other id.
        shared_ids = set(map(_get_identity, heads)).intersection(map(_get_identity, tails))
        remaining = (
            [item for item in concepts if _get_identity(item) not in shared_ids] for concepts in (heads, tails)
        )
        pairs = [(head, tail) for head, tail in product(*remaining)]
        cause = (
            "" if pairs else "both arguments are the same concept" if shared_ids else "an argument has no concept id"
        )
        yield RelationEdges(relation, label, pairs, evidence, cause)


def _get_concepts(source: DocumentEvidence, argument: str | None, entity: Entity | None) -> list[NodeKey]:
    """Return the concepts of a concept relation's `argument`, else of `entity`, else the one that its text names."""
    ids = parse_concept_ids(argument)
    if entity is not None:
        mention = source.get_mention(entity)
        ids = ids or entity.concept_ids or (TEXT_ID_PREFIX + mention,)
    concepts = []
    for id in ids:
        typed_entity = entity or next(iter(source.mentions_by_concept.get(id, ())), None)
        type = typed_entity.type if typed_entity else None
        name = id.removeprefix(TEXT_ID_PREFIX)
        concepts.append(NodeKey(id if name == id else TEXT_ID_PREFIX + normalize_mention(name), type))
    return concepts


def _get_identity(concept: NodeKey) -> str:
    """The same name under two types is one concept that was typed inconsistently."""
    return concept.node_id if concept.id.isdigit() else concept.id
