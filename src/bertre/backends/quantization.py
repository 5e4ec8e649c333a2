"""Layers that export their weights to ONNX in 8 bits, with a scale for each output channel.

The runtime quantizes activations token by token, so no calibration data is needed and a pair's score does not depend
on its batch. The graph is standard ONNX, which other runtimes can execute in floating point.
"""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from bertre.backends.replica import replace_modules
from bertre.utils.errors import BertreError


def quantize_encoder(encoder: PreTrainedModel) -> None:
    """Replace the linear layers and the token embeddings of `encoder`, which can then only be exported."""
    token_embeddings = encoder.get_input_embeddings().weight

    def create_replacement(module: nn.Module) -> nn.Module | None:
        if type(module) is nn.Embedding and module.weight is token_embeddings:
            return _QuantizedEmbedding(module.weight)
        return _QuantizedLinear(module) if type(module) is nn.Linear else None

    replace_modules(encoder, create_replacement)
    if not any(isinstance(module, _QuantizedLinear) for module in encoder.modules()):
        raise BertreError("`int8=True` quantized none of the encoder's weights; export without it")


def quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return uint8 values [rows, columns], scales [rows, 1] and uint8 zero points [rows, 1]."""
    minimum, maximum = weight.detach().aminmax(dim=1, keepdim=True)
    minimum, maximum = minimum.clamp(max=0), maximum.clamp(min=0)
    scales = ((maximum - minimum) / 255).clamp(min=1e-12)
    zero_points = (-minimum / scales).round()
    values = ((weight.detach() / scales).round() + zero_points).clamp(0, 255)
    return values.to(torch.uint8), scales, zero_points.to(torch.uint8)


class _QuantizedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        values, scales, zero_points = quantize_rows(linear.weight)
        self.values = nn.Buffer(values.T.contiguous())
        self.scales, self.zero_points = nn.Buffer(scales.flatten()), nn.Buffer(zero_points.flatten())
        self.bias = linear.bias

    @property
    def weight(self) -> Tensor:
        """Some encoders, such as T5, read this attribute of a linear layer."""
        return self._dequantize().T

    def forward(self, input: Tensor) -> Tensor:
        output = input @ self._dequantize()
        return output if self.bias is None else output + self.bias

    def _dequantize(self) -> Tensor:
        inputs = self.values, self.scales, self.zero_points
        return torch.onnx.ops.symbolic(
            "DequantizeLinear", inputs, {"axis": 1}, dtype=torch.float32, shape=self.values.shape
        )


class _QuantizedEmbedding(nn.Module):
    """Dequantizes rows after the lookup, so that the table is never expanded."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        values, scales, zero_points = quantize_rows(weight)
        self.values, self.scales = nn.Buffer(values), nn.Buffer(scales)
        self.zero_points = nn.Buffer(zero_points.float())

    def forward(self, input_ids: Tensor) -> Tensor:
        tables = self.values, self.scales, self.zero_points
        values, scales, zero_points = (nn.functional.embedding(input_ids, table) for table in tables)
        return (values.float() - zero_points) * scales
