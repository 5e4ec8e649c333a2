"""Detection and parsing of each format, and the errors for invalid input."""

import csv
import json
from typing import get_args

import pytest
from format_samples import (
    BIOC_XML,
    ENTITIES,
    MARKED,
    NATIVE,
    SAMPLES,
    STORAGE_VARIANTS,
    TACRED,
    TEXT,
    TOKENS,
    dump_line,
    dump_opennre,
    read_files,
    read_with_rejects,
    write_files,
)
from support import get_mentions, get_triples, run_cli, run_cli_expecting_error

from bertre import BertreError, ReadOptions, read_documents
from bertre.data.limits import MAX_DOCUMENT_CHARACTERS
from bertre.data.report import InputReport
from bertre.formats.options import InputFormatName
from bertre.formats.registry import INPUT_FORMATS


def test_format_option_lists_the_registry():
    assert sorted(get_args(InputFormatName)) == sorted(INPUT_FORMATS)


@pytest.mark.parametrize("storage", STORAGE_VARIANTS)
@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_is_detected_and_parsed(tmp_path, sample, storage):
    report = InputReport()
    [document] = read_files(tmp_path, SAMPLES[sample], storage, report=report)
    assert get_triples(document) == [("Café", "R", "COX 1")]
    assert (report.document_count, report.file_count) == (1, len(SAMPLES[sample]))
    assert all(list(read_documents(file)) == [document] for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.jsonl": dump_line(NATIVE) + "\n" + dump_line(NATIVE | {"text": "Café"})},
            r"a.jsonl:3: entity b at 14-19 is outside",
        ),
        ({"a.jsonl": dump_line(NATIVE) + '{"text": '}, "a.jsonl:2: not valid JSON"),
        ({"a.jsonl": dump_line(NATIVE | {"entities": ENTITIES[:1]})}, "a.jsonl:1: a relation refers to entity b"),
        ({"a.jsonl": dump_line(NATIVE | {"entities": ENTITIES * 2})}, "two entities have the id a"),
        ({"a.jsonl": dump_line(NATIVE | {"entities": [{"id": "a", "start": 0.5, "end": 2}]})}, "integer start and end"),
        ({"a.jsonl": '{"text": "\\ud83d", "entities": []}'}, "surrogate"),
        ({"a.jsonl": dump_line({"text": "no markers", "label": "R"})}, "a.jsonl:1: found no"),
        ({"a.jsonl": dump_line({"text": "<e1>a</e1> <e2>b"})}, "found the tags <e1> </e1> <e2>;"),
        ({"a.csv": f"text,label\nSo, {MARKED},R\n"}, "a.csv:2: the row has 3 cells"),
        ({"a.csv": f'text,label\n"{MARKED},R\n'}, "a.csv:2: bad quoting"),
        ({"a.jsonl": ""}, "contains no document"),
        ({"a.csv": f"{MARKED},R\n"}, "no header row"),
        ({"a.txt": TEXT, "a.ann": "T1\tD 0 4\tCafé\nT2\tG 14 99\tCOX 1\n"}, "a.ann:2: entity T2 at 14-99 is outside"),
        ({"a.txt": TEXT, "a.ann": "T1\tD 1 5\tCafé\n"}, "a.ann:1: entity T1 is 'Café', but offsets 1-5 select"),
        ({"a.txt": TEXT, "a.ann": "T1\tD 0 4\tCafé\nR1\tR Arg1:T1 Arg2:T9\n"}, "a.ann:2: .* entity T9"),
        ({"a.ann": "T1\tD 0 4\tCafé\n"}, "a.txt, is missing"),
        (SAMPLES["biocreative"] | {"x_relations.tsv": "2\tR\tArg1:T1\tArg2:T2\n"}, "x_relations.tsv:1: document '2'"),
        (SAMPLES["biocreative"] | {"x_abstracts.tsv": "1\tCafé inhibits\tCOX 1\nEnd\n"}, "tsv:2: expected PMID"),
        ({"a.pubtator": "1|t|Title\n1|a|Text\n1\t0\t50\tTitle\tGene\t7\n"}, "a.pubtator:3: entity T1"),
        ({"a.xml": BIOC_XML[:200]}, r"a.xml:\d: not valid XML"),
        ({"a.json": dump_line([TACRED | {"obj_end": 9}])}, "record 1: tokens 2-9 are not a span"),
        ({"a.txt": "x" * (MAX_DOCUMENT_CHARACTERS + 1)}, "over the limit"),
        ({"a.json": dump_line([NATIVE])[:-2] + "\n" + dump_line(NATIVE)}, "a.json:2: not valid JSON"),
        ({"a.jsonl": dump_line({"text": MARKED})[:-2]}, "a.jsonl:1: not valid JSON"),
        ({"a.jsonl": dump_line(NATIVE | {"entities": [{"id": 5, "begin": 0}]})}, "keys begin, id"),
        ({"a.jsonl": dump_line(NATIVE | {"concept_relations": 5})}, '"concept_relations" must be a list'),
        ({"a.pubtator": "1|t|A\n1|a|B\n2|a|C\n"}, "a.pubtator:3: expected a title line"),
        ({"a.txt": f'1\t"{MARKED}"\n2\t{MARKED}\n'}, "a.txt:2: expected NUMBER"),
        ({"a.txt": f"A title\n{MARKED}\n{MARKED}\n"}, "a.txt:1: found no"),
    ],
)
def test_invalid_input_error_has_location_and_cause(tmp_path, files, message):
    with pytest.raises(BertreError, match=message):
        read_files(tmp_path, files)


