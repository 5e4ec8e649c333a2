"""Documents in Arrow tables and Parquet files."""

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build_document, get_triples

from bertre import BertreError, Document, Entity, Relation, load_documents, read_documents, write_documents
from bertre.data.documents import ConceptRelation
from bertre.formats import build_document_table, get_document_schema, parquet, read_batch


def build_documents():
    entities = [
        Entity("T1", 0, 8, "VARIANT", concept="rs9923231", score=0.5),
        Entity("T2", 9, 20, fragments=[(9, 10), (16, 20)], extra={"note": "=1+1", "score": "high", "x": None}),
    ]
    relation = Relation("T1", "T2", "R", 0.25, {"R": 0.25, "no": 0.75}, {"tags": [1, "a"]}, {"negated": True})
    concept_relation = ConceptRelation("a", "b", "R", 0.5, [Relation("T1", "T2", score=0.5)], {"novel": "No"})
    return [
        Document("raw", "𝛼 text", raw=True),
        Document("no entities", "text", [], []),
        Document("no concept relations", "text", concept_level=True),
        build_document("{a} and {b}", [(1, 2)], given_pairs=True, sentences=[(0, 7)]),
        Document(
            "007",
            "-1639G>A 𝛼 binds TP53",
            entities,
            [relation],
            extra={"extra_json": 1, "meta": {"year": 2020}, "source_id": "1"},
            concept_relations=[concept_relation],
        ),
    ]


READERS = {
    "path": read_documents,
    "table": lambda path: read_documents(pq.read_table(path)),
    "frame": lambda path: read_documents(pd.read_parquet(path)),
    "dataset": lambda path: read_documents(datasets.Dataset(pq.read_table(path))),
    "rows": lambda path: read_documents(pq.read_table(path).to_pylist()),
    "lists": lambda path: read_batch(pq.read_table(path).to_pydict()),
    "arrays": lambda path: read_batch({name: column.to_numpy() for name, column in pd.read_parquet(path).items()}),
}


@pytest.mark.parametrize("reader", READERS)
def test_parquet_output_is_lossless(tmp_path, reader):
    write_documents(build_documents(), tmp_path / "a.parquet")
    restored = [document.to_dict() for document in READERS[reader](tmp_path / "a.parquet")]
    assert restored == [document.to_dict() for document in build_documents()]


def test_the_json_columns_of_a_loaded_dataset_are_decoded(tmp_path):
    documents = build_documents()[:4]
    dataset = load_documents(documents)
    dataset.to_parquet(tmp_path / "a.parquet")
    batches = [dataset.with_format(format)[:] for format in ("arrow", "pandas", None)]
    for restored in (
        read_documents(tmp_path / "a.parquet"),
        read_documents(dataset.to_pandas()),
        *map(read_batch, batches),
    ):
        assert list(restored) == documents


def test_the_schema_is_fixed_and_typed():
    tables = [build_document_table(documents) for documents in ([], build_documents()[:1], build_documents())]
    assert all(table.schema == get_document_schema() for table in tables)
    entity = tables[-1]["entities"][-1].as_py()[0]
    assert (entity["text"], entity["end"], entity["score"]) == ("-1639G>A", 8, 0.5)


def test_parquet_is_written_in_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP_SIZE", 1)
    write_documents(build_documents(), tmp_path / "a.parquet.gz")
    write_documents(tmp_path / "a.parquet.gz", tmp_path / "b.parquet")
    assert pq.ParquetFile(tmp_path / "b.parquet").num_row_groups == len(build_documents())


def test_class_labels_in_parquet_metadata_are_decoded(tmp_path):
    label = datasets.ClassLabel(names=["no", "binds"])
    features = datasets.Features(text=datasets.Value("string"), label=label)
    dataset = datasets.Dataset.from_dict({"text": ["<e1>a</e1> <e2>b</e2>"] * 2, "label": [1, -1]}, features)
    dataset.to_parquet(tmp_path / "a.parquet")
    labels = [get_triples(document)[0][1] for document in read_documents(tmp_path / "a.parquet")]
    assert labels == ["binds", None]


def test_invalid_parquet_input_is_located(tmp_path):
    pq.write_table(pa.table({"text": ["a", None]}), tmp_path / "a.parquet")
    with pytest.raises(BertreError, match=r"a.parquet, row 2: .*fill in the text"):
        list(read_documents(tmp_path / "a.parquet"))
    (tmp_path / "b.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(BertreError, match="b.parquet: not a valid Parquet file"):
        list(read_documents(tmp_path / "b.parquet"))


def test_parquet_is_not_written_to_standard_output():
    with pytest.raises(BertreError, match="binary"):
        write_documents(build_documents(), None, format="parquet")
