"""Matching of predictions with gold labels, and the scores that result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bertre.decoding.objectives import get_objective
from bertre.decoding.scored import ScoredDocument
from bertre.decoding.thresholds import DecisionThresholds
from bertre.evaluation import calibration
from bertre.evaluation.scores import (
    ClassificationScores,
    Confusion,
    LabelScores,
    Metric,
    PrecisionRecallF1,
    Scores,
    compute_scores,
)
from bertre.tasks.candidates import Candidates, Pair
from bertre.tasks.coverage import count_misses, summarize_misses
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError, format_names

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Outcome(NamedTuple):
    """One gold relation or negative pair, with its prediction.

    `predicted` is None if the pair was not a candidate, or if its prediction is matched with another of its labels.
    """

    gold: str | None
    predicted: str | None
    score: float
    pair: Pair
    candidates: Candidates
    is_reachable: bool = True


class Evaluation:
    """A model's predictions on annotated documents, as returned by `Predictor.evaluate`.

    Pairs that are not annotated are excluded. A gold relation that was not a candidate is a false negative.

    Args:
        scored: The documents, with the probabilities of their candidate pairs.
        schema: The model's schema.

    Example:
        >>> from bertre import Predictor
        >>> scores = Predictor("model").evaluate("dev.jsonl").scores
        >>> list(scores["micro"])
        ['precision', 'recall', 'f1']
    """

    def __init__(self, scored: Sequence[ScoredDocument], schema: Schema) -> None:
        self.scored, self.schema, self._objective = scored, schema, get_objective(schema)
        self.ignored_labels = {schema.negative_label, *set(schema.labels) - set(schema.scored_labels)}
        self.outcomes = [outcome for document in scored for outcome in match_predictions(document, schema)]
        gold_labels = {outcome.gold for outcome in self.outcomes} - self.ignored_labels
        if gold_labels and gold_labels.isdisjoint(schema.labels):
            raise BertreError(
                f"none of the input's labels ({format_names(gold_labels)}) is among the model's "
                f"({format_names(schema.labels)}); evaluate on data that is annotated with the model's labels"
            )

    @cached_property
    def scores(self) -> Scores:
        """All scores, as `bertre evaluate --json` prints them. `"f1"` uses the schema's `metric`."""
        overall, reachable = self._compute_scores(), self._compute_scores(reachable_only=True)
        metric: Metric = self.schema.metric if self.schema.metric in overall else "macro"
        miss_counts = sum((count_misses(document.candidates, self.schema) for document in self.scored), Counter[str]())
        # Negative predictions are the large majority and are mostly correct, so including them would hide the error.
        extracted = [item for item in self.outcomes if item.predicted not in (None, self.schema.negative_label)]
        pair_count = sum(pair.is_annotated for document in self.scored for pair in document.candidates.pairs)
        scores: Scores = {
            "metric": metric,
            "f1": overall[metric]["f1"],
            **overall,
            "documents": len(self.scored),
            "candidates": pair_count,
            "pairs": self._score_pairs() if self.schema.level == "concept" else pair_count,
            "gold": sum(row["support"] for row in overall["per_label"].values()),
            **summarize_misses(miss_counts),
            "reachable": {"micro": reachable["micro"], "macro": reachable["macro"]},
            "calibration_error": calibration.compute_calibration_error(
                [item.score for item in extracted], [item.predicted == item.gold for item in extracted]
            ),
            "thresholds": [
                {"threshold": threshold, **self._compute_scores(threshold=threshold)["micro"]}
                for threshold in THRESHOLDS
            ],
        }
        if self.schema.attributes:
            scores["attributes"] = self._score_attributes()
        return scores

    def count_confusion(self, *, threshold: float = 0.0, reachable_only: bool = False) -> Confusion:
        """Compute the confusion matrix.

        Args:
            threshold: A prediction with a lower score counts as None.
            reachable_only: Whether to exclude the gold relations that were not candidates.

        Returns:
            The count of each (gold, predicted) label pair.
        """
        return Counter(
            (outcome.gold, None if outcome.score < threshold else outcome.predicted)
            for outcome in self.outcomes
            if outcome.is_reachable or not reachable_only
        )

    def get_probabilities_and_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Collect one row for each gold label of a candidate pair, if the label is in the schema.

        Returns:
            The probabilities [rows, labels] and the gold label indices [rows]. With `schema.multi_label`, there is
            one row for each pair, and the gold labels are a multi-hot matrix [rows, labels].
        """
        schema, label_count = self.schema, len(self.schema.labels)
        rows, gold = [], []
        for document in self.scored:
            for pair, probabilities in zip(document.candidates.pairs, document.probabilities, strict=True):
                label_ids = [schema.label_ids[label] for label in pair.get_labels(schema) if label in schema.label_ids]
                for item in [label_ids] if schema.multi_label and label_ids else label_ids:
                    rows.append(probabilities[:label_count])
                    gold.append(np.bincount(item, minlength=label_count) > 0 if isinstance(item, list) else item)
        shape = len(rows), label_count
        return np.array(rows).reshape(shape), np.array(gold, dtype=int).reshape(shape[: 1 + schema.multi_label])

    def compute_loss(self) -> float:
        """Compute the validation loss.

        Returns:
            The mean negative log-likelihood of the gold labels.
        """
        return calibration.compute_log_loss(self._objective, *self.get_probabilities_and_labels())

    def fit_temperature(self) -> float:
        """Fit temperature scaling.

        Returns:
            The divisor of the logits, from 0.5 to 10, that maximizes the likelihood of the gold labels.
        """
        return calibration.fit_temperature(self._objective, *self.get_probabilities_and_labels())

    def with_temperature(self, temperature: float) -> Evaluation:
        """Apply temperature scaling, which changes labels only where there is a decision threshold.

        Args:
            temperature: The divisor of the logits.

        Returns:
            A new evaluation.
        """
        rescaled = [
            replace(document, probabilities=self._objective.apply_temperature(document.probabilities, temperature))
            for document in self.scored
        ]
        return Evaluation(rescaled, self.schema)

    def with_thresholds(self, thresholds: DecisionThresholds) -> Evaluation:
        """Select the labels again with other decision thresholds.

        Args:
            thresholds: A value for the config's `decision_thresholds`.

        Returns:
            A new evaluation.
        """
        return Evaluation([replace(document, thresholds=thresholds) for document in self.scored], self.schema)

    @staticmethod
    def fit_weights(members: Sequence[Evaluation]) -> list[float]:
        """Fit the weights of an ensemble.

        Args:
            members: The evaluation of each member, on the same pairs.

        Returns:
            The weights, which sum to 1, that maximize the likelihood of the gold labels.
        """
        tables = [member.get_probabilities_and_labels() for member in members]
        return calibration.fit_mixture_weights(members[0]._objective, tables)

    def _compute_scores(self, *, threshold: float = 0.0, reachable_only: bool = False) -> ClassificationScores:
        confusion = self.count_confusion(threshold=threshold, reachable_only=reachable_only)
        return compute_scores(confusion, self.ignored_labels)

    def _score_pairs(self) -> PrecisionRecallF1:
        """Score which pairs are related, with their labels ignored."""
        ignored = {None, *self.ignored_labels}
        gold = {id(outcome.pair) for outcome in self.outcomes if outcome.gold not in ignored}
        predicted = {id(outcome.pair) for outcome in self.outcomes if outcome.predicted not in ignored}
        return _compare_sets({"related": (gold, predicted)})["micro"]

    def _score_attributes(self) -> dict[str, LabelScores]:
        """Score the attributes of the candidate pairs that have a gold relation, whatever label is predicted."""
        sets: dict[str, tuple[set[int], set[int]]] = {name: (set(), set()) for name in self.schema.attributes}
        for document in self.scored:
            for row, pair in enumerate(document.candidates.pairs):
                if not self.ignored_labels.issuperset(pair.gold):
                    for index, names in enumerate((pair.gold_attributes, document.select_attributes(row, self.schema))):
                        for name in sets.keys() & names:
                            sets[name][index].add(id(pair))
        return _compare_sets(sets)["per_label"]


def _compare_sets(sets: Mapping[str, tuple[set[int], set[int]]]) -> ClassificationScores:
    """Score each name's (gold, predicted) sets."""
    confusion = Counter(
        (name if item in gold else None, name if item in predicted else None)
        for name, (gold, predicted) in sets.items()
        for item in gold | predicted
    )
    return compute_scores(confusion, {None})


