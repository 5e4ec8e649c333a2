"""SpERT's JSON, and the corpora with entity annotation."""

import pytest
from support import get_mentions, get_triples

from bertre import BertreError, load_corpus, read_documents

RECORD = {
    "tokens": ["Anna", "Weber", "lives", "in", "Hue", "."],
    "entities": [{"type": "Peop", "start": 0, "end": 2}, {"type": "Loc", "start": 4, "end": 5}],
    "relations": [{"type": "Live_In", "head": 0, "tail": 1}],
    "orig_id": 7,
}


def test_token_ends_are_exclusive_and_relations_index_the_entities():
    [document] = read_documents(RECORD)
    assert (document.id, get_mentions(document)) == ("7", ["Anna Weber", "Hue"])
    assert get_triples(document) == [("Anna Weber", "Live_In", "Hue")]


@pytest.mark.parametrize("relations", [None, []])
def test_missing_relations_differ_from_an_empty_list(relations):
    assert next(read_documents(RECORD | {"relations": relations})).relations == relations


@pytest.mark.parametrize(
    "change",
    [{"entities": [{"type": "X", "start": 2, "end": 2}]}, {"relations": [{"type": "r", "head": 0, "tail": -1}]}],
)
def test_invalid_indices_are_refused(change):
    with pytest.raises(BertreError, match="record 1"):
        list(read_documents(RECORD | change))


@pytest.mark.parametrize(
    ("name", "directory", "expected"),
    [("conll04", "conll04", [922, 231, 288]), ("scierc", "scierc-dygie", [350, 50, 100])],
)
def test_named_corpus_has_its_splits(corpora, name, directory, expected):
    assert list(map(len, load_corpus(name, corpora / directory).values())) == expected
