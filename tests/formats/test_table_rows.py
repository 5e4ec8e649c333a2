"""Rows of tables as pandas and spreadsheets produce them, and bertre's own table as input."""

import pandas as pd
import pytest
from support import build_document, get_mentions, get_triples

from bertre import BertreError, ReadOptions, read_documents, to_dataframe, write_documents

PAIR = {"text": "Aspirin inhibits COX-1.", "head": "Aspirin", "tail": "COX-1"}


def test_native_columns_of_a_dataframe_may_have_any_letter_case():
    record = build_document("{a} binds {b}", [(1, 2, "R")]).to_dict()
    columns = {"ID": "x", "Text": record["text"], "Entities": record["entities"], "Relations": record["relations"]}
    [document] = read_documents(pd.DataFrame([columns | {"Source ID": 0}]))
    assert (document.id, document.source, get_triples(document)) == ("x", "0", [("a", "R", "b")])


def test_dataframe_index_levels_are_columns_and_missing_dates_are_dropped():
    frame = pd.DataFrame([PAIR | {"id": "x", "year": 2020, "date": pd.NaT}]).set_index(["id", "year"])
    [document] = read_documents(frame)
    assert (document.id, document.extra) == ("x", {"year": 2020})


@pytest.mark.parametrize(("row", "message"), [(PAIR | {"head": None}, "the head is missing"), ({}, "the row is empty")])
def test_incomplete_dataframe_row_is_refused(row, message):
    with pytest.raises(BertreError, match=f"record 2: {message}"):
        list(read_documents(pd.DataFrame([PAIR, row])))


@pytest.mark.parametrize("row", [PAIR, {"text": "<e1>a</e1> binds <e2>b</e2>"}])
def test_integer_labels_that_pandas_wrote_as_floats_are_restored(tmp_path, row):
    pd.DataFrame([row | {"label": label} for label in (1, None, -1, 1.5)]).to_csv(tmp_path / "a.csv", index=False)
    assert [item.relations[0].label for item in read_documents(tmp_path / "a.csv")] == ["1", None, "-1", "1.5"]


def test_negated_column_applies_to_the_relation():
    rows = [PAIR | {"label": "R", "Negated": value, "neg": 0.1} for value in ("TRUE", "FALSE", "")]
    assert to_dataframe(rows)["negated"].tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_relation_table_is_read_back(tmp_path, name):
    text = "First one. A rose, and {A} binds {-1639G>A}. Then {c}  \n binds {COX}."
    document = build_document(text, [(2, 1, "R"), (3, 4, "S")])
    document.relations[1].attributes = {"negated": True}
    write_documents([document], tmp_path / name)
    first, second = read_documents(tmp_path / name)
    assert get_triples(first) + get_triples(second) == get_triples(document)
    assert first.entities[1].start == first.text.index("A binds")
    assert (first.source, second.source, second.relations[0].is_negated) == (document.id, document.id, True)


def test_tab_delimited_table_is_detected_without_its_suffix(tmp_path):
    pd.DataFrame([PAIR]).to_csv(tmp_path / "a.txt", sep="\t", index=False)
    [document] = read_documents(tmp_path / "a.txt")
    assert get_mentions(document) == ["Aspirin", "COX-1"]


def test_csv_with_one_column_may_have_tabs_in_its_text(tmp_path):
    texts = ["a\t b", 'c, "d"\ne']
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "a.csv", index=False)
    assert [document.text for document in read_documents(tmp_path / "a.csv")] == texts


def test_mapped_argument_column_is_not_ignored_beside_markers(tmp_path):
    (tmp_path / "a.csv").write_text("text,drug,gene\n<e1>a</e1> binds <e2>b</e2>,b,a\n")
    with pytest.raises(BertreError, match="already marks a pair"):
        list(read_documents(tmp_path / "a.csv", ReadOptions(column_map={"head": "drug", "tail": "gene"})))
