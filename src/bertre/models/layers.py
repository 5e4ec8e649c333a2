"""The layers that heads are built from. Each reads only the tokens that its mask selects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from bertre.runtime.devices import move_tensor

Pooling = Literal["max", "mean"]

SEGMENT_COUNT = 5


class PairBatch:
    """An encoder's output and the pairs to read from it.

    `states` is [batch, tokens, width], `mask` [batch, tokens] and `pair_spans` [batch, slots, 4], where a slot holds
    a pair or padding. `spans` is [pairs, 4] and `row_indices` [pairs], without the padding.

    If the given `pair_spans` is on the host, finding the pairs does not wait for the encoder's device.
    """

    def __init__(self, states: Tensor, mask: Tensor, pair_spans: Tensor) -> None:
        self.states, self.mask, self.pair_spans = states, mask, move_tensor(pair_spans, states.device)
        self._slot_indices = move_tensor(_find_nonzero_indices(pair_spans[..., 1] > 0), states.device)
        self.row_indices = self._slot_indices // pair_spans.shape[1]
        self.spans = self.from_grid(self.pair_spans)

    def from_grid(self, values: Tensor) -> Tensor:
        """[batch, slots, width] → [pairs, width]"""
        return values.flatten(0, 1).index_select(0, self._slot_indices)

    def to_grid(self, values: Tensor) -> Tensor:
        """[pairs, width] → [batch, slots, width], with zeros in the padding slots."""
        return _scatter_rows(values, self._slot_indices, self.pair_spans)

    def gather_states(self, positions: Tensor) -> Tensor:
        """Return the state [pairs, width] at one of `positions` [pairs] in each pair's sequence."""
        return self.states.flatten(0, 1).index_select(0, self.row_indices * self.states.shape[1] + positions)

    def gather_first_states(self) -> Tensor:
        """Return the state [pairs, width] of the first token of each pair's sequence."""
        return self.states[:, 0].index_select(0, self.row_indices)

    def gather_sequences(self) -> tuple[Tensor, Tensor]:
        """Return the states [pairs, tokens, width] and the mask [pairs, tokens] of each pair's sequence."""
        return self.states.index_select(0, self.row_indices), self.mask.index_select(0, self.row_indices)

    def get_positions(self) -> Tensor:
        """Return the token indices [tokens]."""
        return torch.arange(self.mask.shape[1], device=self.mask.device)


class Head(nn.Module):
    """The base class of heads. `forward` maps a `PairBatch` to features [pairs, width]."""

    width: int


