"""Dev splits and cross-validation folds that keep the pairs of a source document together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from scipy.cluster.hierarchy import DisjointSet

from bertre.data.documents import Document
from bertre.experiments.options import FoldUnit
from bertre.utils.errors import BertreError

Splits = dict[str, list[Document]]
"""The documents of "train", and of "validation" and "test" where they exist."""

# The splits are independent of the training seed, so that seeds are compared on the same data.
_SEED = 0


def count_relations(documents: Sequence[Document]) -> int:
    return sum(len(document.relations or document.concept_relations) for document in documents)


def split_validation(documents: Sequence[Document], fraction: float) -> tuple[list[Document], list[Document]]:
    """Return the training and the dev documents, with about `fraction` of the sources in the latter."""
    groups = _group_by_source(documents)
    Random(_SEED).shuffle(groups)
    dev_groups = groups[: min(round(fraction * len(groups)), len(groups) - 1)]
    dev_sources = {document.source for group in dev_groups for document in group}
    return (
        [document for document in documents if document.source not in dev_sources],
        [document for document in documents if document.source in dev_sources],
    )


def create_folds(documents: Sequence[Document], count: int, group_by: FoldUnit = "document") -> list[list[Document]]:
    """Return `count` folds with similar numbers of relations. "example" separates the pairs of a document."""
    groups = _group_by_example(documents) if group_by == "example" else _group_by_source(documents)
    if not 2 <= count <= len(groups):
        raise BertreError(f"`folds` must be from 2 to {len(groups)}, the number of {group_by}s, got {count}")
    Random(_SEED).shuffle(groups)
    folds: list[list[Document]] = [[] for _ in range(count)]
    relation_counts = [0] * count
    for group in groups:
        smallest = min(range(count), key=lambda index: (relation_counts[index], len(folds[index])))
        folds[smallest] += group
        relation_counts[smallest] += count_relations(group)
    return folds


def _group_by_source(documents: Sequence[Document]) -> list[list[Document]]:
    """Group the documents that share a source id or a text, directly or through other documents."""
    keys = DisjointSet(key for document in documents for key in (document.source, document.text))
    for document in documents:
        keys.merge(document.source, document.text)
    groups = defaultdict(list)
    for document in documents:
        groups[keys[document.source]].append(document)
    return list(groups.values())


def _group_by_example(documents: Sequence[Document]) -> list[list[Document]]:
    return [
        [replace(document, relations=[relation], given_pairs=True)]
        for document in documents
        for relation in document.relations or ()
    ]
