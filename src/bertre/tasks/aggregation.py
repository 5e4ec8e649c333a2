"""Aggregation of the relations of a corpus into a graph. It is built on disk, so that memory is bounded."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import msgspec

from bertre.data.attributes import NEGATED, SPECULATED
from bertre.data.documents import Document
from bertre.data.report import InputReport
from bertre.tasks.edges import NodeKey, RelationEdges, find_edges
from bertre.tasks.evidence import MAX_CELL_CHARACTERS, DocumentEvidence
from bertre.tasks.schema import Schema, find_negative_label
from bertre.utils.errors import BertreError

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_HIDDEN_KEYS = frozenset({"symmetric_labels", "title_length", NEGATED, SPECULATED})

_CREATE_TABLES = """
pragma journal_mode = off;
create table evidence (
    edge, label, head, tail, is_symmetric, document_index, document, score, is_best, is_speculated, is_reversed, record
);
create table mentions (node, concept, type, name, is_composite);
"""
# A concept relation has a row for each mention pair, of which only the best counts towards the mean score.
_AGGREGATE = """
create index evidence_by_edge on evidence (edge, score desc);
create table edges as
    select edge, head, label, tail, max(is_symmetric), count(*) as evidence_count, count(distinct document_index),
        sum(is_speculated), max(score), round(avg(score) filter (where is_best), 6)
    from evidence group by edge order by evidence_count desc, total(score) desc, min(rowid);
create table nodes (id primary key, name, type, concept) without rowid;
insert or ignore into nodes
    select node, name, type, concept from mentions where node in (select head from edges union select tail from edges)
    group by node, name, type, is_composite order by node, name is null, is_composite, count(*) desc, name, type;
"""


class Node(NamedTuple):
    """A concept, with the text and type that its mentions have most often."""

    id: str
    name: str | None
    type: str | None
    concept: str | None


class Edge(NamedTuple):
    """All relations with one label between the nodes `head` and `tail`."""

    id: str
    head: str
    label: str
    tail: str
    is_symmetric: bool
    evidence_count: int
    document_count: int
    speculated_count: int
    max_score: float | None
    mean_score: float | None


class EvidenceRecord(msgspec.Struct, kw_only=True):
    """One mention pair of an edge. It has no mentions if its concept relation names a concept that has none."""

    document: str
    head: str | None = None
    head_start: int | None = None
    head_end: int | None = None
    tail: str | None = None
    tail_start: int | None = None
    tail_end: int | None = None
    sentence: str | None = None
    score: float | None = None
    speculated: bool = False
    inferred: bool = False
    attributes: dict[str, object] = {}
    document_fields: dict[str, object] = {}


class ConceptGraph:
    """Read access to the graph that `open_graph` builds."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def iterate_nodes(self) -> Iterator[Node]:
        return map(Node._make, self._database.execute("select * from nodes"))

    def iterate_edges(self) -> Iterator[Edge]:
        """Yield the edges by descending evidence count."""
        return map(Edge._make, self._database.execute("select * from edges order by rowid"))

    def get_node(self, id: str) -> Node:
        return Node._make(self._database.execute("select * from nodes where id = ?", (id,)).fetchone())

    def get_document_ids(self, edge: Edge) -> list[str]:
        query = "select document from evidence where edge = ? group by document order by min(rowid)"
        return [id for (id,) in self._database.execute(query, (edge.id,))]

    def iterate_evidence(self, edge: Edge) -> Iterator[str]:
        """Yield the JSON of each `EvidenceRecord` of `edge`, by descending score of its relation."""
        return (record for record, _ in self._select_evidence(edge))

    def get_best_evidence(self, edge: Edge) -> tuple[EvidenceRecord, bool]:
        """Return the first evidence, and whether its relation has the arguments of a symmetric `edge` reversed."""
        record, is_reversed = self._select_evidence(edge).fetchone()
        return msgspec.json.decode(record, type=EvidenceRecord), bool(is_reversed)

    def _select_evidence(self, edge: Edge) -> sqlite3.Cursor:
        query = "select record, is_reversed from evidence where edge = ? order by score desc, rowid"
        return self._database.execute(query, (edge.id,))


@contextmanager
def open_graph(
    documents: Iterable[Document], schema: Schema | None, negative_label: str | None, language: str, report: InputReport
) -> Iterator[ConceptGraph]:
    """Aggregate `documents` in a temporary database. `report` counts the relations that make no edge.

    Without `schema`, `negative_label` is inferred from the label names, and the documents declare the symmetry.
    """
    negative_label = negative_label or (schema.negative_label if schema else None)
    with closing(sqlite3.connect("")) as database:
        try:
            builder = _GraphBuilder(database, report)
            for index, document in enumerate(documents):
                symmetric_labels = schema.symmetric if schema else document.symmetric_labels
                builder.add_document(DocumentEvidence(document, language), index, negative_label, symmetric_labels)
            builder.finish(infers_negative_label=negative_label is None and schema is None)
            yield ConceptGraph(database)
        except sqlite3.OperationalError as error:
            raise BertreError(f"cannot store the graph ({error}); set TMPDIR to a disk with free space") from error


