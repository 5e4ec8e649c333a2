"""The entity tagger: a span classifier that scores only the spans between likely boundaries."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bertre.processing.entity_features import IS_GIVEN, MAX_ENTITY_TOKENS, PROBABILITY_SCALE
from bertre.processing.words import CAN_END, CAN_START

_MIN_BOUNDARY_LOGIT = math.log(0.01 / 0.99)
_WIDTH_EDGES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)


class SpanLogits(NamedTuple):
    """`spans` is [spans, 3]: the row, the first token and the last token. `logits` is [spans, 1 + types]."""

    spans: Tensor
    logits: Tensor
    loss_sum: Tensor | float = 0.0


class EntityTagger(nn.Module):
    """Scores each token as a start and as an end, and then classifies each span between a likely start and end.

    The boundary log-probabilities are added to the logits of the types, so a span that is not scored is one that
    would have been negative. Spans are independent of each other, and may therefore nest and cross.
    """

    def __init__(self, encoder_width: int, type_count: int, *, size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.boundary = nn.Linear(encoder_width, 2)
        self.start, self.end = (nn.Linear(encoder_width, 2 * size) for _ in range(2))
        self.width = nn.Linear(len(_WIDTH_EDGES), size)
        self.mean = nn.Linear(encoder_width, size, bias=False)
        self.classifier = nn.Linear(size, 1 + type_count)

    def forward(self, states: Tensor, boundary_mask: Tensor, gold_entities: Tensor | None = None) -> SpanLogits:
        """`states` is [batch, tokens, width], `boundary_mask` [batch, tokens] and `gold_entities` [batch, entities, 3].

        A gold entity is its first token, its last token and its class, which is 0 for padding. A soft label has a
        fourth value, its probability times `PROBABILITY_SCALE`. Those of one span and class add up.
        """
        states = self.dropout(states)
        boundary_logits = self.boundary(states).float()
        is_allowed = torch.stack([boundary_mask % CAN_END == CAN_START, boundary_mask % IS_GIVEN >= CAN_END], dim=-1)
        is_likely = is_allowed & ((boundary_logits > _MIN_BOUNDARY_LOGIT) | (boundary_mask >= IS_GIVEN)[..., None])
        if gold_entities is None:
            spans = _enumerate_spans(is_likely)
            return SpanLogits(spans, self._classify_spans(states, boundary_logits, spans))

        rows, columns = (gold_entities[..., 2] > 0).nonzero(as_tuple=True)
        first, last, class_ids, *scaled = gold_entities[rows, columns].unbind(-1)
        probabilities = scaled[0] / PROBABILITY_SCALE if scaled else boundary_logits.new_ones(len(rows))
        boundary_targets = torch.zeros_like(boundary_logits)
        for side, tokens in enumerate((first, last)):
            boundary_targets[..., side].index_put_((rows, tokens), probabilities, accumulate=True)
        spans = _enumerate_spans(is_likely | (boundary_targets > 0))
        logits = self._classify_spans(states, boundary_logits, spans)
        span_indices = class_ids.new_zeros(*boundary_mask.shape, MAX_ENTITY_TOKENS)
        span_indices[spans[:, 0], spans[:, 1], spans[:, 2] - spans[:, 1]] = torch.arange(len(spans), device=rows.device)
        targets = torch.zeros_like(logits)
        targets.index_put_((span_indices[rows, first, last - first], class_ids), probabilities, accumulate=True)
        targets[:, 0] = (1 - targets.sum(-1)).clamp(min=0)
        boundary_loss = nn.functional.binary_cross_entropy_with_logits(
            boundary_logits, boundary_targets.clamp(max=1), weight=is_allowed.float(), reduction="sum"
        )
        return SpanLogits(spans, logits, boundary_loss + nn.functional.cross_entropy(logits, targets, reduction="sum"))

    def _classify_spans(self, states: Tensor, boundary_logits: Tensor, spans: Tensor) -> Tensor:
        rows, first, last = spans.unbind(-1)
        first_indices, last_indices = rows * states.shape[1] + first, rows * states.shape[1] + last

        def select(values: Tensor, indices: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, indices)

        start, start_gate = select(self.start(states), first_indices).chunk(2, dim=-1)
        end, end_gate = select(self.end(states), last_indices).chunk(2, dim=-1)
        projected = self.mean(states).float()
        sums = projected.cumsum(1)
        widths = (last - first + 1)[:, None]
        mean = (select(sums, last_indices) - select(sums - projected, first_indices)) / widths
        width = self.width((widths > widths.new_tensor(_WIDTH_EDGES)).to(states.dtype))
        features = nn.functional.gelu(start + end + start_gate * end_gate + mean + width)
        logits = self.classifier(self.dropout(features).to(states.dtype)).float()
        log_probabilities = nn.functional.logsigmoid(boundary_logits)
        prior = select(log_probabilities, first_indices)[:, :1] + select(log_probabilities, last_indices)[:, 1:]
        return torch.cat([logits[:, :1], logits[:, 1:] + prior], dim=-1)


def _enumerate_spans(is_boundary: Tensor) -> Tensor:
    """[batch, tokens, 2] → [spans, 3]: each start with each end that is at most `MAX_ENTITY_TOKENS` after it."""
    positions = torch.arange(is_boundary.shape[1], device=is_boundary.device)
    distances = positions - positions[:, None]
    is_in_range = (distances >= 0) & (distances < MAX_ENTITY_TOKENS)
    return (is_boundary[:, :, None, 0] & is_boundary[:, None, :, 1] & is_in_range).nonzero()
