"""Longformer's local attention in a form that can be traced. The original fixes the sequence length in its strides."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel


def make_longformer_traceable(encoder: PreTrainedModel) -> None:
    """Replace the attention of `encoder` in place. Its inputs are then not padded to a multiple of the window."""
    for layer in encoder.encoder.layer:
        layer.attention.self = _BandedAttention(layer.attention.self)
    names = "input_ids", "attention_mask", "token_type_ids", "position_ids", "inputs_embeds"
    encoder._pad_to_window_size = lambda **inputs: (0, *(inputs[name] for name in names))


class _BandedAttention(nn.Module):
    """Dense attention that is masked outside the window. bertre gives no token global attention."""

    def __init__(self, attention: PreTrainedModel) -> None:
        super().__init__()
        self.query, self.key, self.value = attention.query, attention.key, attention.value
        self.head_shape = attention.num_heads, attention.head_dim
        self.max_distance = attention.one_sided_attn_window_size

    def forward(self, states: Tensor, *, is_index_masked: Tensor, **_: object) -> tuple[Tensor]:
        """`states` is [batch, tokens, width], and `is_index_masked` [batch, tokens] marks the padding."""
        query, key, value = (
            layer(states).view(states.shape[0], states.shape[1], *self.head_shape).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        positions = torch.arange(states.shape[1])
        is_masked = ((positions - positions[:, None]).abs() > self.max_distance) | is_index_masked[:, None, None]
        scores = query @ key.transpose(2, 3) * self.head_shape[1] ** -0.5
        weights = scores.masked_fill(is_masked, torch.finfo(scores.dtype).min).softmax(-1)
        return ((weights @ value).transpose(1, 2).flatten(2),)
