"""Directories, streams and Python objects as sources, and the accounting of what is not read."""

import io
import os
import threading

import datasets
import pandas as pd
import pytest
from format_samples import (
    ENTITIES,
    MARKED,
    NATIVE,
    SAMPLES,
    TEXT,
    dump_line,
    read_files,
    read_with_rejects,
    write_files,
)
from support import get_triples, read_jsonl, run_cli, run_cli_expecting_error, write_jsonl

from bertre import BertreError, ReadOptions, load_documents, read_documents
from bertre.data.report import InputReport
from bertre.formats import list_input_files, read_records, spool_streams

CSV = SAMPLES["csv"]["a.csv"]


def get_skipped_names(report):
    return sorted(os.path.basename(location) for locations in report.examples.values() for location in locations)


def test_every_file_of_a_directory_is_read_or_named(tmp_path, caplog):
    data = dict.fromkeys(["licensed_drugs.csv", "Copying_errors.csv", "readme_examples.csv", "license.csv"], CSV)
    other = dict.fromkeys(
        ["a.xlsx", "b.zip", "c.pdf", "LICENSE", "README.txt", "notes.txt", ".hidden", "Makefile"], "x"
    )
    other["empty.jsonl"] = ""
    report = InputReport()
    assert len(read_files(tmp_path, data | other, report=report)) == report.file_count == len(data)
    assert get_skipped_names(report) == sorted(other)
    assert not caplog.text
    list(read_documents(tmp_path))
    assert all(name in caplog.text for name in other)


MIXED_FILES = {
    "native": SAMPLES["native"],
    "marked": SAMPLES["marked"],
    "tacred": SAMPLES["tacred"],
    "dygie": SAMPLES["dygie"],
    "opennre": SAMPLES["opennre"],
    "csv": SAMPLES["csv"],
    "tsv": SAMPLES["tsv"],
    "semeval": SAMPLES["semeval"],
    "brat": SAMPLES["brat"],
    "webanno": SAMPLES["webanno"],
    "biocreative": SAMPLES["biocreative"],
    "bioc-xml": SAMPLES["bioc, with byte offsets"],
    "bioc": {"a.json": dump_line({"documents": [{"passages": [{"text": TEXT}]}]})},
    "pubtator": {"a.txt": f"1|t|{TEXT}\n"},
    "marked-lines": {"a.txt": MARKED},
    "text": {"a.txt": TEXT},
    "unknown": {"a.conll": "Café B-DRUG", "b.csv": "\0"},
}


@pytest.mark.parametrize("format", [name for name in MIXED_FILES if name != "unknown"] + ["jsonl"])
def test_format_option_selects_one_format_in_a_mixed_directory(tmp_path, format):
    files = {f"{key}={name}": content for key, sample in MIXED_FILES.items() for name, content in sample.items()}
    report = InputReport()
    documents = read_files(tmp_path, files, format=format, report=report)
    expected = {"bioc": ["bioc-xml", "bioc"], "jsonl": ["bioc", "dygie", "marked", "native", "opennre", "tacred"]}
    names = [os.path.basename(document.source_location).partition("=")[0] for document in documents]
    assert names == expected.get(format, [format])
    assert report.file_count + report.skipped_counts.total() == len(files)


def test_format_option_overrides_detection_if_no_file_matches(tmp_path):
    [document] = read_files(tmp_path, SAMPLES["brat"], format="text")
    assert (document.text, document.raw) == (TEXT, True)


def test_symlink_loops_are_reported_and_documents_are_read_once(tmp_path):
    directory = write_files(tmp_path, {"in/sub/a.csv": CSV, "outside.csv": CSV}) / "in"
    for name, target in {"sub/parent": "..", "up": "..", "twin": "sub", "self.csv": "self.csv"}.items():
        (directory / name).symlink_to(target)
    report = InputReport()
    assert len(list(read_documents(directory, ReadOptions(report=report)))) == 1
    assert get_skipped_names(report) == ["parent", "self.csv", "twin", "up"]
    assert "no such file" in run_cli_expecting_error("inspect", directory / "self.csv")


def test_input_files_include_related_and_configuration_files(tmp_path):
    write_files(tmp_path, {"annotation.conf": "", "sub/a.txt": TEXT, "sub/a.ann": "", "sub/b.txt": TEXT})
    assert {path.name for path in list_input_files(tmp_path / "sub/a.txt")} == {"annotation.conf", "a.txt", "a.ann"}


