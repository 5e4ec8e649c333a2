"""Relation scores as an `evaluate` metric. `evaluate.load` also accepts the path of this file."""

import math
from collections import Counter
from collections.abc import Iterable

import datasets
import evaluate

from bertre.evaluation.scores import ClassificationScores, compute_scores
from bertre.tasks.schema import find_negative_label
from bertre.utils.errors import BertreError, format_names

_MISSING_LABEL = ""
_INPUTS_DESCRIPTION = """
Args:
    predictions: The predicted label of each pair, as a name or a number, or None for no prediction.
    references: The gold label of each pair.
    negative_label: The label that F1 excludes. It must occur in `predictions` or `references`. The default is a label
        with a name such as `Other` or `no_relation`, or 0 if the labels are 0 and 1.

Returns:
    `micro`, `macro` and `per_label` precision, recall and F1, and `semeval` if labels end in (e1,e2) or (e2,e1).
"""


class RelationMetric(evaluate.Metric):
    """Precision, recall and F1 of lists of labels, excluding the negative label.

    `compute(predictions=…, references=…, negative_label=…)` returns `micro`, `macro` and `per_label` scores, and
    SemEval-2010's official score as `semeval` if labels end in `(e1,e2)` or `(e2,e1)`. `negative_label` must occur in
    one of the lists. It defaults to a label such as `Other` or `no_relation`, or to 0 if the labels are 0 and 1.

    Example:
        >>> from bertre import RelationMetric
        >>> scores = RelationMetric().compute(predictions=["treats", "Other"], references=["treats", "causes"])
        >>> scores["micro"]["recall"]
        0.5
    """

    def add_batch(
        self, *, predictions: Iterable[object] | None = None, references: Iterable[object] | None = None
    ) -> None:
        """Add pairs for the next call of `compute`.

        Args:
            predictions: The predicted labels, as names or numbers. None means no prediction.
            references: The gold labels.
        """
        if predictions is None or references is None:
            raise BertreError("both `predictions` and `references` are required")
        super().add_batch(
            predictions=[_normalize_label(label) for label in predictions],
            references=[_normalize_label(label) for label in references],
        )

    def add(self, *, prediction: object = None, reference: object = None) -> None:
        """Add one pair for the next call of `compute`.

        Args:
            prediction: The predicted label.
            reference: The gold label.
        """
        self.add_batch(predictions=[prediction], references=[reference])

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Precision, recall and F1 for relation classification, with SemEval-2010's official score.",
            citation="",
            inputs_description=_INPUTS_DESCRIPTION,
            features=datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string")),
        )

    def _compute(
        self, predictions: list[str], references: list[str], negative_label: object = None
    ) -> ClassificationScores:
        labels = {*predictions, *references} - {_MISSING_LABEL}
        negative_name = (
            find_negative_label(labels, given_pairs=True)
            if negative_label is None
            else _normalize_label(negative_label)
        )
        if negative_name is not None and negative_name not in labels:
            raise BertreError(
                f"`negative_label` {negative_label!r} occurs in neither `predictions` nor `references`, whose labels "
                f"are {format_names(labels)}; pass one of those, or omit it if the data has no negative pairs"
            )
        return compute_scores(Counter(zip(references, predictions, strict=True)), {negative_name})


def _normalize_label(label: object) -> str:
    """Return the label as a string, with one form for equal numbers such as 1, 1.0, True and `tensor(1)`."""
    if getattr(label, "ndim", 0) or isinstance(label, list | tuple):
        raise BertreError(f"each label must be a name or a number, got {label!r:.60}; apply argmax to logits first")
    value = label.item() if hasattr(label, "item") else label
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return _MISSING_LABEL
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value)