DYGIE = {"sentences": [TOKENS[:2], TOKENS[2:]], "ner": [[[0, 0, "D"]], [[2, 3, "G"]]]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": dump_line(NATIVE | {"entities": [ENTITIES[0], ENTITIES[1] | {"text": "COX"}]})}, "b is 'COX'"),
        ({"a.txt": TEXT, "a.ann": "T1\tD 0 4;14 17\tCafé TNF\n"}, "select 'Café COX'"),
        ({"a.jsonl": dump_opennre("token", TOKENS, [1, 2], [2, 4])}, "selects .'inhibits'"),
        ({"a.jsonl": dump_line(DYGIE | {"ner": [[[0, 0, "D"]], [[0, 1, "G"]]]})}, '"ner" lists .* sentence 2'),
        ({"a.jsonl": dump_line(DYGIE | {"relations": [[], [[0, 0, 1, 1, "R"]]]})}, '"relations" lists'),
        (
            {"a.jsonl": dump_line({"text": TEXT, "tokens": TOKENS, "entities": [{"id": "a", "start": 2, "end": 4}]})},
            "appear to be token indices",
        ),
        ({"a.jsonl": dump_line(NATIVE | {"entities": [ENTITIES[0] | {"end": 0}, ENTITIES[1]]})}, "a at 0-0 is empty"),
        ({"a.pubtator": "1|t|TGF-x binds\n1\t0\t5\tTGF-β\tGene\n"}, "select 'TGF-x'"),
        ({"a.pubtator": "1|t|TGF-b binds\n1\t-1\t5\tTGF-b\tGene\n"}, "outside the text"),
    ],
)
def test_offsets_that_contradict_the_record_are_refused(tmp_path, files, message):
    with pytest.raises(BertreError, match=message):
        read_files(tmp_path, files)


@pytest.mark.parametrize("row", ["2\t2\t", "1\t2\t "])
def test_empty_mention_is_skipped_and_counted(tmp_path, row):
    report = InputReport()
    [document] = read_files(tmp_path, {"a.pubtator": f"1|t|A b\n1\t0\t1\tA\tX\n1\t{row}\tY\tC2\n"}, report=report)
    assert get_mentions(document) == ["A"]
    assert report.skipped_counts == {("entity", "empty mention"): 1}