def test_list_of_paths_with_a_missing_one_is_an_error(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [NATIVE])
    assert len(load_documents([path, str(path)])) == 2
    for paths in ([str(path), "typo.jsonl"], ["typo.jsonl"]):
        with pytest.raises(BertreError, match="typo.jsonl: no such file"):
            load_documents(paths)


def test_read_records_treats_a_file_name_as_text(tmp_path):
    path = str(write_jsonl(tmp_path / "a.jsonl", [NATIVE]))
    assert [document.text for document in read_records([path])] == [path]


def test_data_frame_is_read_by_row():
    documents = list(read_documents(pd.DataFrame({"text": [MARKED] * 2, "label": ["R", None]})))
    assert [get_triples(document) for document in documents] == [[("Café", "R", "COX 1")], [("Café", None, "COX 1")]]


@pytest.mark.parametrize("source", [None, io.StringIO(MARKED), b"a.jsonl"])
def test_other_objects_are_refused(source):
    with pytest.raises(BertreError, match="`source` must be"):
        list(read_documents(source))


def test_documents_are_counted_once():
    options = ReadOptions()
    assert len(list(read_documents(read_documents([NATIVE, MARKED], options), options))) == 2
    assert options.report.document_count == 2


def test_dataset_preserves_unknown_keys_and_unlabelled_documents(tmp_path):
    rows = [
        NATIVE | {"id": "1", "meta": {"year": 2020, "weight": 2**-13}},
        {"id": "2", "text": TEXT, "entities": [ENTITIES[0] | {"note": [1]}], "meta": "free text"},
        {"id": "3", "text": TEXT, "entities": [], "relations": []},
    ]
    dataset = load_documents(write_jsonl(tmp_path / "a.jsonl", rows))
    assert isinstance(dataset, datasets.Dataset)
    assert [document.to_dict() for document in read_documents(dataset)] == rows


def test_class_label_indices_become_names():
    features = datasets.Features(sentence=datasets.Value("string"), relation=datasets.ClassLabel(names=["Other", "R"]))
    dataset = datasets.Dataset.from_dict({"sentence": [MARKED] * 2, "relation": [1, -1]}, features)
    assert [document.relations[0].label for document in read_documents(dataset)] == ["R", None]


def test_standard_input_is_read_and_named_in_errors(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(f"{CSV}no markers,R\n".encode())))
    with spool_streams(["-"]) as paths:
        [document], [error] = read_with_rejects(paths)
        assert (document.source_location, error.location) == ("stdin:2", "stdin:3")
        with pytest.raises(BertreError, match="^stdin:3"):
            list(read_documents(paths))
    assert not os.path.exists(paths[0])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(dump_line(NATIVE), "utf-8"), daemon=True).start()
    assert [document.source_location for document in read_documents(pipe)] == [f"{pipe}:1"]


def test_rejects_file_lists_invalid_documents(tmp_path, capsys):
    source = write_jsonl(tmp_path / "a.jsonl", [NATIVE, NATIVE | {"text": ""}, NATIVE])
    output, rejects = tmp_path / "out.jsonl", tmp_path / "rejects.jsonl"
    assert "a.jsonl:2" in run_cli_expecting_error("convert", source, "--output", output)
    assert list(tmp_path.iterdir()) == [source]
    for _ in range(2):
        run_cli("convert", source, "--output", output, "--rejects", rejects, "--overwrite")
    assert [row["id"] for row in read_jsonl(output)] == ["1", "3"]
    assert [row["location"] for row in read_jsonl(rejects)] == [f"{source}:2"]
    assert "Skipped 1 document (rejected" in capsys.readouterr().err


def test_rejects_file_does_not_replace_other_data(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [NATIVE])
    other = write_jsonl(tmp_path / "cities.jsonl", [{"location": "Huế", "population": 1}])
    assert "not a list of rejects" in run_cli_expecting_error("convert", source, "--rejects", other)


def test_unread_remainder_of_a_file_is_reported(tmp_path):
    write_files(tmp_path, {"a.json": f"[{dump_line(NATIVE)}, oops, {dump_line(NATIVE)}]", "b.csv": CSV})
    documents, [error] = read_with_rejects(tmp_path)
    assert len(documents) == 2 and "not read beyond its first 1 record" in error.cause
