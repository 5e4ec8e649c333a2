"""File outputs, tables and concept edges."""

import csv

import pytest
from support import build_document, read_jsonl, run_cli, write_jsonl

from bertre import BertreError, Schema, write_documents


def write_and_read_table(path, documents, **options):
    write_documents(documents, path, **options)
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_table_escapes_formulas(tmp_path, name):
    document = build_document('First. Then {=1+1|D} hits\t"{@x}".', [(1, 2, "R", 0.5)])
    [row] = write_and_read_table(tmp_path / name, [document])
    cells = [row[column] for column in ("document", "head", "head_type", "tail", "label", "score", "sentence")]
    assert cells == ["d1", "'=1+1", "D", "'@x", "R", "0.5", 'Then =1+1 hits "@x".']


def test_concept_edges_count_their_evidence(tmp_path):
    documents = [
        build_document("{A} {b} {B}", [(1, 2, "R", 0.5), (3, 1, "R", 0.75)]),
        build_document("{a} {bb}", [(1, 2, "R", 1.0)]),
    ]
    for entity in documents[0].entities[1:]:
        entity.concept = "7"
    documents[1].entities[1].concept = "7,8"
    schema = Schema(["R"], symmetric=["R"])
    rows = write_and_read_table(tmp_path / "a.csv", documents, aggregate="concept", schema=schema)
    columns = ("tail_concept", "evidence", "documents", "max_score", "mean_score")
    assert [[row[column] for column in columns] for row in rows] == [
        ["7", "3", "2", "1.0", "0.75"],
        ["8", "1", "1", "1.0", "1.0"],
    ]


@pytest.mark.parametrize(
    ("negative", "positive", "arguments"),
    [("no_relation", "R", []), ("0", "1", []), ("unrelated", "Other", ["--negative_label", "unrelated"])],
)
def test_negative_label_makes_no_edge_without_a_schema(tmp_path, negative, positive, arguments):
    source = write_jsonl(tmp_path / "a.jsonl", [build_document("{a} {b}", [(1, 2, positive), (2, 1, negative)])])
    run_cli("convert", source, "--aggregate", "concept", "--output", tmp_path / "edges.jsonl", *arguments)
    assert [row["label"] for row in read_jsonl(tmp_path / "edges.jsonl")] == [positive]


def test_overwrite_keeps_symlink_and_file_mode(tmp_path):
    target, link = tmp_path / "target.jsonl", tmp_path / "link.jsonl"
    target.touch(0o640)
    link.symlink_to(target)
    with pytest.raises(BertreError, match="`overwrite=True`"):
        write_documents(build_document("{a}"), link)
    write_documents(build_document("{a}"), link, overwrite=True)
    assert (link.is_symlink(), target.stat().st_mode & 0o777, len(read_jsonl(target))) == (True, 0o640, 1)


def test_output_inside_the_input_directory_is_refused(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [build_document("{a}")])
    with pytest.raises(BertreError, match="is inside the input"):
        write_documents(tmp_path, tmp_path / "b.jsonl")


def test_file_format_does_not_replace_a_directory(tmp_path):
    with pytest.raises(BertreError, match="is a directory"):
        write_documents(build_document("{a}"), tmp_path, format="jsonl", overwrite=True)


@pytest.mark.parametrize(("part_count", "relation_count"), [(101, 1), (20, 26)])
def test_composite_concept_ids_over_the_limit_are_refused(tmp_path, part_count, relation_count):
    document = build_document("{a} {b}", [(1, 2, f"R{index}") for index in range(relation_count)])
    for entity in document.entities:
        entity.concept = ",".join(map(str, range(part_count)))
    with pytest.raises(BertreError, match="limit of 10,000 concept pairs"):
        write_documents(document, tmp_path / "a.csv", aggregate="concept")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("aggregate", [None, "concept"])
@pytest.mark.parametrize(("gap", "ellipsis_count"), [(1, 2), (5_000, 3)])
def test_long_sentence_is_cut_around_the_arguments(tmp_path, aggregate, gap, ellipsis_count):
    document = build_document(f"{'x ' * 5_000}{{head}} {'y ' * gap}{{tail}}{' z' * 5_000}", [(2, 1, "R")])
    document.sentences = [(0, len(document.text))]
    [row] = write_and_read_table(tmp_path / "a.csv", [document], aggregate=aggregate)
    assert len(row["sentence"]) <= 5_000
    assert [row["sentence"].count(part) for part in ("x head y", "y tail z", "…")] == [1, 1, ellipsis_count]


@pytest.mark.parametrize("name", ["mention", "type", "concept"])
def test_value_over_the_cell_limit_is_refused(tmp_path, name):
    document = build_document(f"{{{'a' * 5_001}}} {{b}}" if name == "mention" else "{a} {b}", [(1, 2, "R")])
    if name != "mention":
        setattr(document.entities[0], name, "a" * 5_001)
    with pytest.raises(BertreError, match=f"the {name} of entity .* has 5,001 characters"):
        write_documents(document, tmp_path / "a.csv")
