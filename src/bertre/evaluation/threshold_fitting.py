"""The fit of a decision threshold on dev data, with cross-validation to reject one that fits only noise."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bertre.decoding.scored import ScoredDocument
from bertre.decoding.thresholds import DecisionThresholds
from bertre.evaluation.evaluation import Evaluation, match_predictions
from bertre.evaluation.scores import Confusion, compute_scores
from bertre.tasks.entities import EntityMode
from bertre.tasks.schema import Schema

_THRESHOLDS = np.linspace(0.05, 0.8, 16).round(2).tolist()
_FOLD_COUNT = 5
_MIN_RELATION_COUNT = 100


def fit_threshold(evaluation: Evaluation, mode: EntityMode) -> float | None:
    """Return the threshold of `mode` with the best F1, or None unless it improves `evaluation` on held-out folds."""
    scored, schema, scores = evaluation.scored, evaluation.schema, evaluation.scores
    if schema.negative_id is None or scores["gold"] < _MIN_RELATION_COUNT or len(scored) < _FOLD_COUNT:
        return None
    # A fold is contiguous, which keeps the sentences of a source document together.
    edges = np.linspace(0, len(scored), _FOLD_COUNT + 1, dtype=int)
    confusions = [
        [_count_confusion(scored[start:end], schema, {mode: value}) for value in _THRESHOLDS]
        for start, end in pairwise(edges)
    ]

    def compute_f1(parts: Iterable[Confusion]) -> float:
        averages = compute_scores(sum(map(Counter, parts), Counter()), evaluation.ignored_labels)
        return averages.get(scores["metric"], averages["macro"])["f1"]

    def select_index(fold_confusions: Sequence[Sequence[Confusion]]) -> int:
        f1_values = [compute_f1(parts) for parts in zip(*fold_confusions, strict=True)]
        # The mean with both neighbours prefers a wide maximum, which is less likely to be noise.
        return int(np.convolve(f1_values, np.ones(3), "same").argmax())

    held_out = [own[select_index([item for item in confusions if item is not own])] for own in confusions]
    return _THRESHOLDS[select_index(confusions)] if compute_f1(held_out) > scores["f1"] else None


def _count_confusion(scored: Sequence[ScoredDocument], schema: Schema, thresholds: DecisionThresholds) -> Confusion:
    documents = (replace(document, thresholds=thresholds) for document in scored)
    return Counter(
        (item.gold, item.predicted) for document in documents for item in match_predictions(document, schema)
    )