def test_tacred_token_end_is_inferred_from_the_source_or_required(tmp_path):
    ambiguous = TACRED | {"token": [*TOKENS, "."], "subj_end": 1}
    with pytest.raises(BertreError, match='`token_end="inclusive"`'):
        list(read_documents([ambiguous]))
    assert get_mentions(next(read_documents([ambiguous], ReadOptions(token_end="exclusive")))) == ["Café", "COX"]
    assert get_mentions(next(read_documents([ambiguous, TACRED]))) == ["Café inhibits", "COX 1"]
    documents = read_files(tmp_path, {"a.json": dump_line([ambiguous, TACRED])})
    assert get_mentions(documents[0]) == ["Café inhibits", "COX 1"]


def build_bioc_document(text, annotations, relations=(), id="1"):
    items = [
        {
            "id": str(index),
            "text": mention,
            "locations": [{"offset": start, "length": length} for start, length in spans],
        }
        for index, (mention, *spans) in enumerate(annotations)
    ]
    return {"id": id, "passages": [{"offset": 0, "text": text, "annotations": items}], "relations": list(relations)}


@pytest.mark.parametrize(
    ("text", "annotations", "expected"),
    [
        ("TGF-β binds BTK", [("TGF-β", (0, 6)), ("BTK", (13, 3))], ["TGF-β", "BTK"]),
        ("TGF-β binds BTK", [("TGF-β", (0, 5)), ("BTK", (12, 3))], ["TGF-β", "BTK"]),
        ("TGF-β binds BTK.", [("TGF-β", (0, 6)), (None, (13, 3))], ["TGF-β", "BTK"]),
        ("α and β cells", [("α cells", (0, 2), (10, 5))], ["α cells"]),
        ("TGF-b, TNF-alpha", [("TGF-β", (0, 5)), ("TNF\u2010α", (7, 9))], ["TGF-b", "TNF-alpha"]),
        ("Sjögren", [("Sjogren", (0, 7))], ["Sjögren"]),
    ],
)
def test_bioc_byte_offsets_and_transliterated_mentions(tmp_path, text, annotations, expected):
    [document] = read_files(tmp_path, {"a.json": dump_line({"PubTator3": [build_bioc_document(text, annotations)]})})
    assert get_mentions(document) == expected


@pytest.mark.parametrize("in_one_file", [True, False])
@pytest.mark.parametrize(
    ("relation", "expected"),
    [
        ({"nodes": [{"refid": "0"}, {"refid": "1"}]}, []),
        ({"infons": {"entity1": "D1", "entity2": "D2"}}, None),
        (None, None),
    ],
)
def test_bioc_document_without_relations_is_negative_in_a_mention_level_collection(
    tmp_path, in_one_file, relation, expected
):
    annotations = [("a", (0, 1)), ("b", (2, 1))]
    records = [build_bioc_document("a b", annotations, filter(None, [item])) for item in (None, relation, None)]
    groups = [records] if in_one_file else [[record] for record in records]
    files = {f"{index}.json": dump_line({"documents": group}) for index, group in enumerate(groups)}
    first, _, last = read_files(tmp_path, files)
    assert first.relations == last.relations == expected


def test_bioc_items_that_cannot_be_represented_are_counted():
    record = build_bioc_document("a b", [("a", (0, 1)), ("b",)], [{"nodes": [{"refid": "0"}] * 3}])
    report = InputReport()
    [document] = read_documents(record, ReadOptions(report=report))
    assert (get_mentions(document), document.concept_relations) == (["a"], [])
    assert [unit for unit, _ in report.skipped_counts] == ["entity", "relation"]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_records_span_read_buffers(tmp_path, indent):
    records = [NATIVE | {"id": str(index), "values": [1.5e-7, None, "é" * index]} for index in range(600)]
    documents = read_files(tmp_path, {"a.json": json.dumps(records, indent=indent)})
    assert [document.to_dict() for document in documents] == records


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(SAMPLES["csv"]["a.csv"], encoding=encoding)
    assert "save it as UTF-8" in run_cli_expecting_error("inspect", tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("header", "record"),
    [
        ("", dump_line(NATIVE)),
        ("text,label\n", f"{MARKED},R\n"),
        ("", f"{MARKED}\n"),
        ("", f'1\t"{MARKED}"\n'),
        ("", f"1|t|{TEXT}\n"),
    ],
)
def test_invalid_byte_affects_one_record(tmp_path, header, record):
    (tmp_path / "a.txt").write_bytes((header + record).encode() + record.encode("cp1252") + record.encode())
    documents, errors = read_with_rejects(tmp_path)
    assert len(documents) == 2
    assert [error.location for error in errors] == [f"{tmp_path / 'a.txt'}:{2 + bool(header)}"]


