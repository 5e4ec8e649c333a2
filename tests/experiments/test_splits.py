"""Dev splits and folds."""

from collections import Counter
from dataclasses import replace

import pytest
from support import build_document

from bertre.experiments.splits import count_relations, create_folds, split_validation

DOCUMENTS = [
    build_document(f"{{x}} {{y}} {index}", [(1, 2, "a"), (2, 1, "b")], extra={"source_id": f"s{index // 3}"})
    for index in range(60)
]


@pytest.mark.parametrize(
    ("parts", "expected_sizes"), [(create_folds(DOCUMENTS, 4), [15] * 4), (split_validation(DOCUMENTS, 0.1), [54, 6])]
)
def test_each_source_is_in_one_part(parts, expected_sizes):
    part_counts = Counter(source for part in parts for source in {document.source for document in part})
    assert set(part_counts.values()) == {1}
    assert list(map(len, parts)) == expected_sizes


def test_equal_texts_with_different_source_ids_are_in_one_part():
    copies = [replace(item, extra={"source_id": index} if index % 2 else {}) for index, item in enumerate(DOCUMENTS)]
    for first, second in (create_folds(DOCUMENTS + copies, 2), split_validation(DOCUMENTS + copies, 0.5)):
        assert len(first) == len(second) == 60
        assert {document.text for document in first}.isdisjoint(document.text for document in second)


def test_folds_by_example_share_sentences():
    folds = create_folds(DOCUMENTS, 4, "example")
    assert list(map(count_relations, folds)) == [30] * 4
    assert {document.text for document in folds[0]} & {document.text for document in folds[1]}
