"""The training objectives, which also define how logits become probabilities and labels.

The last dimension of logits, targets and probabilities has the labels, followed by any attributes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from bertre.processing.collation import IGNORED_LABEL
from bertre.tasks.schema import Schema

DECISION_THRESHOLD = 0.5
"""An attribute, or one of several labels, is predicted if its probability is higher."""


@dataclass(frozen=True)
class Objective(ABC):
    """`negative_id` is the index of the negative label, if there is one."""

    label_count: int
    negative_id: int | None = None

    def compute_loss(
        self,
        logits: Tensor,
        labels: Tensor,
        item_count: Tensor | int | None = None,
        entity_loss_sum: Tensor | float = 0.0,
        targets: Tensor | None = None,
    ) -> Tensor:
        """Return the mean loss of `logits` [batch, pairs, columns] over the pairs whose `labels` are not negative.

        Args:
            logits: The logits of the labels and attributes.
            labels: [batch, pairs]: each pair's label index.
            item_count: The number of labelled pairs and entities in the whole optimizer step, which makes the
                gradient independent of the division into micro-batches.
            entity_loss_sum: The entity tagger's loss.
            targets: Probabilities in the shape of `logits`, which replace the one-hot encoding of `labels`.
        """
        is_labelled, count = labels >= 0, self.label_count
        logits, has_attribute_targets = logits[is_labelled], targets is not None
        targets = one_hot(labels[is_labelled], logits.shape[-1]) if targets is None else targets[is_labelled]
        targets = targets.to(logits.dtype)
        total = entity_loss_sum + self._sum_label_losses(logits[:, :count], targets[:, :count])
        if logits.shape[-1] > count:
            # Only a relation has attributes.
            weights = 1.0 if self.negative_id is None else 1 - targets[:, self.negative_id, None]
            losses = binary_cross_entropy_with_logits(logits[:, count:], targets[:, count:], reduction="none")
            total = total + (losses * weights).sum() * has_attribute_targets
        divisor = (labels != IGNORED_LABEL).sum() if item_count is None else torch.as_tensor(item_count)
        return total / divisor.clamp(min=1)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        count = self.label_count
        return torch.cat([self._normalize(logits[..., :count]), logits[..., count:].sigmoid()], dim=-1)

    def compute_logits(self, probabilities: Tensor) -> Tensor:
        """Invert `compute_probabilities`. The probability 0 gives -inf."""
        count = self.label_count
        return torch.cat([self._denormalize(probabilities[..., :count]), probabilities[..., count:].logit()], dim=-1)

    def apply_temperature(self, probabilities: np.ndarray, temperature: float) -> np.ndarray:
        """Return the probabilities that result from dividing the labels' logits by `temperature`."""
        logits = self.compute_logits(torch.from_numpy(probabilities))
        logits[..., : self.label_count] /= temperature
        return self.compute_probabilities(logits).numpy()

    @abstractmethod
    def select_labels(self, probabilities: np.ndarray, is_accepted: np.ndarray | None = None) -> np.ndarray:
        """Return whether each label is predicted, as [pairs, labels]. Each pair has at least one.

        `is_accepted` [pairs, labels] is whether a label reaches a decision threshold. It replaces the comparison
        with the negative label.
        """

    @abstractmethod
    def get_likelihoods(self, probabilities: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Return the probability [pairs] of `gold`, as from `Evaluation.get_probabilities_and_labels`."""

    @property
    def _is_positive(self) -> np.ndarray:
        return np.arange(self.label_count) != self.negative_id

    @abstractmethod
    def _sum_label_losses(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def _normalize(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def _denormalize(self, probabilities: Tensor) -> Tensor: ...


class SoftmaxObjective(Objective):
    """One label for each pair: a softmax over the labels, trained with cross-entropy."""

    def select_labels(self, probabilities: np.ndarray, is_accepted: np.ndarray | None = None) -> np.ndarray:
        probabilities = probabilities[:, : self.label_count]
        if is_accepted is not None and self.negative_id is not None:
            probabilities = np.where(self._is_positive, np.where(is_accepted, probabilities, -1), 0)
        return probabilities.argmax(-1)[:, None] == np.arange(self.label_count)

    def get_likelihoods(self, probabilities: np.ndarray, gold: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(gold)), gold]

    def _sum_label_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return cross_entropy(logits, targets, reduction="sum")

    def _normalize(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def _denormalize(self, probabilities: Tensor) -> Tensor:
        return probabilities.log()


class MultiLabelObjective(Objective):
    """Several labels for a pair: each is predicted if its logit exceeds that of the negative label.

    The negative label is thus a learned threshold class. Each label has a two-way softmax with it, so that its score
    is a probability. Without a negative label the threshold is 0, and the best label is always predicted.
    """

    def select_labels(self, probabilities: np.ndarray, is_accepted: np.ndarray | None = None) -> np.ndarray:
        probabilities = probabilities[:, : self.label_count]
        is_selected = (probabilities > DECISION_THRESHOLD if is_accepted is None else is_accepted) & self._is_positive
        fallback_ids = probabilities.argmax(-1)[:, None] if self.negative_id is None else self.negative_id
        return is_selected | (~is_selected.any(-1, keepdims=True) & (np.arange(self.label_count) == fallback_ids))

    def get_likelihoods(self, probabilities: np.ndarray, gold: np.ndarray) -> np.ndarray:
        probabilities = probabilities[:, : self.label_count]
        return np.where(gold, probabilities, 1 - probabilities)[:, self._is_positive].prod(-1)

    def _sum_label_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        weights = logits.new_tensor(self._is_positive)
        return binary_cross_entropy_with_logits(self._subtract_threshold(logits), targets, weights, reduction="sum")

    def _normalize(self, logits: Tensor) -> Tensor:
        """The probability of the negative label is that of having no other."""
        is_positive = logits.new_tensor(self._is_positive, dtype=torch.bool)
        probabilities = self._subtract_threshold(logits).sigmoid() * is_positive
        return torch.where(is_positive, probabilities, (1 - probabilities).prod(-1, keepdim=True))

    def _denormalize(self, probabilities: Tensor) -> Tensor:
        return torch.where(probabilities.new_tensor(self._is_positive, dtype=torch.bool), probabilities.logit(), 0.0)

    def _subtract_threshold(self, logits: Tensor) -> Tensor:
        return logits if self.negative_id is None else logits - logits[..., self.negative_id, None]


def create_objective(label_count: int, negative_id: int | None, *, multi_label: bool) -> Objective:
    return (MultiLabelObjective if multi_label else SoftmaxObjective)(label_count, negative_id)


def get_objective(schema: Schema) -> Objective:
    return create_objective(len(schema.labels), schema.negative_id, multi_label=schema.multi_label)
