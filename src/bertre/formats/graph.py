"""The graph of concepts, as GraphML and as the CSV files of Neo4j's importer. Both are written only."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from html import escape
from pathlib import Path
from typing import TextIO

import msgspec

from bertre.data.documents import Document
from bertre.formats.base import Format
from bertre.formats.options import WriteOptions
from bertre.tasks.aggregation import ConceptGraph, Edge, open_graph
from bertre.utils.manifest import OutputKind

# GraphML and Neo4j have the same names for these types.
_NODE_PROPERTIES = {"name": "string", "type": "string", "concept": "string"}
_EDGE_PROPERTIES = {
    "id": "string",
    "label": "string",
    "symmetric": "boolean",
    **dict.fromkeys(("evidence_count", "document_count", "speculated_count"), "long"),
    "max_score": "double",
    "mean_score": "double",
    "document_ids": "string",
}
_EVIDENCE_PROPERTIES = {
    **dict.fromkeys(("document", "sentence", "head", "tail"), "string"),
    **dict.fromkeys(("head_start", "head_end", "tail_start", "tail_end"), "long"),
    "score": "double",
    "speculated": "boolean",
    "inferred": "boolean",
    **dict.fromkeys(("attributes", "document_fields"), "string"),
}
_NODES_FILE, _EDGES_FILE, _EVIDENCE_FILE = "nodes.csv", "edges.csv", "evidence.csv"
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# By default, the importer refuses a line break in a field.
_LINE_BREAK = re.compile("[\r\n]")


def open_output_graph(documents: Iterable[Document], options: WriteOptions) -> AbstractContextManager[ConceptGraph]:
    return open_graph(documents, options.schema, options.negative_label, options.language, options.report)


def _get_edge_values(graph: ConceptGraph, edge: Edge) -> list[object]:
    """Return the values of `_EDGE_PROPERTIES`."""
    counts = edge.evidence_count, edge.document_count, edge.speculated_count
    document_ids = graph.get_document_ids(edge)
    return [edge.id, edge.label, bool(edge.is_symmetric), *counts, edge.max_score, edge.mean_score, document_ids]


def _format_value(value: object) -> str:
    return msgspec.json.encode(value).decode() if isinstance(value, bool | list | dict) else str(value)


def _write_graphml(documents: Iterable[Document], stream: TextIO, options: WriteOptions) -> None:
    with open_output_graph(documents, options) as graph:
        stream.writelines(_INVALID_XML_CHARACTER.sub("\ufffd", part) for part in _generate_graphml(graph))


def _generate_graphml(graph: ConceptGraph) -> Iterator[str]:
    """Yield the file in parts, because the evidence of one edge has no size limit."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for domain, properties in (("node", _NODE_PROPERTIES), ("edge", _EDGE_PROPERTIES | {"evidence": "string"})):
        for name, type in properties.items():
            yield f'<key id="{name}" for="{domain}" attr.name="{name}" attr.type="{type}"/>\n'
    yield '<graph edgedefault="directed">\n'
    for id, *values in graph.iterate_nodes():
        yield f'<node id="{escape(str(id))}">{_format_data(_NODE_PROPERTIES, values)}</node>\n'
    for edge in graph.iterate_edges():
        yield f'<edge id="{edge.id}" source="{escape(edge.head)}" target="{escape(edge.tail)}">'
        yield _format_data(_EDGE_PROPERTIES, _get_edge_values(graph, edge)) + '<data key="evidence">['
        for index, record in enumerate(graph.iterate_evidence(edge)):
            yield ("," if index else "") + escape(record, quote=False)
        yield "]</data></edge>\n"
    yield "</graph>\n</graphml>\n"


def _format_data(names: Iterable[str], values: Sequence[object]) -> str:
    return "".join(
        f'<data key="{name}">{escape(_format_value(value), quote=False)}</data>'
        for name, value in zip(names, values, strict=True)
        if value is not None
    )


def _write_neo4j(documents: Iterable[Document], directory: Path, options: WriteOptions) -> None:
    """Evidence is a node with the id of its edge, because a property cannot hold a list of records."""
    with open_output_graph(documents, options) as graph:
        nodes = ([*node, "Concept"] for node in graph.iterate_nodes())
        edges = ([edge.head, edge.tail, edge.label, *_get_edge_values(graph, edge)] for edge in graph.iterate_edges())
        evidence = (
            [edge.id, *map(record.get, _EVIDENCE_PROPERTIES), "Evidence"]
            for edge in graph.iterate_edges()
            for record in map(msgspec.json.decode, graph.iterate_evidence(edge))
        )
        _write_csv(directory / _NODES_FILE, ["id:ID", *_format_header(_NODE_PROPERTIES), ":LABEL"], nodes)
        _write_csv(directory / _EDGES_FILE, [":START_ID", ":END_ID", ":TYPE", *_format_header(_EDGE_PROPERTIES)], edges)
        _write_csv(directory / _EVIDENCE_FILE, ["edge", *_format_header(_EVIDENCE_PROPERTIES), ":LABEL"], evidence)


def _format_header(properties: dict[str, str]) -> list[str]:
    return [name if type == "string" else f"{name}:{type}" for name, type in properties.items()]


def _write_csv(path: Path, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(
            ["" if value is None else _LINE_BREAK.sub(" ", _format_value(value)) for value in row] for row in rows
        )


GRAPHML_FORMAT = Format(name="graphml", output_suffixes=(".graphml",), is_graph=True, write=_write_graphml)
NEO4J_FORMAT = Format(
    name="neo4j",
    output_suffixes=("",),
    is_graph=True,
    write_directory=_write_neo4j,
    output_kind=OutputKind("Neo4j import", (_NODES_FILE, _EDGES_FILE, _EVIDENCE_FILE), protects_edits=True),
)
