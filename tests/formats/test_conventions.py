"""Role order, BioC relations, and the conventions that the paths of one input share."""

import io

import pytest
from format_samples import MARKED, NATIVE, SAMPLES, TACRED, TEXT, dump_line, read_files, read_with_rejects, write_files
from support import get_mentions, get_triples

from bertre import BertreError, ReadOptions, read_documents
from bertre.data.report import InputReport
from bertre.formats import convert_to_paths

TRIPLE = ("Café", "R", "COX 1")
DRUG_FIRST, GENE_FIRST = {"Drug": "1", "Gene": "2"}, {"Gene": "2", "Drug": "1"}
BRAT_ENTITIES = "T1\tD 0 4\tCafé\nT2\tG 14 19\tCOX 1\n"


def build_bioc_record(*node_maps, infons=None):
    annotations = [
        {"id": "1", "infons": {"identifier": "D1"}, "locations": [{"offset": 0, "length": 4}]},
        {"id": "2", "infons": {"identifier": "G1"}, "locations": [{"offset": 14, "length": 5}]},
        {"id": "unlocated"},
    ]
    relations = [
        {
            "id": f"R{index}",
            "infons": infons or {"type": "R"},
            "nodes": [{"role": role, "refid": refid} for role, refid in nodes.items()],
        }
        for index, nodes in enumerate(node_maps)
    ]
    return {"id": "d", "passages": [{"offset": 0, "text": TEXT, "annotations": annotations}], "relations": relations}


def read_with_report(source):
    report = InputReport()
    return list(read_documents(source, ReadOptions(report=report))), report


def test_bioc_named_roles_keep_their_first_order():
    documents, report = read_with_report([build_bioc_record(DRUG_FIRST), build_bioc_record(GENE_FIRST)])
    assert list(map(get_triples, documents)) == [[TRIPLE], [TRIPLE]]
    assert "Drug was read as the head" in report.notes[0]


def test_biocreative_named_roles_keep_their_first_order(tmp_path):
    relations = "1\tR\tDrug:T1\tGene:T2\n1\tR\tGene:T2\tDrug:T1\n1\tR\tObject:T2\tSubject:T1\n1\tR\tArg2:T2\tArg1:T1\n"
    [document] = read_files(tmp_path, SAMPLES["biocreative"] | {"x_relations.tsv": relations})
    assert [relation.head for relation in document.relations] == ["T1"] * 4


@pytest.mark.parametrize(
    ("infons", "expected_label", "expected_attributes"),
    [
        ({"label": "R"}, "R", None),
        ({"Type": "R"}, "R", None),
        ({"type": "Relation", "relation type": "R"}, "R", {"type": "Relation"}),
        ({"type": "R", "negated": "true", "head": "x"}, "R", {"negated": True, "head": "x"}),
        ({"kind": "R"}, "related", {"kind": "R"}),
    ],
)
def test_bioc_relation_infons_are_kept(infons, expected_label, expected_attributes):
    [document], report = read_with_report(build_bioc_record(DRUG_FIRST, infons=infons))
    [relation] = document.to_dict()["relations"]
    assert (relation["head"], relation["label"]) == ("1", expected_label)
    assert relation.get("attributes") == expected_attributes
    assert bool(report.notes) == (expected_label == "related")


@pytest.mark.parametrize("nodes", [{"a": "1", "b": "9"}, {"a": "9", "b": "8"}])
def test_bioc_dangling_reference_is_an_error(nodes):
    records = [build_bioc_record(nodes), build_bioc_record(), build_bioc_record(DRUG_FIRST)]
    documents, [error] = read_with_rejects(records)
    assert "entity 9, which is missing" in error.cause
    assert list(map(get_triples, documents)) == [[], [TRIPLE]] and documents[0].relations == []


def test_bioc_nodes_may_refer_to_concepts_relations_and_unlocated_annotations():
    record = build_bioc_record(DRUG_FIRST, {"a": "D1", "b": "G1"}, {"a": "1", "b": "R0"}, {"a": "1", "b": "unlocated"})
    [document], report = read_with_report(record)
    assert get_triples(document) == [TRIPLE]
    assert document.to_dict()["concept_relations"] == [{"head": "D1", "tail": "G1", "label": "R"}]
    assert report.skipped_counts["relation", "an argument is a relation or has no location"] == 2


@pytest.mark.parametrize(
    "files",
    [
        {"1.json": dump_line(build_bioc_record()), "2.json": dump_line(build_bioc_record(DRUG_FIRST))},
        {"1.json": dump_line(TACRED | {"subj_end": 1}), "2.json": dump_line(TACRED)},
        {
            "1.ann": f"{BRAT_ENTITIES}R1\tR Drug:T1 Gene:T2\n",
            "2.ann": f"{BRAT_ENTITIES}R1\tR Gene:T2 Drug:T1\n",
            **dict.fromkeys(["1.txt", "2.txt", "README.txt"], TEXT),
            **dict.fromkeys(["annotation.conf", "tools.conf"], "[entities]\n"),
        },
        SAMPLES["biocreative"],
        dict.fromkeys(
            ["annotation/d.txt/a.tsv", "annotation/d.txt/b.tsv", "curation/d.txt/CURATION_USER.tsv"],
            SAMPLES["webanno"]["a.tsv"],
        ),
    ],
    ids=["bioc", "tacred", "brat", "biocreative", "webanno"],
)
def test_list_of_paths_is_read_like_their_directory(tmp_path, files):
    expected, expected_report = read_with_report(write_files(tmp_path, files))
    documents, report = read_with_report(sorted(tmp_path.iterdir()))
    assert documents == expected
    assert (report.file_count, report.notes) == (expected_report.file_count, expected_report.notes)
    assert report.skipped_counts.total() == expected_report.skipped_counts.total()


def test_evidence_in_the_same_file_takes_precedence(tmp_path):
    exclusive = TACRED | {"subj_end": 1, "obj_end": 4}
    files = {
        "1.json": dump_line(TACRED),
        "2.json": dump_line([exclusive, exclusive | {"stanford_head": [1, -1, 1, 2]}]),
    }
    assert list(map(get_mentions, read_files(tmp_path, files))) == [["Café", "COX 1"]] * 3


def test_standard_input_shares_conventions_with_files(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(dump_line(build_bioc_record()).encode())))
    write_files(tmp_path, {"a.json": dump_line(build_bioc_record(DRUG_FIRST))})
    first, _ = read_documents(convert_to_paths(["-", tmp_path / "a.json"]))
    assert (first.source_location, first.relations) == ("stdin:1", [])


def test_converted_string_with_markers_is_a_path():
    assert len(list(read_documents([MARKED, NATIVE]))) == 2
    with pytest.raises(BertreError, match="no such file"):
        list(read_documents(convert_to_paths([MARKED])))
