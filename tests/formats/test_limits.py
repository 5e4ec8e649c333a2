"""Oversized and malformed input is refused with an error, before it is held in memory."""

import gzip
import json
import tracemalloc
from itertools import repeat

import pytest
from format_samples import ENTITIES, NATIVE, dump_line, read_files, read_with_rejects

from bertre import BertreError, Document, read_documents
from bertre.formats import bioc_xml, files, json_stream

DEEP_ARRAY = "[" * 100_000 + "]" * 100_000


@pytest.fixture
def small_limits(monkeypatch):
    for module in (bioc_xml, files, json_stream):
        limits = {"MAX_RECORD_CHARACTERS": 200_000, "MAX_RECORD_ITEMS": 2_000, "MAX_JSON_VALUES": 20_000}
        for name in limits.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, limits[name])


@pytest.mark.parametrize(
    "content",
    [
        {"a.json": DEEP_ARRAY},
        {"a.jsonl": f'{{"text": "a", "meta": {DEEP_ARRAY}}}'},
        {"a.jsonl": f'{{"text": "a", "meta": {"[" * 300}{"]" * 300}}}'},
        {"a.xml": f"<collection><document>{'<a>' * 100_000}{'</a>' * 100_000}</document></collection>"},
    ],
)
def test_deep_nesting_is_refused(tmp_path, content):
    with pytest.raises(BertreError, match="nested deeper than the limit"):
        read_files(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "prefix", "unit"),
    [
        ("a.json", '[{"text": "', "x"),
        ("a.json", '{"documents": [{"passages": [', "{},"),
        ("a.jsonl", '{"text": "', "x"),
        ("a.csv", "text\n", "x"),
        ("a.pubtator", "1|t|a\n", "1\t0\t1\ta\tX\n"),
        ("a.txt", '1\t"<e1>a</e1> <e2>b</e2>"\n', "Comment:\n"),
        ("a.ann", "", "T1\tX 0 1\ta\n"),
        ("a.tsv", "#FORMAT=WebAnno TSV 3.3\n#Text=a\n", "1-1\t0-1\ta\n"),
        ("x_entities.tsv", "", "1\tT1\tX\t0\t1\ta\n"),
        ("a.xml", "<collection><document><text>", "x"),
        ("a.xml", "<collection><document>", "<a/>"),
    ],
)
def test_oversized_record_is_refused_in_bounded_memory(tmp_path, small_limits, name, prefix, unit):
    companions = {"a.ann": ("a.txt", "a"), "x_entities.tsv": ("x_abstracts.tsv", "1\ta\tb\n")}
    if name in companions:
        (tmp_path / companions[name][0]).write_text(companions[name][1])
    with gzip.open(tmp_path / f"{name}.gz", "wt", compresslevel=1) as stream:
        stream.writelines([prefix, *repeat(unit * (1_000_000 // len(unit)), 20)])
    tracemalloc.start()
    try:
        with pytest.raises(BertreError, match="over the limit"):
            list(read_documents(tmp_path))
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "valid", "oversized"),
    [
        ("a.jsonl", dump_line(NATIVE), "x" * 500_000 + "\n"),
        ("a.pubtator", "1|t|a\n", "2|t|a\n" + "2\t0\t1\ta\tX\n" * 5_000),
    ],
    ids=["line", "block"],
)
def test_reading_continues_after_an_oversized_record(tmp_path, small_limits, name, valid, oversized):
    (tmp_path / name).write_text(valid + oversized + valid, encoding="utf-8")
    documents, errors = read_with_rejects(tmp_path)
    assert (len(documents), len(errors)) == (2, 1)


def test_line_with_too_many_fields_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD_FIELDS", 100)
    with pytest.raises(BertreError, match="limit of 100 fields"):
        read_files(tmp_path, {"a.pubtator": "1|t|a\n1" + "\tab" * 200})


def test_xml_entity_declarations_are_refused(tmp_path):
    with pytest.raises(BertreError, match="entity declarations"):
        read_files(tmp_path, {"a.xml": '<!DOCTYPE collection [<!ENTITY a "b">]><collection/>'})


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "\ud800"},
        {"entities": [ENTITIES[0] | {"type": "\ud800"}, ENTITIES[1]]},
        {"relations": [{"head": "a", "tail": "b", "label": "\ud800"}]},
        {"meta": {"\ud800": 1}},
    ],
)
def test_lone_surrogate_is_refused_in_any_field(tmp_path, fields):
    with pytest.raises(BertreError, match="a.jsonl:1: found a lone surrogate"):
        read_files(tmp_path, {"a.jsonl": json.dumps(NATIVE | fields)})
    with pytest.raises(BertreError, match="lone surrogate"):
        list(read_documents(Document.from_dict(NATIVE | fields)))
