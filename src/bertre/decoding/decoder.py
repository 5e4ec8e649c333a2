"""Decoding of logits into probabilities: label order, argument order, type constraints and the ensemble mean."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from bertre.decoding.objectives import create_objective
from bertre.tasks.candidates import Pair, should_swap_arguments
from bertre.tasks.protocol import Protocol
from bertre.tasks.schema import Schema

Array = TypeVar("Array", np.ndarray, Tensor)

FORBIDDEN_LABEL = -1


class Decoder:
    """Maps one model's logits to the labels of `schema`.

    Args:
        schema: The output schema. For an ensemble member, it is the ensemble's.
        model_schema: The schema that the model was trained with.
        protocol: The protocol that the model was trained with.
    """

    def __init__(self, schema: Schema, model_schema: Schema, protocol: Protocol) -> None:
        self.schema, self.model_schema, self.protocol = schema, model_schema, protocol
        self._objective = create_objective(len(schema.labels), schema.negative_id, multi_label=model_schema.multi_label)

    def build_logit_indices(self, pairs: Iterable[Pair]) -> np.ndarray:
        """Return [pairs, columns]: the index of each label and attribute in the logits, or `FORBIDDEN_LABEL`."""
        row_ids: dict[tuple[str | None, str | None, bool], int] = {}
        rows: list[list[int]] = []
        pair_row_ids = []
        for pair in pairs:
            key = pair.head.type, pair.tail.type, pair.in_text_order
            if key not in row_ids:
                row_ids[key] = len(rows)
                rows.append(self._build_row(pair))
            pair_row_ids.append(row_ids[key])
        return np.array(rows, dtype=np.int64).reshape(-1, self.schema.column_count)[pair_row_ids]

    def decode(self, logits: Tensor, logit_indices: Tensor) -> Tensor:
        """Return probabilities [..., columns], given the indices from `build_logit_indices`."""
        selected = logits.gather(-1, logit_indices.clamp(min=0))
        return self._objective.compute_probabilities(selected.masked_fill(logit_indices == FORBIDDEN_LABEL, -torch.inf))

    def _build_row(self, pair: Pair) -> list[int]:
        schema, labels = self.schema, self.schema.labels
        if should_swap_arguments(pair, self.model_schema, self.protocol):
            pair = Pair(pair.tail, pair.head)
            labels = [other if (other := schema.reverse_label(label)) in labels else label for label in labels]
        allowed: frozenset[str] = frozenset()
        if self.protocol.candidates == "all":
            allowed = schema.get_allowed_labels(pair.head.type, pair.tail.type, in_text_order=pair.in_text_order)
        attribute_ids = {name: index for index, name in enumerate(self.model_schema.attributes, len(labels))}
        # A given pair for which the schema allows no label is classified without constraints.
        return [
            self.model_schema.label_ids[label]
            if not allowed or label in allowed or label == schema.negative_label
            else FORBIDDEN_LABEL
            for label in labels
        ] + [attribute_ids.get(name, FORBIDDEN_LABEL) for name in schema.attributes]


def average_probabilities(member_probabilities: Sequence[Array], weights: Sequence[float] | None = None) -> Array:
    """Return the weighted mean of the members' probabilities. `weights` add up to 1, and default to equal."""
    weights = weights or [1 / len(member_probabilities)] * len(member_probabilities)
    first, *rest = (probabilities * weight for probabilities, weight in zip(member_probabilities, weights, strict=True))
    return sum(rest, first)


def average_members(probabilities: Sequence[Array], weights: Sequence[float], decoders: Sequence[Decoder]) -> Array:
    """Return the weighted mean of the `decoders`' outputs. That of an attribute is over the members that predict it."""
    mean, schema = average_probabilities(probabilities, weights), decoders[0].schema
    for column, name in enumerate(schema.attributes, len(schema.labels)):
        has_attribute = [name in decoder.model_schema.attributes for decoder in decoders]
        mean[..., column] /= sum(compress(weights, has_attribute)) or 1
    return mean