def build_span_mask(positions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Return [..., tokens] for `positions` [tokens] and half-open ranges [...]."""
    return (positions >= start[..., None]) & (positions < end[..., None])


def build_segment_masks(positions: Tensor, spans: Tensor) -> list[Tensor]:
    """Return five masks [..., tokens] for `spans` [..., 4]: before, first entity, between, second entity and after.

    They are disjoint, except that overlapping entities each keep their whole span.
    """
    head_start, head_end, tail_start, tail_end = spans.unbind(-1)
    is_head_first = head_start <= tail_start
    first_start, first_end = torch.minimum(head_start, tail_start), torch.where(is_head_first, head_end, tail_end)
    second_start, second_end = torch.maximum(head_start, tail_start), torch.where(is_head_first, tail_end, head_end)
    return [
        positions < first_start[..., None],
        build_span_mask(positions, first_start, first_end),
        build_span_mask(positions, first_end, second_start),
        build_span_mask(positions, second_start, second_end),
        positions >= torch.maximum(first_end, second_end)[..., None],
    ]


def compute_masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    """[rows, tokens, width] → [rows, width]. An empty mask gives zeros."""
    weights = mask.to(states.dtype)[..., None]
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


class PooledConvolution(nn.Module):
    """Convolutions with several kernel sizes, ReLU, then pooling: [rows, tokens, width] → [rows, self.width].

    Tokens outside the mask count as zeros and are not multiplied, so five segments cost as much as one sequence.
    """

    def __init__(self, input_width: int, *, kernel_sizes: Sequence[int], channels: int, pooling: Pooling) -> None:
        super().__init__()
        self.kernel_sizes, self.channels, self.pooling = list(kernel_sizes), channels, pooling
        self.width = channels * len(self.kernel_sizes)
        # One block of `channels` rows for each tap of each kernel, from left to right.
        self.taps = nn.Linear(input_width, channels * sum(self.kernel_sizes), bias=False)
        self.bias = nn.Embedding(1, self.width)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        indices = _find_nonzero_indices(mask)
        projected = _scatter_rows(self.taps(states.flatten(0, 1).index_select(0, indices)), indices, mask)
        taps = iter(projected.split(self.channels, dim=-1))
        outputs = [sum(_shift_tokens(next(taps), tap - size // 2) for tap in range(size)) for size in self.kernel_sizes]
        activations = (torch.cat(outputs, dim=-1) + self.bias.weight[0]).relu()  # type: ignore[arg-type]
        if self.pooling == "mean":
            return compute_masked_mean(activations, mask)
        return (activations * mask[..., None]).max(dim=1).values


class MaskedBiLSTM(nn.Module):
    """A bidirectional LSTM that never reads padding: [rows, tokens, width] → [rows, tokens, self.width].

    Each row is reversed within its own length. Unlike packing, that keeps the fused kernels and exports to ONNX.
    """

    def __init__(self, input_width: int, *, size: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        self.width = 2 * size
        widths = [input_width] + [self.width] * (layer_count - 1)
        self.forwards = nn.ModuleList(nn.LSTM(width, size, batch_first=True) for width in widths)
        self.backwards = nn.ModuleList(nn.LSTM(width, size, batch_first=True) for width in widths)
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        positions = torch.arange(mask.shape[1], device=mask.device)
        reversed_positions = torch.where(mask, mask.long().sum(1, keepdim=True) - 1 - positions, positions)
        row_offsets = torch.arange(mask.shape[0], device=mask.device)[:, None] * mask.shape[1]
        indices = (reversed_positions + row_offsets).flatten()

        def reverse_rows(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, indices).view(mask.shape[0], mask.shape[1], -1)

        for depth, (forward, backward) in enumerate(zip(self.forwards, self.backwards, strict=True)):
            states = self.dropout(states) if depth else states
            states = torch.cat([forward(states)[0], reverse_rows(backward(reverse_rows(states))[0])], dim=-1)
        return states


def concatenate_end_states(states: Tensor, mask: Tensor) -> Tensor:
    """Concatenate each row's first and last unmasked state: [rows, tokens, width] → [rows, 2 × width]."""
    last_indices = torch.arange(mask.shape[0], device=mask.device) * mask.shape[1] + mask.long().sum(1) - 1
    return torch.cat([states[:, 0], states.flatten(0, 1).index_select(0, last_indices)], dim=-1)


def build_hidden_layer(input_width: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(input_width, width), nn.GELU())


def _find_nonzero_indices(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]


def _scatter_rows(values: Tensor, indices: Tensor, template: Tensor) -> Tensor:
    """Write the rows of `values` at flat `indices` into zeros that have the first two dimensions of `template`."""
    row_count, column_count = template.shape[0], template.shape[1]
    grid = values.new_zeros(row_count * column_count, values.shape[-1]).index_put((indices,), values)
    return grid.view(row_count, column_count, values.shape[-1])


def _shift_tokens(states: Tensor, offset: int) -> Tensor:
    """Return, at each position, the state at `position + offset`, or zeros beyond the sequence."""
    if offset == 0:
        return states
    padded = nn.functional.pad(states, (0, 0, max(-offset, 0), max(offset, 0)))
    return padded[:, offset:] if offset > 0 else padded[:, :offset]
