"""DocRED, PubTator output, and negation in brat."""

import json
import random

import pytest
from support import build_document, run_cli

from bertre import BertreError, ConceptRelation, Document, Entity, InputReport, read_documents, write_documents

DOCRED = {
    "title": "Paris",
    "sents": [["Paris", "is", "in", "France", "."], ["Paris", "visited", "the", "French", "Republic"]],
    "vertexSet": [
        [{"name": "Paris", "sent_id": 0, "pos": [0, 1], "type": "LOC"}],
        [
            {"name": "French Republic", "sent_id": 1, "pos": [3, 5], "type": "LOC"},
            {"name": "France", "sent_id": 0, "pos": [3, 4], "type": "LOC"},
        ],
        [{"name": "Paris", "sent_id": 1, "pos": [0, 1], "type": "PER"}],
    ],
}
DOCRED_LABELS = [{"h": 0, "t": 1, "r": "P17", "evidence": [0]}, {"h": 0, "t": 1, "r": "P131", "evidence": []}]
HUB_LABELS = {"head": [0, 0], "tail": [1, 1], "relation_id": ["P17", "P131"], "evidence": [[0], []]}
PUBTATOR = (
    "1|t|E. coli and a\n1|a|Then b.\n1\t12\t13\ta\tChemical\tD1|D2\n1\t19\t20\tb\tGene\t-\n1\tBind\tD1\t7\tNovel\n\n"
    "2|t|Title.\n2|a|None.\n\n"
)


@pytest.mark.parametrize("labels", [DOCRED_LABELS, HUB_LABELS])
def test_docred_vertices_are_concepts(labels):
    [document] = read_documents([DOCRED | {"labels": labels}])
    mentions = document.get_mentions_by_concept()
    assert {id: [item.get_text(document.text) for item in items] for id, items in mentions.items()} == {
        "text:Paris": ["Paris"],
        "text:French Republic": ["France", "French Republic"],
        "text:Paris #2": ["Paris"],
    }
    assert document.to_dict()["concept_relations"] == [
        {"head": "text:Paris", "tail": "text:French Republic", "label": "P17", "evidence_sentences": [0]},
        {"head": "text:Paris", "tail": "text:French Republic", "label": "P131"},
    ]
    assert (document.id, document.sentences, document.relations) == ("Paris", [(0, 20), (21, 54)], None)


def test_docred_test_split_is_unlabelled():
    empty = DOCRED | {"labels": {key: [] for key in HUB_LABELS}}
    assert [item.concept_level for item in read_documents([DOCRED, empty])] == [False, False]
    assert [item.concept_level for item in read_documents([empty, DOCRED | {"labels": HUB_LABELS}])] == [True, True]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"labels": [{"h": -1, "t": 1, "r": "P17"}]}, '"h" must be an index of "vertexSet"'),
        ({"vertexSet": [[{"sent_id": 0, "pos": [4, 6]}]]}, "not a span of sentence 0"),
        ({"vertexSet": [[{"name": "France", "sent_id": 1, "pos": [3, 4]}]]}, "selects 'French'"),
        ({"vertexSet": [[]]}, "has no mention"),
    ],
)
def test_invalid_docred_record_is_refused(fields, message):
    with pytest.raises(BertreError, match=message):
        list(read_documents([DOCRED | fields]))


def test_pubtator_round_trips(tmp_path):
    (tmp_path / "a.PubTator").write_text(PUBTATOR)
    write_documents(tmp_path / "a.PubTator", tmp_path / "b.PubTator")
    assert (tmp_path / "b.PubTator").read_text() == PUBTATOR


def test_pubtator_document_without_relations_is_labelled_only_in_a_file_with_some(tmp_path):
    (tmp_path / "a.PubTator").write_text(PUBTATOR)
    (tmp_path / "b.PubTator").write_text(PUBTATOR.replace("1\tBind\tD1\t7\tNovel\n", ""))
    assert [document.concept_level for document in read_documents(tmp_path)] == [True, True, False, False]


def test_pubtator_output_keeps_offsets(tmp_path):
    generator = random.Random(0)
    texts = [
        "a" + "".join(generator.choices(["b", ". ", "\n", "\t", "\r\n", "é", "|t|"], k=12)) + "z" for _ in range(100)
    ]
    documents = [Document("x|\ty", text, [Entity("1", 0, 1), Entity("2", 0, len(text), "X")]) for text in texts]
    write_documents(documents, tmp_path / "a.pubtator")
    for expected, document in zip(documents, read_documents(tmp_path / "a.pubtator"), strict=True):
        assert document.text.split() == expected.text.split()
        assert [(item.spans, item.type) for item in document.entities] == [
            (item.spans, item.type) for item in expected.entities
        ]


def test_pubtator_output_links_concepts_and_omits_negated_relations(tmp_path):
    document = build_document("{A} {b} {a}", [(1, 2, "R"), (3, 2, "R"), (2, 1, "S"), (2, 3, "no_relation")])
    document.entities[1].concept, document.relations[2].attributes = "D1", {"negated": True}
    document.concept_relations = [ConceptRelation("D1", "D2", "T", attributes={"negated": True})]
    write_documents([document], tmp_path / "a.pubtator", report=(report := InputReport()))
    [result] = read_documents(tmp_path / "a.pubtator")
    assert result.concept_relations == [ConceptRelation("text:a", "D1", "R")]
    assert ([entity.concept for entity in result.entities], report.skipped_counts.total()) == (
        ["text:a", "D1", "text:a"],
        2,
    )


def test_brat_negation_is_read_counted_and_written(tmp_path):
    (source := tmp_path / "in").mkdir()
    (source / "a.txt").write_text("a b c")
    (source / "a.ann").write_text(
        "T1\tX 0 1\ta\nT2\tX 2 3\tb\nT3\tX 4 5\tc\n"
        "R1\tR Arg1:T1 Arg2:T2\nR2\tR Arg1:T1 Arg2:T3\nE1\tX:T2 Theme:T3\nE2\tX:T2 Theme:T1\n"
        "#1\tAnnotatorNotes R1\thyp neg\nA1\tNegation R2\nA2\tSpeculation E1\n"
    )
    expected = [{"negated": True, "speculated": True}, {"Negation": True, "negated": True}, {"speculated": True}, {}]
    write_documents(source, tmp_path / "out")
    for directory in (source, tmp_path / "out"):
        assert [relation.attributes for relation in next(read_documents(directory)).relations] == expected
    summary = json.loads(run_cli("inspect", source, "--json"))
    assert (summary["negated_relations"], summary["speculated_relations"]) == (2, 2)
