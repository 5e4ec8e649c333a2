"""One encoder pass for a sentence: all its entities are marked, and each pair attends to the token states."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn

from bertre.models.citations import HAFIANE_PAPER
from bertre.models.encoder_model import EncoderRelationConfig, EncoderRelationModel
from bertre.models.layers import SEGMENT_COUNT, Head, PairBatch, build_segment_masks
from bertre.models.recipes import ENTITY_MASK_RATE
from bertre.runtime.devices import move_tensor
from bertre.utils.errors import BertreError
from bertre.utils.validation import PositiveInt

DISTANCE_EDGES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# Adam changes a weight by about the learning rate in each step, too little for an embedding that is added to states.
EMBEDDING_SCALE = 8.0
# The segment that each attention head initially prefers. Segment 2 is the text between the entities.
_INITIAL_SEGMENTS = (2, 0, 4, 2, 1, 3, 2, 2)
_INITIAL_SEGMENT_BIAS = 3.0


class BertOnePassConfig(EncoderRelationConfig):
    """The config of `one-pass`.

    Args:
        pair_size: The size of a pair's state. It must be a multiple of `pair_heads`.
        pair_heads: The number of attention heads from pairs to tokens.
        pair_layers: The number of attention layers from pairs to tokens.
    """

    model_type = "bertre-one-pass"

    pair_size: PositiveInt = 256
    pair_heads: PositiveInt = 8
    pair_layers: PositiveInt = 1


class PairLayer(nn.Module):
    """Pairs attend to tokens and never to each other, so a score does not depend on the other requested pairs."""

    def __init__(self, config: BertOnePassConfig) -> None:
        super().__init__()
        size, self.head_count = config.pair_size, config.pair_heads
        self.query = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size))
        self.key_value = nn.Linear(config.encoder_width, 2 * size)
        self.segment_bias = nn.Embedding(SEGMENT_COUNT, self.head_count)
        self.output = nn.Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, states: Tensor, pairs: PairBatch, segments: Tensor) -> Tensor:
        """`states` is [pairs, size] and `segments` [batch, slots, tokens, segments]."""
        query = self._split_heads(pairs.to_grid(self.query(states)))
        key, value = map(self._split_heads, self.key_value(pairs.states).chunk(2, dim=-1))
        bias = (segments @ self.compute_attention_bias()).permute(0, 3, 1, 2)
        scores = query @ key.transpose(2, 3) * query.shape[-1] ** -0.5 + bias
        weights = scores.masked_fill(~pairs.mask[:, None, None], -1e4).softmax(-1)
        context = pairs.from_grid((weights @ value).transpose(1, 2).flatten(2))
        states = states + self.dropout(self.output(context))
        return states + self.dropout(self.feed_forward(states))

    def compute_attention_bias(self) -> Tensor:
        """Return [segments, heads]: a fixed prior plus the learned bias."""
        initial_segment_per_head = list(islice(cycle(_INITIAL_SEGMENTS), self.head_count))
        prior = [
            [_INITIAL_SEGMENT_BIAS * (initial_segment == segment) for initial_segment in initial_segment_per_head]
            for segment in range(SEGMENT_COUNT)
        ]
        weight = self.segment_bias.weight
        return move_tensor(torch.tensor(prior, dtype=weight.dtype), weight.device) + 2 * EMBEDDING_SCALE * weight

    def named_modules(self, *args: Any, **options: Any) -> Iterator[tuple[str, nn.Module]]:
        """Omit the container `query`, which peft would reject for `target_modules=["query", "value"]`."""
        return (item for item in super().named_modules(*args, **options) if item[1] is not self.query)

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.view(states.shape[0], states.shape[1], self.head_count, -1).transpose(1, 2)


class OnePassHead(Head):
    def __init__(self, config: BertOnePassConfig) -> None:
        super().__init__()
        self.width = size = config.pair_size
        if size % config.pair_heads:
            raise BertreError(f"`pair_size` must be a multiple of `pair_heads` ({config.pair_heads}), got {size}")
        self.distance = nn.Embedding(2 * (len(DISTANCE_EDGES) + 1), size)
        self.layers = nn.ModuleList(PairLayer(config) for _ in range(config.pair_layers))
        self.norm = nn.LayerNorm(size)
        self.dropout = nn.Dropout(config.dropout)
        self.head_in = nn.Linear(2 * config.encoder_width, 2 * size)
        self.tail_in = nn.Linear(2 * config.encoder_width, 2 * size)

    def forward(self, pairs: PairBatch) -> Tensor:
        head_start, head_end, tail_start, tail_end = pairs.spans.unbind(-1)
        head, head_gate = self.head_in(self._gather_marker_states(pairs, head_start, head_end)).chunk(2, dim=-1)
        tail, tail_gate = self.tail_in(self._gather_marker_states(pairs, tail_start, tail_end)).chunk(2, dim=-1)
        gap = torch.maximum(tail_start - head_end, head_start - tail_end)
        bucket = (gap[:, None] >= move_tensor(torch.tensor(DISTANCE_EDGES), gap.device)).long().sum(1)
        distance = self.distance(2 * bucket + (head_start > tail_start).long())
        states = head + tail + head_gate * tail_gate + EMBEDDING_SCALE * distance
        segments = torch.stack(build_segment_masks(pairs.get_positions(), pairs.pair_spans), dim=-1).to(
            pairs.states.dtype
        )
        for layer in self.layers:
            states = layer(states, pairs, segments)
        return self.norm(states)

    def _gather_marker_states(self, pairs: PairBatch, start: Tensor, end: Tensor) -> Tensor:
        return self.dropout(torch.cat([pairs.gather_states(start), pairs.gather_states(end - 1)], dim=-1))


class BertOnePassForRelationClassification(EncoderRelationModel):
    """The `one-pass` architecture: one encoding of a sentence for all its pairs.

    Args:
        config: A `BertOnePassConfig`.
        encoder: A pretrained encoder. `from_encoder` loads and passes it.
    """

    config_class = BertOnePassConfig
    head_class = OnePassHead
    marks_all_entities = True
    citation = f"The architecture is bertre's own. It takes its five segments from {HAFIANE_PAPER}."

    @classmethod
    def get_fine_tuning_settings(cls, *, given_pairs: bool) -> dict[str, Any]:
        # Entities of any length can be masked, because the markers still show their types.
        return {"num_train_epochs": 8, "entity_mask_rate": ENTITY_MASK_RATE}