@pytest.mark.parametrize(
    "invalid_rows",
    [{2: f'2,"{MARKED},R,'}, {2: f'2,"{MARKED},R,', 500: f'500,"{MARKED}"x,R,'}, {2: f'2,{MARKED},R,"open note'}],
)
def test_stray_quote_affects_one_csv_row(tmp_path, invalid_rows):
    rows = {
        number: f'{number},{MARKED},R,5"' if number == 700 else f"{number},{MARKED},R," for number in range(1, 1001)
    }
    write_files(tmp_path, {"a.csv": "\n".join(["id,text,label,note", *(rows | invalid_rows).values()])})
    documents, errors = read_with_rejects(tmp_path)
    assert [int(document.id) for document in documents] == [number for number in rows if number not in invalid_rows]
    assert [error.location for error in errors] == [f"{tmp_path / 'a.csv'}:{number + 1}" for number in invalid_rows]


def test_quotes_in_tsv_and_line_breaks_in_csv(tmp_path):
    files = {
        "a.csv": f'text,label\n"So,\n\n""it"" {MARKED}",R\n"<e1>a</e1>\n<e2>b</e2>",R\n',
        "b.tsv": f'text\tlabel\n"It" {MARKED}\tR\n"A {MARKED}\tR\n',
    }
    texts = [document.text for document in read_files(tmp_path, files)]
    assert texts == [f'So,\n\n"it" {TEXT}', "a\nb", f'"It" {TEXT}', f'"A {TEXT}']


def test_long_csv_cell_leaves_the_global_field_limit_unchanged(tmp_path):
    limit = csv.field_size_limit()
    [document] = read_files(tmp_path, {"a.csv": f"text\n{MARKED}{'x' * 200_000}\n"})
    assert (len(document.text), csv.field_size_limit()) == (len(TEXT) + 200_000, limit)


def test_unrecognised_label_column_is_reported(tmp_path, capsys):
    write_files(tmp_path, {"a.csv": f"id,text,re_type\n1,{MARKED},R\n"})
    assert json.loads(run_cli("inspect", tmp_path, "--json"))["unlabelled_documents"] == 1
    assert '"label" or "relation" column among id, re_type, text' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<< A >> [[[ R-[2,3-b]x ]]] >> c >> d", ["A", "R-[2,3-b]x"]),
        ("a >> b [[ B ]] binds << A >>", ["A", "B"]),
        ("doves<E2>moles</E2> <e1> a </e1>", ["a", "moles"]),
        ("<e1><e2>CYP2D6</e2>*4</e1>", ["CYP2D6*4", "CYP2D6"]),
    ],
)
def test_markers_are_distinguished_from_similar_text(text, expected):
    assert get_mentions(next(read_documents([text]))) == expected


def test_concept_relations_are_counted(tmp_path):
    content = "1|t|A b  \n1|a|c\n1\t0\t1\tA\tGene\tc|DEL|1|\n1\t4\t5\tc\tDrug\t-\n1\tBind\t7\t8\tNovel\n"
    [document] = read_files(tmp_path / "in", {"a.txt": content})
    assert ([entity.concept for entity in document.entities], document.relations) == (["c|DEL|1|", None], None)
    assert json.loads(run_cli("inspect", tmp_path / "in", "--json"))["labels"] == {"Bind": 1}
