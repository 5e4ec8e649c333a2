"""Corpus statistics, including the gold relations that no model could predict."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import TypedDict

from bertre.data.attributes import NEGATED, SPECULATED
from bertre.data.documents import Document
from bertre.tasks.candidates import find_candidates
from bertre.tasks.coverage import MissSummary, count_misses, summarize_misses
from bertre.tasks.protocol import Protocol, is_labelled
from bertre.tasks.schema import Schema
from bertre.utils.errors import InputError


class LengthSummary(TypedDict, total=False):
    median: int
    p95: int
    max: int


class CorpusSummary(MissSummary):
    """The result of `inspect_documents`. It contains no document text."""

    documents: int
    unlabelled_documents: int
    sentences: int
    entities: int
    discontinuous_entities: int
    relations: int
    concept_relations: int
    negated_relations: int
    speculated_relations: int
    candidates: int
    labels: dict[str, int]
    entity_types: dict[str, int]
    characters_per_document: LengthSummary
    characters_per_sentence: LengthSummary
    protocol: str
    negative_label: str | None


def inspect_documents(
    documents: Iterable[Document],
    schema: Schema,
    protocol: Protocol,
    on_error: Callable[[InputError], None] | None = None,
) -> CorpusSummary:
    """Count labels, entity types, lengths, candidates and unreachable gold relations, in constant memory.

    Args:
        documents: The documents.
        schema: The schema under which candidates are generated.
        protocol: The protocol under which candidates are generated.
        on_error: Receives the error of a document that exceeds a limit on candidates. By default it is raised.

    Returns:
        The counts that `bertre inspect --json` prints.
    """
    if not schema.scored_labels:  # Without a label whose types could exclude a pair, every pair is a candidate.
        schema = replace(schema, labels=[*schema.labels, "related"])
    totals, labels, types, misses = (Counter[str]() for _ in range(4))
    document_lengths, sentence_lengths = Counter[int](), Counter[int]()
    for document in documents:
        try:
            candidates = find_candidates(document, schema, protocol)
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        relations = document.relations or []
        totals["unlabelled_documents"] += not is_labelled(document)
        totals["discontinuous_entities"] += sum(bool(entity.fragments) for entity in document.entities)
        totals["entities"] += len(document.entities)
        totals["relations"] += len(relations)
        totals["concept_relations"] += len(document.concept_relations)
        totals.update(flag for item in (*relations, *document.concept_relations) for flag in item.flags)
        totals["candidates"] += candidates.pair_count
        labels.update(relation.label for relation in relations if relation.label)
        labels.update(relation.label for relation in document.concept_relations)
        types.update(entity.type for entity in document.entities if entity.type)
        misses += count_misses(candidates, schema)
        document_lengths[len(document.text)] += 1
        sentence_lengths.update(end - start for start, end in candidates.sentences.spans)
    return {
        "documents": document_lengths.total(),
        "unlabelled_documents": totals["unlabelled_documents"],
        "sentences": sentence_lengths.total(),
        "entities": totals["entities"],
        "discontinuous_entities": totals["discontinuous_entities"],
        "relations": totals["relations"] + totals["concept_relations"],
        "concept_relations": totals["concept_relations"],
        "negated_relations": totals[NEGATED],
        "speculated_relations": totals[SPECULATED],
        "candidates": totals["candidates"],
        "labels": dict(labels.most_common()),
        "entity_types": dict(types.most_common()),
        "characters_per_document": _summarize_lengths(document_lengths),
        "characters_per_sentence": _summarize_lengths(sentence_lengths),
        "protocol": protocol.candidates,
        "negative_label": schema.negative_label,
        **summarize_misses(misses),
    }


def _summarize_lengths(histogram: Mapping[int, int]) -> LengthSummary:
    if not histogram:
        return {}
    return {"median": _get_quantile(histogram, 0.5), "p95": _get_quantile(histogram, 0.95), "max": max(histogram)}


def _get_quantile(histogram: Mapping[int, int], fraction: float) -> int:
    lengths = sorted(histogram)
    cumulative_counts = list(accumulate(histogram[length] for length in lengths))
    return lengths[bisect_left(cumulative_counts, fraction * cumulative_counts[-1])]