def match_predictions(document: ScoredDocument, schema: Schema) -> Iterator[Outcome]:
    candidates, negative_label = document.candidates, schema.negative_label
    is_selected, scores = document.select_labels(schema)
    rows, label_ids = is_selected.nonzero()
    predictions: dict[int, dict[str, float]] = {}
    for row, label_id, score in zip(rows.tolist(), label_ids.tolist(), scores[is_selected].tolist(), strict=True):
        predictions.setdefault(row, {})[schema.labels[label_id]] = score
    for row, label_scores in predictions.items():
        if not (pair := candidates.pairs[row]).is_annotated:
            continue
        labels: list[str | None] = [label for label in pair.gold if label != negative_label] or [negative_label]
        # A wrong prediction is confused with a missed gold label or, if none is left, with the negative label.
        wrong_labels = [label for label in label_scores if label not in labels]
        missed_labels = [label for label in dict.fromkeys(labels) if label not in label_scores]
        confused = dict(zip(missed_labels, wrong_labels, strict=False))
        for label in labels:
            predicted = label if label in label_scores else confused.get(label)
            yield Outcome(label, predicted, 0.0 if predicted is None else label_scores[predicted], pair, candidates)
        for label in wrong_labels[len(confused) :]:
            yield Outcome(negative_label, label, label_scores[label], pair, candidates)
    for pair, _ in candidates.unreachable:
        yield from (Outcome(label, None, 0.0, pair, candidates, is_reachable=False) for label in pair.gold)
