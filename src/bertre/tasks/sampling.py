"""Selection of the candidate pairs to train on."""

from collections import Counter
from random import Random

from bertre.tasks.pairs import ARGUMENT_TYPES, Candidates, ConceptPair, Pair
from bertre.tasks.schema import Schema

LabelledPair = tuple[Pair, list[str]]


def select_training_pairs(
    candidates: Candidates, schema: Schema, negative_rate: float, max_relations: int | None, generator: Random
) -> list[LabelledPair]:
    """Return each pair with its gold labels, and a `negative_rate` fraction of the negatives.

    Without `schema.multi_label`, a pair is repeated for each label. Evidence pairs have none. Sentences with more
    than `max_relations` gold relations are dropped.
    """
    items = _label_concept_pairs(candidates, schema) if schema.level == "concept" else _label_pairs(candidates, schema)
    if max_relations is not None:
        indices = [candidates.sentences.find_index(pair.head.start) for pair, _ in items]
        counts = Counter(index for index, (pair, _) in zip(indices, items, strict=True) for _ in pair.gold)
        items = [item for index, item in zip(indices, items, strict=True) if counts[index] <= max_relations]
    selected: list[LabelledPair] = []
    for pair, labels in items:
        label_sets = [[label] for label in labels]
        if schema.multi_label and len(labels) > 1:
            label_sets = [[label for label in labels if label != schema.negative_label] or labels[:1]]
        for label_set in label_sets:
            if label_set != [schema.negative_label] or generator.random() < negative_rate:
                if isinstance(pair, ConceptPair):
                    selected += ((evidence, []) for evidence in pair.evidence)
                selected.append((pair, label_set))
    return selected


def _label_pairs(candidates: Candidates, schema: Schema) -> list[LabelledPair]:
    """Gold relations that violate the argument types are kept, as in Pham's protocol."""
    pairs = candidates.pairs + [pair for pair, cause in candidates.unreachable if cause == ARGUMENT_TYPES]
    return [(pair, pair.get_labels(schema)) for pair in pairs]


def _label_concept_pairs(candidates: Candidates, schema: Schema) -> list[LabelledPair]:
    """Both orders of a pair learn its symmetric labels, because mentions do not show which concept comes first."""
    pairs = {(pair.head_concept, pair.tail_concept): pair for pair in candidates.pairs if isinstance(pair, ConceptPair)}
    items: list[LabelledPair] = []
    for (head, tail), pair in pairs.items():
        reverse_labels = pairs[tail, head].gold if (tail, head) in pairs else []
        labels = pair.gold + [label for label in reverse_labels if label in schema.symmetric]
        items.append((pair, labels or pair.get_labels(schema)))
    return items
