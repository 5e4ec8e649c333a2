"""The rows of tabular outputs: one for each relation, or one for each edge between concepts."""

import json
from collections.abc import Iterable, Iterator

from bertre.data.attributes import NEGATED, SPECULATED
from bertre.data.documents import ConceptRelation, Document, Entity, Relation
from bertre.formats.base import Row
from bertre.tasks.aggregation import ConceptGraph
from bertre.tasks.evidence import DocumentEvidence, Evidence

RELATION_COLUMN_TYPES: dict[str, type] = {
    **dict.fromkeys(("document", "head", "head_type", "head_concept", "tail", "tail_type", "tail_concept"), str),
    "label": str,
    "score": float,
    "sentence": str,
    **dict.fromkeys(("head_start", "head_end", "tail_start", "tail_end"), int),
    NEGATED: bool,
    SPECULATED: bool,
    "evidence": str,
}
RELATION_COLUMNS = tuple(RELATION_COLUMN_TYPES)
EDGE_COLUMN_TYPES: dict[str, type] = {
    **dict.fromkeys(("head_concept", "head", "head_type", "label", "tail_concept", "tail", "tail_type"), str),
    **dict.fromkeys(("evidence", "documents"), int),
    **dict.fromkeys(("max_score", "mean_score"), float),
    **dict.fromkeys(("document", "sentence", "id", "head_id", "tail_id", "document_ids"), str),
    SPECULATED: int,
}
EDGE_COLUMNS = tuple(EDGE_COLUMN_TYPES)


def build_relation_rows(documents: Iterable[Document], language: str) -> Iterator[Row]:
    """Yield a row for each relation. That of a concept relation shows its best evidence, and lists all as JSON."""
    for document in documents:
        source = DocumentEvidence(document, language)
        for relation, evidence in source.iterate_relations():
            yield _build_relation_row(source, relation, evidence)


def build_edge_rows(graph: ConceptGraph) -> Iterator[Row]:
    """Yield a row for each edge, with the mentions and the argument order of its best evidence."""
    for edge in graph.iterate_edges():
        evidence, is_reversed = graph.get_best_evidence(edge)
        row = {
            "id": edge.id,
            "label": edge.label,
            "evidence": edge.evidence_count,
            "documents": edge.document_count,
            "max_score": edge.max_score,
            "mean_score": edge.mean_score,
            "document": evidence.document,
            "sentence": evidence.sentence,
            SPECULATED: edge.speculated_count,
            "document_ids": json.dumps(graph.get_document_ids(edge), ensure_ascii=False),
        }
        arguments = [(graph.get_node(edge.head), evidence.head), (graph.get_node(edge.tail), evidence.tail)]
        for role, (node, mention) in zip(("head", "tail"), arguments[:: -1 if is_reversed else 1], strict=True):
            row |= {role: mention, f"{role}_id": node.id, f"{role}_type": node.type, f"{role}_concept": node.concept}
        yield {column: row[column] for column in EDGE_COLUMNS}


def _build_relation_row(
    source: DocumentEvidence, relation: Relation | ConceptRelation, evidence: list[Evidence]
) -> Row:
    flags = relation.flags
    row: Row = dict.fromkeys(RELATION_COLUMNS)
    row |= {"document": source.document.id, "label": relation.label, "score": relation.score}
    row |= {NEGATED: NEGATED in flags, SPECULATED: SPECULATED in flags}
    for best in evidence[:1]:
        row |= _build_argument_cells("head", best.head, source) | _build_argument_cells("tail", best.tail, source)
        row["sentence"] = source.get_sentence(relation, best)
    if isinstance(relation, ConceptRelation):
        records = [source.to_dict(relation, item) | dict.fromkeys(item.flags, True) for item in evidence]
        row |= {"head_concept": relation.head, "tail_concept": relation.tail}
        row["evidence"] = json.dumps(records, ensure_ascii=False)
    return row | {f"p({label})": probability for label, probability in (relation.probabilities or {}).items()}


def _build_argument_cells(role: str, entity: Entity, source: DocumentEvidence) -> Row:
    values = {"type": entity.type, "concept": entity.concept, "start": entity.start, "end": entity.end}
    return {role: source.get_mention(entity)} | {f"{role}_{name}": value for name, value in values.items()}
