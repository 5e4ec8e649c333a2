"""Reading and writing brat collections."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from format_samples import MARKED, SAMPLES, read_files, write_files
from hypothesis import given
from hypothesis import strategies as st
from support import build_document, get_mentions, get_triples

from bertre import BertreError, Document, Entity, Relation, Schema, read_documents, write_documents
from bertre.data.report import InputReport
from bertre.tasks.definition import define_task

ENTITY_LINES = "T1\tX 0 1\ta\nT2\tX 2 3\tb\nT3\tX 4 5\tc\n"


def read_annotations(directory, lines, configuration="", **options):
    files = {"sub/a.txt": "a b c", "sub/a.ann": ENTITY_LINES + lines, "annotation.conf": configuration}
    return read_files(directory, files, **options)[0]


@pytest.mark.parametrize(
    ("text", "offset"), [("a\r\nb", 3), ("a\r\nb", 2), ("a\nb", 3), ("\ufeffa\nb", 3), ("\ufeffa\nb", 2)]
)
def test_offsets_tolerate_changed_line_endings(tmp_path, text, offset):
    [document] = read_files(tmp_path, {"a.txt": text, "a.ann": f"T1\tX {offset} {offset + 1}\tb\n"})
    assert get_mentions(document) == ["b"]


@pytest.mark.parametrize("mention", ["protein\nkinase Q", "CD4\nT4 cells", "a\n\nReceptor 1\nA549 cells", "a\r\nb"])
def test_mention_may_contain_line_breaks(tmp_path, mention):
    lines = f"T1\tX 2 {2 + len(mention)}\t{mention}\nT2\tX 0 1\tx\nR1\tR Arg1:T1 Arg2:T2\n"
    [document] = read_files(tmp_path, {"a.txt": f"x {mention}.", "a.ann": lines})
    assert get_triples(document) == [(mention, "R", "x")]


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_comment_after_a_mention_becomes_a_note(tmp_path, separator):
    entity = read_annotations(tmp_path, f"T4\tX 0 3\ta b{separator}check this\n").entities[-1]
    assert (entity.start, entity.end, entity.extra) == (0, 3, {"note": "check this"})


@pytest.mark.parametrize(
    ("lines", "configuration"),
    [
        ("R1\tR Arg2:T2 Arg1:T1\n", ""),
        ("R1\tR Object:T2 Subject:T1\n", ""),
        ("R1\tR Disease:T2 Drug:T1\n", "[relations]\r\nOther\tArg1:X, Arg2:X\r\n\tR\tDrug:X, Disease:X\r\n"),
        ("R1\tR Drug:T1 Disease:T2\nR2\tR Disease:T2 Drug:T1\n", ""),
    ],
)
def test_roles_determine_direction(tmp_path, lines, configuration):
    assert set(get_triples(read_annotations(tmp_path, lines, configuration))) == {("a", "R", "b")}


def test_overlapping_equivalence_sets_are_merged(tmp_path):
    document = read_annotations(tmp_path, "*\tEquiv T1 T2\n*\tEquiv T2 T3\n*\tEquiv T2 T1\n*\tAlias T1 T3\n")
    triples = sorted((label, *sorted([head, tail])) for head, label, tail in get_triples(document))
    assert triples == [("Alias", "a", "c"), ("Equiv", "a", "b"), ("Equiv", "a", "c"), ("Equiv", "b", "c")]


def test_declared_symmetry_reaches_the_schema_through_json_lines(tmp_path):
    configuration = "[relations]\nS\tArg1:X, Arg2:X, <REL-TYPE>:symmetric\n#R\tArg1:X, Arg2:X, <REL-TYPE>:symmetric\n"
    document = read_annotations(tmp_path / "in", "R1\tS Arg1:T1 Arg2:T2\nR2\tR Arg1:T1 Arg2:T3\n", configuration)
    write_documents(document, tmp_path / "a.jsonl")
    assert define_task(read_documents(tmp_path / "a.jsonl"))[0].symmetric == ["S"]


def test_events_become_relations_and_dangling_notes_are_counted(tmp_path):
    report = InputReport()
    lines = "E1\tX:T2 Theme:T1 Theme2:E2\nE2\tX:T3\n#1\tAnnotatorNotes T9\tnote\n"
    document = read_annotations(tmp_path, lines, report=report)
    assert get_triples(document) == [("b", "Theme", "a"), ("b", "Theme", "c")]
    assert [unit for unit, _ in report.skipped_counts] == ["annotation"]


def test_files_without_relation_annotation_are_unlabelled(tmp_path):
    files = {"b.txt": "Not annotated.", "c.txt": "a b c", "c.a1": ENTITY_LINES, "README.txt": "Notes."}
    documents = read_files(tmp_path, SAMPLES["brat"] | files)
    assert [(document.id, document.relations is None) for document in documents] == [
        ("a", False),
        ("b", True),
        ("c", True),
    ]


@pytest.mark.parametrize("offsets", ["0 3;11 15", "11 15;0 3"])
def test_fragments_notes_and_concepts_round_trip(tmp_path, offsets):
    lines = f"T1\tGene {offsets}\tCYP 2C19\nT2\tGene 0 6\tCYP2C9\nR1\tR Arg1:T1 Arg2:T2\n"
    lines += "#1\tAnnotatorNotes R1\tneg\nA1\tSure T1\nN1\tReference T2 MESH:D1\tCYP2C9\n"
    [document] = read_files(tmp_path, {"a.txt": "CYP2C9 and 2C19", "a.ann": lines})
    assert get_triples(document) == [("CYP 2C19", "R", "CYP2C9")]
    assert (document.relations[0].extra, document.entities[1].concept) == ({"note": "neg"}, "MESH:D1")
    write_documents([document], tmp_path / "out")
    assert list(read_documents(tmp_path / "out")) == [document]
    assert f"Gene {offsets}" in (tmp_path / "out/a.ann").read_text()


def test_annotation_state_round_trips_until_relations_are_added(tmp_path):
    documents = [
        build_document("{a} {b}", None, "d1"),
        build_document("{a} {b}", [], "d2"),
        Document("d3", "a b", raw=True),
        next(read_documents({"id": "d4", "text": MARKED, "label": "R"})),
    ]

    def get_states(items):
        return [(item.relations and len(item.relations), item.raw, item.given_pairs) for item in items]

    write_documents(documents, tmp_path)
    assert get_states(read_documents(tmp_path)) == get_states(documents)
    with (tmp_path / "d1.ann").open("a") as stream:
        stream.write("R1\tR Arg1:T1 Arg2:T2\n")
    assert get_triples(next(read_documents(tmp_path))) == [("a", "R", "b")]


def test_unsafe_ids_and_names_round_trip(tmp_path):
    document = build_document("{a\nb|My type} {c}", [(1, 2, "CPR:3"), (2, 1, "x | y")], id="../x")
    write_documents([document] * 2, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    first, second = read_documents(tmp_path / "out")
    assert get_triples(first) == get_triples(second) == [("a b", "CPR:3", "c"), ("c", "x | y", "a b")]
    assert [entity.type for entity in first.entities] == ["My type", None]
    assert "R1\tCPR_3 Arg1:T1 Arg2:T2" in next((tmp_path / "out").glob("*.ann")).read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("CPR:4", "CPR:4 | 4"),
        (" | CPR:4", "|Inhibits|CPR:4"),
        ("\n", "\r\n"),
        ("[labels]", "[labels]\nDRUG | Drug | D"),
    ],
)
def test_edits_to_visual_configuration_do_not_change_names(tmp_path, old, new):
    write_documents(build_document("{a|DRUG} {b|DRUG}", [(1, 2, "CPR:4")]), tmp_path)
    write_files(tmp_path, {"visual.conf": (tmp_path / "visual.conf").read_text().replace(old, new)})
    [document] = read_documents(tmp_path)
    assert (document.entities[0].type, document.relations[0].label) == ("DRUG", "CPR:4")


def test_configuration_declares_the_whole_schema(tmp_path):
    schema = Schema(["R", "CPR:4"], "none", entity_types=["Drug", "Gene"], symmetric=["CPR:4"])
    write_documents(build_document("{a|Drug}", []), tmp_path, schema=schema)
    lines = (tmp_path / "annotation.conf").read_text().splitlines()
    arguments = "Arg1:<ENTITY>, Arg2:<ENTITY>"
    assert {"Gene", f"R\t{arguments}", f"CPR_4\t{arguments}, <REL-TYPE>:symmetric"} <= set(lines)
    assert not any(line.startswith("none") for line in lines)


def test_overwrite_removes_stale_documents_and_keeps_other_files(tmp_path):
    write_documents([build_document("{a} {b}", None, "old")], tmp_path)
    (tmp_path / "notes.md").write_text("notes")
    new_document = build_document("{a} {b}", [], "new")
    with pytest.raises(BertreError, match="`overwrite=True`"):
        write_documents(new_document, tmp_path)
    write_documents(new_document, tmp_path, overwrite=True)
    assert list(read_documents(tmp_path)) == [new_document]
    assert (tmp_path / "notes.md").read_text() == "notes"


@pytest.mark.parametrize("name", ["d1.txt", "other.ann", "annotation.conf"])
def test_overwrite_refuses_files_that_bertre_did_not_write(tmp_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(BertreError, match=f"contains {name}"):
        write_documents(build_document("{a}", []), tmp_path, overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "user data"}


@st.composite
def generate_documents(draw):
    text = draw(st.text("ab é𝛼\t\n\r\u2028\\", max_size=20)) + "a"
    starts = st.sampled_from([index for index, character in enumerate(text) if not character.isspace()])
    span = st.tuples(starts, st.integers(1, 6)).map(lambda item: (item[0], min(sum(item), len(text))))
    spans = draw(st.lists(st.lists(span, min_size=1, max_size=2), min_size=1, max_size=4))
    entities = [Entity.from_spans(f"T{number}", item, "X") for number, item in enumerate(spans, 1)]
    ids = st.sampled_from([entity.id for entity in entities])
    return Document("d", text, entities, draw(st.lists(st.builds(Relation, ids, ids, st.just("R")), max_size=3)))


@given(generate_documents())
def test_any_document_round_trips_through_json_lines_and_brat(document):
    def get_content(item):
        return item.text, [sorted(mention.split()) for mention in get_mentions(item)], item.relations

    with TemporaryDirectory() as directory:
        for name in ("a.jsonl.gz", "brat"):
            write_documents([document], Path(directory, name))
        assert list(read_documents(Path(directory, "a.jsonl.gz"))) == [document]
        assert [get_content(item) for item in read_documents(Path(directory, "brat"))] == [get_content(document)]
