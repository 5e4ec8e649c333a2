"""Counts of the gold relations that no model can predict, by cause."""

from collections import Counter
from typing import TypedDict

from bertre.tasks.pairs import (
    ARGUMENT_TYPES,
    CONCEPT_NOT_FOUND,
    CROSS_SENTENCE,
    ENTITY_NOT_FOUND,
    SELF_RELATION,
    Candidates,
)
from bertre.tasks.schema import Schema

SECOND_LABEL = "second_label"
UNKNOWN_LABEL = "unknown_label"
CAUSE_DESCRIPTIONS = {
    CROSS_SENTENCE: "the entities are more than `max_sentence_distance` sentences apart",
    ARGUMENT_TYPES: "the schema allows no relation between these entity types",
    SELF_RELATION: "head and tail are the same entity",
    ENTITY_NOT_FOUND: "an argument was not predicted with its span and type",
    CONCEPT_NOT_FOUND: "a concept has no mention",
    SECOND_LABEL: "the pair has several labels, and a model without `multi_label` predicts one",
    UNKNOWN_LABEL: "the label is not in the schema",
}


class MissSummary(TypedDict):
    unreachable: int
    missed_by_cause: dict[str, int]


def count_misses(candidates: Candidates, schema: Schema) -> Counter[str]:
    """Count the gold relations that a perfect model would miss, by cause."""
    counts: Counter[str] = Counter()
    for pair, cause in candidates.unreachable:
        counts[cause] += sum(label != schema.negative_label for label in pair.gold)
    for pair in candidates.pairs:
        if pair.gold:
            positive_labels = [label for label in pair.gold if label != schema.negative_label]
            known_labels = Counter(label for label in positive_labels if label in schema.label_ids)
            counts[UNKNOWN_LABEL] += len(positive_labels) - known_labels.total()
            if not schema.multi_label:
                counts[SECOND_LABEL] += known_labels.total() - max(known_labels.values(), default=0)
    return +counts


def summarize_misses(counts: Counter[str]) -> MissSummary:
    """A pair with a second or an unknown label is a candidate, so it is a miss but not `unreachable`."""
    return {
        "unreachable": counts.total() - counts[SECOND_LABEL] - counts[UNKNOWN_LABEL],
        "missed_by_cause": dict(counts.most_common()),
    }
