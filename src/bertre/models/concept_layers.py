"""What a concept-level model adds: encoding of a whole document in windows, and pooling of mention pairs."""

from collections.abc import Callable

import torch
from torch import Tensor

# Windows overlap by a fifth, so that a document costs at most 1.25 encoder passes.
_OVERLAP_DIVISOR = 5
# Within this range, odds and their sums neither overflow nor underflow in fp32.
_MAX_LOG_ODDS = 60.0


def encode_in_windows(
    encode: Callable[[Tensor, Tensor], Tensor], input_ids: Tensor, mask: Tensor, window_size: int
) -> Tensor:
    """Return the states [batch, tokens, width] of sequences of any length.

    Each sequence is divided into the fewest overlapping windows of equal size, independently of the other sequences.
    Each window repeats the sequence's first and last token, such as [CLS] and [SEP]. A token's state comes from the
    window in which it has the most context.
    """
    lengths = mask.sum(1)
    capacity = window_size - 2
    overlap = capacity // _OVERLAP_DIVISOR
    distances = (lengths - 2 - overlap).clamp(min=1)
    counts = (distances + capacity - overlap - 1) // (capacity - overlap)
    strides = (distances + counts - 1) // counts

    positions = torch.arange(input_ids.shape[1], device=input_ids.device)
    rows, window_indices = (positions < counts[:, None]).nonzero().unbind(1)
    starts = window_indices * strides[rows]
    window_lengths = torch.minimum(strides[rows] + overlap + 2, lengths[rows] - starts)[:, None]
    offsets = (positions < window_lengths.max()).nonzero()[:, 0]
    sources = torch.where(offsets >= window_lengths - 1, lengths[rows, None] - 1, starts[:, None] + offsets)
    window_ids = input_ids[rows[:, None], sources * (offsets > 0)]
    states = encode(window_ids, (offsets < window_lengths).to(mask.dtype))

    nearest = torch.minimum((positions - 1 - overlap // 2).clamp(min=0) // strides[:, None], counts[:, None] - 1)
    first_windows = counts.cumsum(0) - counts
    return states[first_windows[:, None] + nearest, (positions - nearest * strides[:, None]) * mask]


def pool_evidence(logits: Tensor, pair_spans: Tensor, negative_id: int) -> Tensor:
    """Fill each concept pair's slot with the log-sum-exp of the log-odds in the evidence slots that precede it.

    `logits` is [batch, slots, labels]. A concept pair's slot has zero spans, as padding has, but follows evidence.
    """
    is_evidence = pair_spans[..., 1, None] > 0
    is_group_end = (~is_evidence).long()
    groups = (is_group_end.cumsum(1) - is_group_end).expand_as(logits)
    log_odds = (logits - logits[..., negative_id, None]).clamp(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    sums = torch.zeros_like(logits).scatter_add(1, groups, log_odds.exp() * is_evidence).gather(1, groups)
    is_pooled = (sums > 0) & (torch.arange(logits.shape[-1], device=logits.device) != negative_id)
    # Every other value of a slot without spans is already 0.
    return logits + torch.where(is_pooled & ~is_evidence, sums, 1.0).log()
