"""The graph of concepts, in each of its formats."""

import csv
import json
import random

import networkx as nx
import pytest
from support import build_document, read_jsonl, run_cli, write_jsonl

from bertre import BertreError, ConceptRelation, InputReport, Relation, Schema, write_documents


def build_linked_document(text, concepts, relations=(), id="d1"):
    document = build_document(text, list(relations))
    document.id = id
    for entity, concept in zip(document.entities, concepts, strict=True):
        entity.concept = concept
    return document


def load_graph(tmp_path, documents, **options):
    write_documents(documents, tmp_path / "a.graphml", overwrite=True, **options)
    return nx.read_graphml(tmp_path / "a.graphml", force_multigraph=True)


def read_table(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_edge_leads_to_every_sentence(tmp_path):
    documents = [
        build_linked_document(f"First. {{{name}}} <&> hits\x01 {{b}}.", ["D1", "D2"], [(1, 2, "R", score)], id)
        for id, name, score in (("x", "A", 0.5), ("y", "Aa", 0.75), ("z", "Aa", 0.25))
    ]
    documents[1].extra = {"year": 2020, "tokens": ["x" * 6_000]}
    documents[2].relations[0].attributes = {"speculated": True}
    graph = load_graph(tmp_path, documents, report=(report := InputReport()))
    [(head, tail, edge)] = graph.edges(data=True)
    evidence = json.loads(edge["evidence"])
    assert (head, tail, graph.nodes[head]["name"], json.loads(edge["document_ids"])) == ("D1", "D2", "Aa", list("xyz"))
    assert [edge[key] for key in ("document_count", "speculated_count", "max_score", "mean_score")] == [3, 1, 0.75, 0.5]
    assert [(item["document"], item["score"]) for item in evidence] == [("y", 0.75), ("x", 0.5), ("z", 0.25)]
    assert documents[1].text[evidence[0]["head_start"] : evidence[0]["head_end"]] == "Aa"
    assert (evidence[0]["sentence"], evidence[0]["document_fields"]) == ("Aa <&> hits\x01 b.", {"year": 2020})
    assert report.skipped_counts == {("field", "too long to repeat in evidence"): 1}


@pytest.mark.parametrize(
    ("concepts", "expected_edges"),
    [
        (["G2,G9", "G9,G2"], []),
        (["G2|G9", "G2"], []),
        (["D1", "D1"], []),
        (["G2|G9", "D1"], [("G2", "D1"), ("G9", "D1")]),
        (["-1", "-1"], [("X:text:a", "Y:text:b")]),
        (["9606", "9606"], [("X:9606", "Y:9606")]),
    ],
)
def test_concept_ids_make_no_false_edge(tmp_path, concepts, expected_edges):
    document = build_linked_document("{A|X} {b|Y}", concepts, [(1, 2, "isEquivalentTo")])
    graph = load_graph(tmp_path, [document], report=(report := InputReport()))
    assert sorted(graph.edges()) == expected_edges
    assert set(graph) == {node for edge in expected_edges for node in edge}
    assert report.skipped_counts.total() == (not expected_edges)


def test_a_name_has_one_node_whether_or_not_it_has_a_text_id(tmp_path):
    unlinked = build_document("{Ａspirin|X} {COX-1|Y}", [(1, 2, "R")])
    linked = build_linked_document("{aspirin|X} {cox 1|Y}", ["text:aspirin", "text:cox 1"], [(1, 2, "R")], "other")
    assert list(load_graph(tmp_path, [unlinked, linked]).edges()) == [("X:text:aspirin", "Y:text:cox 1")]


def test_same_name_under_two_types_is_no_edge(tmp_path):
    assert not load_graph(tmp_path, [build_document("{Warfarin|X} {warfarin|Y}", [(1, 2, "R")])])


def test_node_is_named_by_a_mention_that_is_not_composite(tmp_path):
    document = build_linked_document("{MMP-2 and -9} {x} {MMP9}", ["G2,G9", "D1", "G9"], [(1, 2, "R")])
    assert load_graph(tmp_path, [document]).nodes["G9"]["name"] == "MMP9"


def test_variant_is_one_node_across_documents_and_types(tmp_path):
    documents = [
        build_linked_document(f"{{v|{type}}} {{b}}", [f"HGVS:p.V6E;VariantGroup:{group};RS#:11", "D1"], [(1, 2, "R")])
        for group, type in enumerate(("SNP", "ProteinMutation"))
    ]
    assert list(load_graph(tmp_path, documents).edges(data="document_count")) == [("rs11", "D1", 2)]


def test_negated_relation_is_never_evidence(tmp_path):
    document = build_linked_document("{a} {b} {c} {a}", ["A", "B", "C", "A"], [(1, 2, "R"), (1, 3, "R")])
    document.relations[0].attributes, document.relations[1].extra = {"negated": True}, {"note": "neg"}
    first, _, third, fourth = (entity.id for entity in document.entities)
    denied, stated = Relation(first, third, score=0.9, attributes={"negated": True}), Relation(fourth, third, score=0.1)
    document.concept_relations = [
        ConceptRelation("A", "C", "negated", evidence=[stated], attributes={"negated": True}),
        ConceptRelation("A", "X", "negated", attributes={"negated": True}),
        ConceptRelation("A", "C", "negated", evidence=[denied]),
        ConceptRelation("A", "C", "mixed", 0.5, [denied, stated]),
    ]
    [(_, _, edge)] = load_graph(tmp_path, [document], report=(report := InputReport())).edges(data=True)
    assert (edge["label"], [item["head_start"] for item in json.loads(edge["evidence"])]) == ("mixed", [6])
    assert report.skipped_counts == {("relation", "no edge: negated"): 5}


def test_concept_relation_without_evidence_gets_the_nearest_mentions(tmp_path):
    document = build_linked_document(
        "See {one}. {Two} is far from {one}. Next sentence. Last {three}.", ["A", "B", "A", "C"]
    )
    document.concept_relations = [ConceptRelation("A", tail, "R") for tail in ("B", "C", "unmentioned")]
    edges = load_graph(tmp_path, [document]).edges(data="evidence")
    assert {tail: [(item["sentence"], item["inferred"]) for item in json.loads(text)] for _, tail, text in edges} == {
        "B": [("Two is far from one.", True)],
        "C": [("Two is far from one. … Last three.", True)],
        "unmentioned": [(None, False)],
    }


def test_graph_is_independent_of_document_order(tmp_path):
    generator = random.Random(0)
    documents = [
        build_linked_document(
            f"{{a{index % 3}}} {{b}}", generator.sample("ABCD", 2), [(1, 2, "RS"[index % 2])], str(index)
        )
        for index in range(40)
    ]
    graphs = [
        load_graph(tmp_path, items, schema=Schema(["R", "S"], symmetric=["S"]))
        for items in (documents, documents[::-1])
    ]
    first, second = ((dict(graph.nodes), set(graph.edges(keys=True, data="evidence_count"))) for graph in graphs)
    assert first == second
    starts = {(document.id, entity.concept): entity.start for document in documents for entity in document.entities}
    for head, _, text in graphs[0].edges(data="evidence"):
        assert all(item["head_start"] == starts[item["document"], head] for item in json.loads(text))


def test_neo4j_files_refer_to_each_other(tmp_path):
    documents = [
        build_linked_document('{-1639G>A} and\n"{b\nc}"', concepts, [(1, 2, "R", 0.5)], id)
        for id, concepts in (("x", ["V1", "D1"]), ("y", ["D1", "V1"]))
    ]
    source = write_jsonl(tmp_path / "a.jsonl", documents)
    run_cli("convert", source, "--output", tmp_path / "graph", "--output_format", "neo4j", "--symmetric", "R")
    nodes, [edge], evidence = (
        read_table(tmp_path / "graph" / f"{name}.csv") for name in ("nodes", "edges", "evidence")
    )
    assert [edge[":START_ID"], edge[":END_ID"]] == [node["id:ID"] for node in nodes] == ["D1", "V1"]
    assert [(row["edge"], row["head"]) for row in evidence] == [(edge["id"], "b c"), (edge["id"], "-1639G>A")]
    assert (edge[":TYPE"], edge["symmetric:boolean"]) == ("R", "true")


def test_edge_table_names_every_document(tmp_path):
    documents = [build_linked_document("{a} {b}", ["A", "B"], [(1, 2, "R")], id) for id in "xyz"]
    write_documents(documents, tmp_path / "a.jsonl", aggregate="concept")
    [row] = read_jsonl(tmp_path / "a.jsonl")
    assert json.loads(row["document_ids"]) == ["x", "y", "z"]
    assert [row["id"]] == [key for _, _, key in load_graph(tmp_path, documents).edges(keys=True)]


def test_relation_table_shows_flags_and_evidence(tmp_path):
    document = build_linked_document("{A} hits {two}. Also {a} {two}.", ["A", "B", "A", "B"], [(1, 2, "R")])
    document.relations[0].attributes = {"negated": True}
    ids = [entity.id for entity in document.entities]
    evidence = [Relation(*ids[:2], score=0.25), Relation(*ids[2:], score=0.5)]
    document.concept_relations = [ConceptRelation("A", "B", "S", 0.75, evidence, {"speculated": True})]
    write_documents([document], tmp_path / "a.csv")
    rows = read_table(tmp_path / "a.csv")
    assert [[row[key] for key in ("label", "score", "negated", "speculated", "sentence")] for row in rows] == [
        ["R", "", "True", "False", "A hits two."],
        ["S", "0.75", "False", "True", "Also a two."],
    ]
    assert [item["sentence"] for item in json.loads(rows[1]["evidence"])] == ["Also a two.", "A hits two."]


def test_aggregate_is_refused_for_a_format_without_edges(tmp_path):
    with pytest.raises(BertreError, match="`aggregate` needs"):
        write_documents(build_document("{a}"), tmp_path / "a.html", aggregate="concept")
