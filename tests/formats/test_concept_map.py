import pytest

from bertre import BertreError
from bertre.formats.concept_map import load_concept_map


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.tsv", "Aspirin\tD1\n\n1,2-DCE\tD2\naspirin\tD1\n"),
        ("map.csv", '\ufeffConcept ID,Source,Synonym\r\nD1,MeSH,aspirin\r\n,,\r\nD2,,"1,2-DCE"\r\n'),
        ("map.csv", "sep=;\nExported,2024\nid;name\nD1;aspirin\nD2;1,2-DCE\n"),
        ("map.csv", "text;concept\naspirin;D1\n1,2-DCE;D2\n"),
        ("map.json", '{"ASPIRIN": "D1", "1,2 dce": "D2"}'),
    ],
)
def test_tables_as_they_are_saved_give_the_same_map(tmp_path, name, content):
    (tmp_path / name).write_text(content, encoding="utf-8", newline="")
    assert load_concept_map(tmp_path / name) == {"aspirin": "D1", "1,2 dce": "D2"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("cat,1\nCAT,2\n", "map.csv:2.*ids 1 and 2"),
        ("a,1\n1,2-DCE,D2\n", "map.csv:2.*quote a synonym"),
        ("My synonyms\naspirin,D1\n", "map.csv:1.*two columns"),
        ("a,\n", "map.csv:1.*concept id"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, content, expected):
    (tmp_path / "map.csv").write_text(content)
    with pytest.raises(BertreError, match=expected):
        load_concept_map(tmp_path / "map.csv")
