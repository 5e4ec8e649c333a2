"""The layouts of tables, in every container, and tables as output."""

import csv
import json
import zipfile

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from format_samples import read_with_rejects
from support import build_document, get_mentions, get_triples, run_cli, run_cli_expecting_error
from transformers import pipeline

import bertre
from bertre import BertreError, ReadOptions, load_corpus, load_documents, read_documents, to_dataframe, write_documents
from bertre.data.report import InputReport

TEXT = ' 😀 "IL-12" rose;\r\n-1639G>A binds IL-1'
OFFSETS = {"head_start": 18, "head_end": 26, "tail_start": 33, "tail_end": 37}
ENTITIES = [{"id": "a", "start": 18, "end": 26}, {"id": "b", "start": 33, "end": 37}]
KLUE_COLUMNS = {
    "subject_entity": {"word": "-1639G>A", "start_idx": 18, "end_idx": 25, "type": "V"},
    "object_entity": {"word": "IL-1", "start_idx": 33, "end_idx": 36, "type": "G"},
}
LAYOUTS = {
    "offsets": ({"text": TEXT, **OFFSETS, "label": "R"}, {}),
    "typed names": (
        {
            "Sentence": TEXT,
            **{key.title().replace("_", " "): float(value) for key, value in OFFSETS.items()},
            "RELATION": "R",
        },
        {},
    ),
    "mentions": ({"text": TEXT, "head": "-1639G>A", "tail": "IL-1", "tail_offset": 33, "label": "R"}, {}),
    "nested": ({"text": TEXT, "entities": ENTITIES, "relations": [{"head": "a", "tail": "b", "label": "R"}]}, {}),
    "klue": ({"guid": "1", "sentence": TEXT, **KLUE_COLUMNS, "label": "R"}, {}),
    "mapped": (
        {
            "text": "a title",
            "Abstract": TEXT,
            "variant": "-1639G>A",
            "from": 33,
            "to": 37,
            "re_type": "R",
            "label": "x",
        },
        {"text": "abstract", "head": "variant", "tail_start": "from", "tail_end": "to", "label": "re_type"},
    ),
}


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def create_source(container, row, directory):
    frame, path = pd.DataFrame([row]), directory / f"a.{container}"
    if container == "xlsx":  # Excel escapes a carriage return.
        cells = [
            json.dumps(v) if isinstance(v, list | dict) else v.replace("\r", "_x000D_") if isinstance(v, str) else v
            for v in row.values()
        ]
        return write_workbook(path, data=[["A title"], [], list(row), cells, []])
    writers = {
        "csv": lambda: frame.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
        "parquet": lambda: frame.to_parquet(path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
    }
    if container in writers:
        writers[container]()
        return path
    return {"frame": frame, "table": pa.Table.from_pylist([row]), "dataset": datasets.Dataset.from_list([row])}[
        container
    ]


@pytest.mark.parametrize("container", ["frame", "table", "dataset", "csv", "xlsx", "parquet", "jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_from_every_container(tmp_path, layout, container):
    row, column_map = LAYOUTS[layout]
    [document] = read_documents(create_source(container, row, tmp_path), ReadOptions(column_map=column_map))
    assert (document.text, get_triples(document)) == (TEXT, [("-1639G>A", "R", "IL-1")])
    assert (document.entities[1].start, document.given_pairs) == (33, layout != "nested")


@pytest.mark.parametrize("container", ["frame", "csv", "xlsx", "parquet"])
def test_a_text_column_alone_is_raw_text(tmp_path, container):
    [document] = read_documents(create_source(container, {"Sentence": "NA", "id": 7, "pmid": "01"}, tmp_path))
    assert document.to_dict() == {"id": "7", "text": "NA", "pmid": "01"}


@pytest.mark.parametrize("layout", ["nested", "klue"])
def test_nested_columns_of_a_dataframe_may_be_text(tmp_path, layout):
    frame = pd.read_csv(create_source("csv", LAYOUTS[layout][0], tmp_path), sep=";")
    assert get_triples(next(read_documents(frame))) == [("-1639G>A", "R", "IL-1")]


def test_a_column_of_strings_is_a_list_of_sentences():
    columns = {"text": ["<e1>a</e1> <e2>b</e2>"]}
    for table in (datasets.Dataset.from_dict(columns), pd.DataFrame(columns)):
        assert [get_mentions(document) for document in read_documents(table["text"])] == [["a", "b"]]


def test_invalid_rows_are_located(tmp_path):
    rows = ["a b a,a,b,,", "a b,c,b,,", "a b,a,b,2,", "a b,,b,0,9", "a b", ",a,b,,", "a b,a,b,0.0,1.0"]
    (tmp_path / "a.csv").write_text("\n".join(["text,head,tail,head_start,head_end", *rows]))
    documents, errors = read_with_rejects(tmp_path / "a.csv")
    causes = ["more than once", "not in the text", "select 'b'", "outside the text", "the head", '"text" must be']
    assert [error.location[-1] for error in errors] == list("234567") and len(documents) == 1
    assert all(cause in error.cause for cause, error in zip(causes, errors, strict=True))


def test_column_map_is_applied_or_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("body,re_type\n<e1>a</e1> <e2>b</e2>,R\n")
    output = run_cli("convert", path, "--column_map", "text=body", "label=re_type")
    assert json.loads(output)["relations"][0]["label"] == "R"
    assert "--column_map text=COLUMN" in run_cli_expecting_error("convert", path)
    assert "body, re_type" in run_cli_expecting_error("convert", path, "--column_map", "text=body", "label=type")
    assert "no field body" in run_cli_expecting_error("convert", path, "--column_map", "body=text")
    (tmp_path / "a.txt").write_text("raw text")
    assert "has no columns" in run_cli_expecting_error("convert", tmp_path / "a.txt", "--column_map", "text=body")


def test_placeholders_mark_a_pair():
    rows = [{"sentence": text, "label": 1} for text in ("@DISEASE$ and @GENE$", "a @CHEM-GENE$", "@A$ @B$ @C$")]
    documents, [error] = read_with_rejects(rows)
    entities = [[(entity.type, entity.start, entity.end) for entity in item.entities] for item in documents]
    assert entities == [[("DISEASE", 0, 9), ("GENE", 14, 20)], [("CHEM", 2, 13), ("GENE", 2, 13)]]
    assert "found 3" in error.cause


def test_entities_of_other_libraries():
    spacy = pytest.importorskip("spacy")
    doc = spacy.blank("en")("I take aspirin")
    doc.ents = [doc.char_span(7, 14, "DRUG")]
    tagged = {"entity_group": "DRUG", "score": np.float32(0.5), "word": "aspirin", "start": 7, "end": 14}
    variants = [[tagged], [{"start": 7, "end": 14, "label": "DRUG"}], [(7, 14, "DRUG")], doc.ents]
    records = [*({"text": doc.text, "entities": entities} for entities in variants), doc.to_json()]
    entities = [document.entities[0] for document in read_documents(records)]
    assert [(item.id, item.type, item.start, item.end) for item in entities] == [("T1", "DRUG", 7, 14)] * 5
    assert json.dumps(entities[0].to_dict()["score"]) == "0.5"
    with pytest.raises(BertreError, match="aggregation_strategy"):
        list(read_documents({"text": doc.text, "entities": [{"entity": "B-DRUG", "start": 7, "end": 10}]}))


def test_every_sheet_and_workbook_is_read_or_reported(tmp_path):
    write_workbook(tmp_path / "notes.xlsx", counts=[["n"], [1]])
    write_workbook(tmp_path / "data.xlsx", one=[["text"], ["a"]], notes=[["n"]], two=[["text"], [], ["b"]])
    report = InputReport()
    documents = list(read_documents(tmp_path, ReadOptions(report=report)))
    assert [document.text for document in documents] == ["a", "b"]
    assert documents[1].source_location.endswith("data.xlsx, sheet two, row 3")
    assert report.skipped_counts == {("file", "no text column"): 1, ("sheet", "no text column"): 2}
    (tmp_path / "bad.xlsx").write_text("text\na\n")
    with pytest.raises(BertreError, match="bad.xlsx: not a valid workbook"):
        list(read_documents(tmp_path / "bad.xlsx"))


def test_a_codebook_sheet_is_not_read_as_documents(tmp_path):
    codebook = [["Column", "Meaning"], ["id", "The PMID"], ["Text", "The abstract"], ["year", "When it appeared"]]
    write_workbook(tmp_path / "data.xlsx", codebook=codebook, data=[["id", "text", "year"], ["1", "year", "2020"]])
    report = InputReport()
    assert [document.id for document in read_documents(tmp_path, ReadOptions(report=report))] == ["1"]
    assert report.skipped_counts["sheet", "describes the columns of another sheet"] == 1


def test_a_workbook_that_expands_too_much_is_refused(tmp_path):
    with zipfile.ZipFile(
        write_workbook(tmp_path / "a.xlsx", data=[["text"], ["a"]]), "a", zipfile.ZIP_DEFLATED
    ) as file:
        file.writestr("xl/worksheets/sheet9.xml", "<c/>" * 6_000_000)
    with pytest.raises(BertreError, match="expands beyond the limit"):
        list(read_documents(tmp_path / "a.xlsx"))


def test_spreadsheet_output_keeps_text_as_text(tmp_path):
    mentions = ["-1639G>A", "=1+1", "#N/A", "007", "a\x0bb"]
    document = build_document(" ".join(f"{{{item}}}" for item in mentions), [(n, 1, "R") for n in range(1, 6)])
    write_documents([document], tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["B"][1:]
    assert [cell.value for cell in cells] == [*mentions[:4], "a_x000B_b"]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize(("suffix", "read"), [(".xlsx", pd.read_excel), (".parquet", pd.read_parquet)])
def test_concept_edges_are_written_to_binary_tables(tmp_path, suffix, read):
    write_documents([build_document("{-1639G>A} {b}", [(1, 2, "R")])] * 2, tmp_path / f"a{suffix}", aggregate="concept")
    assert read(tmp_path / f"a{suffix}")[["head", "label"]].values.tolist() == [["-1639G>A", "R"]]


def test_to_dataframe_has_the_columns_of_the_csv_output(tmp_path):
    documents = [build_document("{-1639G>A} {b}", [(1, 2, "R", 0.5, {"R": 0.5})])]
    write_documents(documents, tmp_path / "a.csv")
    frame = to_dataframe(documents)
    assert list(frame) == next(csv.reader((tmp_path / "a.csv").open())) == [*to_dataframe([]), "p(R)"]
    assert frame.loc[0, ["head", "score", "tail_end"]].tolist() == ["-1639G>A", 0.5, 10]


def test_a_dataframe_goes_in_and_one_comes_out(classifier):
    classify = pipeline("relation-classification", model=str(classifier))
    pairs = pd.DataFrame({"text": ["aspirin inhibits cox1"], "head": ["aspirin"], "tail": ["cox1"]})
    relations = bertre.to_dataframe(classify(pairs))

    assert relations.loc[0, ["document", "head", "tail"]].tolist() == ["1", "aspirin", "cox1"]
    assert relations.loc[0, "label"] in classify.model.config.label2id
    assert to_dataframe(classify(pairs.iloc[0].to_dict())).equals(relations)


def build_bigbio_item(id, type, *spans, **fields):
    text = "Aspirin study It blocks COX-1 and -2"
    return {
        "id": id,
        "type": type,
        "text": [text[start:end] for start, end in spans],
        "offsets": list(map(list, spans)),
        **fields,
    }


def test_bigbio_rows():
    trigger = {"text": ["blocks"], "offsets": [[17, 23]]}
    row = {
        "id": "0",
        "document_id": "123",
        "passages": [build_bigbio_item("p1", "title", (0, 13)), build_bigbio_item("p2", "abstract", (14, 36))],
        "entities": [
            build_bigbio_item("1", "Chemical", (0, 7), normalized=[{"db_name": "MESH", "db_id": "D001241"}]),
            build_bigbio_item("2", "Gene", (24, 27), (34, 36), normalized=[]),
        ],
        "events": [{"id": "3", "type": "Block", "trigger": trigger, "arguments": [{"role": "Theme2", "ref_id": "2"}]}],
        "coreferences": [],
        "relations": [{"id": "4", "type": "CPR:4", "arg1_id": "1", "arg2_id": "2", "normalized": []}],
    }
    [document] = read_documents(load_documents(datasets.Dataset.from_list([row])))
    assert get_triples(document) == [("Aspirin", "CPR:4", "COX -2"), ("blocks", "Theme", "COX -2")]
    assert (document.id, document.source, document.entities[0].concept) == ("123", "123", "D001241")


TOKENS = ["Ann", "Lee", "joined", "Acme"]
HUB_ROWS = {
    "conll04": {
        "tokens": TOKENS,
        "entities": [{"start": 0, "end": 2, "type": "Peop"}, {"start": 3, "end": 4, "type": "Org"}],
        "relations": [{"head": 0, "tail": 1, "type": "R"}],
        "orig_id": 0,
    },
    "conll04, as dicts of lists": {
        "tokens": TOKENS,
        "entities": {"start": [0, 3], "end": [2, 4], "type": ["Peop", "Org"]},
        "relations": {"head": [0], "tail": [1], "type": [1]},
    },
    "tacred": {
        "token": TOKENS,
        "subj_start": 0,
        "subj_end": 2,
        "obj_start": 3,
        "obj_end": 4,
        "relation": 1,
        "stanford_head": [1, 2, -1, 2],
    },
    "fewrel": {
        "tokens": TOKENS,
        "head": {"text": "ann lee", "type": "Q1", "indices": [[0, 1]]},
        "tail": {"text": "acme", "type": "Q2", "indices": [[3]]},
        "relation": "R",
    },
    "klue": {
        "sentence": " ".join(TOKENS),
        "subject_entity": {"word": "Ann Lee", "start_idx": 0, "end_idx": 6, "type": "PER"},
        "object_entity": {"word": "Acme", "start_idx": 15, "end_idx": 18, "type": "ORG"},
        "label": 1,
    },
}


@pytest.mark.parametrize("name", HUB_ROWS)
def test_hub_layouts_load_as_a_dataset_and_as_parquet(tmp_path, name):
    dataset, label = datasets.Dataset.from_list([HUB_ROWS[name]]), datasets.ClassLabel(names=["no_relation", "R"])
    features = dataset.features.copy()
    features |= {key: label for key in ("relation", "label") if HUB_ROWS[name].get(key) == 1}
    if isinstance(features.get("relations"), dict):
        features["relations"]["type"] = datasets.List(label)
    dataset = datasets.Dataset.from_list([HUB_ROWS[name]], features)
    dataset.to_parquet(tmp_path / "train.parquet")
    for source in (load_documents(dataset), tmp_path / "train.parquet"):
        [document] = read_documents(source)
        assert get_triples(document) == [("Ann Lee", "R", "Acme")] and get_mentions(document) == ["Ann Lee", "Acme"]


def test_hub_split_names(tmp_path, monkeypatch):
    dataset, report = datasets.Dataset.from_list([HUB_ROWS["fewrel"]]), InputReport()
    splits = dict.fromkeys(["train_distant", "train_annotated", "dev"], dataset)
    monkeypatch.setattr(datasets, "load_dataset", lambda *arguments, **options: splits)
    assert list(load_corpus("owner/name", options=ReadOptions(report=report))) == ["train", "validation"]
    assert report.skipped_counts == {("document", "in the unused split train_distant"): 1}


def test_an_output_row_with_an_ambiguous_mention_is_refused(tmp_path):
    write_documents([build_document("First one. {BRAF} or BRAF  binds {MEK}.", [(1, 2, "R")])], tmp_path / "a.csv")
    with pytest.raises(BertreError, match="'BRAF' occurs more than once in the sentence"):
        list(read_documents(tmp_path / "a.csv"))
