"""Precision, recall and F1 from counts of (gold, predicted) labels."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NotRequired, TypedDict

import numpy as np

from bertre.tasks.coverage import MissSummary
from bertre.tasks.schema import strip_direction

Metric = Literal["micro", "macro", "semeval"]

Confusion = Mapping[tuple[str | None, str | None], int]
"""The count of each (gold, predicted) label pair. None means no relation, or no prediction."""


class PrecisionRecallF1(TypedDict):
    precision: float
    recall: float
    f1: float


class LabelScores(PrecisionRecallF1):
    support: int
    predicted: int


class ThresholdScores(PrecisionRecallF1):
    threshold: float


class AverageScores(TypedDict):
    micro: PrecisionRecallF1
    macro: PrecisionRecallF1


class ClassificationScores(AverageScores):
    semeval: NotRequired[PrecisionRecallF1]
    per_label: dict[str, LabelScores]


class EntityScores(PrecisionRecallF1):
    gold: int
    per_type: dict[str, LabelScores]
    missed_by_cause: dict[str, int]


class Scores(ClassificationScores, MissSummary):
    """The output of `bertre evaluate --json`. docs/evaluation.md describes each key."""

    metric: Metric
    f1: float
    documents: int
    candidates: int
    pairs: int | PrecisionRecallF1
    gold: int
    reachable: AverageScores
    calibration_error: float
    thresholds: list[ThresholdScores]
    attributes: NotRequired[dict[str, LabelScores]]
    entities: NotRequired[EntityScores]
    boundary: NotRequired[PrecisionRecallF1]
    end_to_end: NotRequired["Scores"]


def compute_scores(confusion: Confusion, ignored_labels: Collection[str | None]) -> ClassificationScores:
    """Return micro, macro and per-label scores, and SemEval's score if labels have a direction suffix."""
    labels = list_scored_classes([confusion], ignored_labels, "micro")
    counts = count_by_class(confusion, labels, "micro")
    scores: ClassificationScores = {
        "micro": _convert_to_dict(compute_average(counts, "micro")),
        "macro": _convert_to_dict(compute_average(counts, "macro")),
        "per_label": {
            label: {**_convert_to_dict(_compute_ratios(row)), "support": int(row[2]), "predicted": int(row[1])}
            for label, row in zip(labels, counts, strict=True)
        },
    }
    if (classes := list_scored_classes([confusion], ignored_labels, "semeval")) != labels:
        scores["semeval"] = _convert_to_dict(compute_average(count_by_class(confusion, classes, "semeval"), "semeval"))
    return scores


def list_scored_classes(
    confusions: Iterable[Confusion], ignored_labels: Collection[str | None], metric: Metric
) -> list[str]:
    """Return the sorted classes that occur in `confusions`, without `ignored_labels`."""
    labels = {label for confusion in confusions for label_pair in confusion for label in label_pair}
    return sorted({_get_class(label, metric) for label in labels if label and label not in ignored_labels})


def count_by_class(confusion: Confusion, classes: list[str], metric: Metric) -> np.ndarray:
    """Return the correct, predicted and gold counts, as [classes, 3]."""
    counts = np.zeros((len(classes), 3))
    class_indices = {name: index for index, name in enumerate(classes)}
    for (gold, predicted), count in confusion.items():
        for column, label in enumerate((gold if gold == predicted else None, predicted, gold)):
            if label is not None and (name := _get_class(label, metric)) in class_indices:
                counts[class_indices[name], column] += count
    return counts


def compute_average(counts: np.ndarray, metric: Metric) -> np.ndarray:
    """Return precision, recall and F1 as [..., 3], given `counts` [..., classes, 3].

    `macro` averages the classes that occur in gold or predictions. `semeval` averages those that occur in gold, as the
    official scorer does.
    """
    if metric == "micro":
        return _compute_ratios(counts.sum(-2))
    is_present = (counts[..., 2:] if metric == "semeval" else counts.sum(-1, keepdims=True)) > 0
    return (_compute_ratios(counts) * is_present).sum(-2) / np.maximum(is_present.sum(-2), 1)


def _get_class(label: str, metric: Metric) -> str:
    """In SemEval's score both directions of a label are one class, though a reversed prediction is incorrect."""
    return strip_direction(label) if metric == "semeval" else label


def _compute_ratios(counts: np.ndarray) -> np.ndarray:
    """Return precision, recall and F1 as [..., 3], given `counts` [..., 3]. Division by zero gives 0."""
    correct, predicted, gold = np.moveaxis(counts, -1, 0)
    ratios = (correct, predicted), (correct, gold), (2 * correct, predicted + gold)
    return np.stack([numerator / np.maximum(denominator, 1e-12) for numerator, denominator in ratios], axis=-1)


def _convert_to_dict(scores: np.ndarray) -> PrecisionRecallF1:
    precision, recall, f1 = scores.tolist()
    return {"precision": precision, "recall": recall, "f1": f1}