class _GraphBuilder:
    def __init__(self, database: sqlite3.Connection, report: InputReport) -> None:
        self._database, self._report = database, report
        self._labels: set[str] = set()
        self._has_given_pairs = True
        # Reporting waits until the negative label is known, because its relations are not counted as skipped.
        self._skipped_counts = Counter[tuple[str, str]]()
        self._skipped_locations: dict[tuple[str, str], str] = {}
        database.executescript(_CREATE_TABLES)

    def add_document(
        self, source: DocumentEvidence, index: int, negative_label: str | None, symmetric_labels: Collection[str]
    ) -> None:
        document, rows = source.document, []
        document_fields: dict[str, object] | None = None
        concepts: dict[NodeKey, tuple[str | None, bool]] = {}
        for item in find_edges(source, negative_label):
            self._labels.add(item.label)
            self._has_given_pairs &= document.given_pairs
            if item.skip_cause:
                self._skipped_counts[item.label, item.skip_cause] += 1
                self._skipped_locations.setdefault((item.label, item.skip_cause), document.location)
                continue
            if document_fields is None:
                document_fields = self._select_fields(document.extra, document)
            records = self._build_records(source, item, document_fields)
            is_symmetric = item.label in symmetric_labels
            for head, tail in item.pairs:
                for concept, text in ((head, records[0]["head"]), (tail, records[0]["tail"])):
                    if concept not in concepts:
                        concepts[concept] = _find_name(source, concept, None if text is None else str(text))
                head_id, tail_id = head.node_id, tail.node_id
                if is_reversed := is_symmetric and tail_id < head_id:
                    head_id, tail_id = tail_id, head_id
                edge = (_hash_edge(head_id, item.label, tail_id), item.label, head_id, tail_id, is_symmetric)
                for number, record in enumerate(records):
                    text = _ENCODER.encode(_swap_arguments(record) if is_reversed else record).decode()
                    state = (item.relation.score, number == 0, record["speculated"], is_reversed)
                    rows.append((*edge, index, document.id, *state, text))
            self._database.executemany("insert into evidence values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            rows.clear()
        mentions = ((concept.node_id, concept.database_id, concept.type, *name) for concept, name in concepts.items())
        self._database.executemany("insert into mentions values (?, ?, ?, ?, ?)", mentions)

    def finish(self, *, infers_negative_label: bool) -> None:
        negative_label = None
        if infers_negative_label:
            negative_label = find_negative_label(self._labels, given_pairs=self._has_given_pairs)
            self._database.execute("delete from evidence where label = ?", (negative_label,))
        self._database.executescript(_AGGREGATE)
        for (label, cause), count in self._skipped_counts.items():
            if label != negative_label:
                self._report.add_skipped("relation", f"no edge: {cause}", self._skipped_locations[label, cause], count)

    def _build_records(
        self, source: DocumentEvidence, item: RelationEdges, document_fields: dict[str, object]
    ) -> list[dict[str, object]]:
        """Return the fields of an `EvidenceRecord` for each mention pair."""
        relation, document = item.relation, source.document
        attributes = self._select_fields(relation.extra | relation.attributes, document)
        records = [
            source.to_dict(relation, evidence) | {"speculated": SPECULATED in evidence.flags}
            for evidence in item.evidence
        ] or [
            msgspec.structs.asdict(
                EvidenceRecord(document=document.id, score=relation.score, speculated=relation.is_speculated)
            )
        ]
        fields = {"attributes": attributes, "document_fields": document_fields}
        return [{"document": document.id, **record, **fields} for record in records]

    def _select_fields(self, fields: Mapping[str, object], document: Document) -> dict[str, object]:
        """Return the fields that fit in one cell together."""
        selected, size = {}, 0
        for key, value in fields.items():
            if key in _HIDDEN_KEYS:
                continue
            if size + (field_size := len(_ENCODER.encode({key: value}).decode())) > MAX_CELL_CHARACTERS:
                self._report.add_skipped(
                    "field", "too long to repeat in evidence", f"{key!s:.40} in {document.location}"
                )
            else:
                selected[key], size = value, size + field_size
        return selected


def _find_name(source: DocumentEvidence, concept: NodeKey, mention: str | None) -> tuple[str | None, bool]:
    """Return the concept's first mention in the document, and whether it is composite, which is the last choice."""
    entities = [item for item in source.mentions_by_concept.get(concept.id, ()) if item.type == concept.type]
    entity = next((item for item in entities if len(item.concept_ids) == 1), None)
    name = source.get_mention(entity) if entity else mention
    return name and " ".join(name.split()), bool(entities) and entity is None


def _hash_edge(head_id: str, label: str, tail_id: str) -> str:
    return "e" + hashlib.sha256(_ENCODER.encode((head_id, label, tail_id))).hexdigest()[:20]


def _swap_arguments(record: dict[str, object]) -> dict[str, object]:
    swapped = dict(record)
    for suffix in ("", "_start", "_end"):
        swapped[f"head{suffix}"], swapped[f"tail{suffix}"] = record[f"tail{suffix}"], record[f"head{suffix}"]
    return swapped
