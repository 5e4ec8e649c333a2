"""bf16 linear layers with weights in oneDNN's blocked layout, built on two private PyTorch operators."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.activations import GELUActivation

_EXPECTED_ROW_COUNT = 1024
_BF16_TOLERANCE = 0.05


class PackedLinear(nn.Module):
    """A snapshot of `linear` for inference, optionally fused with the GELU that follows it."""

    def __init__(self, linear: nn.Linear, *, fuse_gelu: bool = False) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().bfloat16(), _EXPECTED_ROW_COUNT)
        self.bias = None if linear.bias is None else linear.bias.detach().bfloat16()
        self.activation: tuple[str, list[float], str] = ("gelu", [], "none") if fuse_gelu else ("none", [], "")

    def forward(self, input: Tensor) -> Tensor:
        if not input.numel():
            return input.new_empty((*input.shape[:-1], self.weight.shape[0]), dtype=torch.bfloat16)
        return torch.ops.mkldnn._linear_pointwise(input.bfloat16(), self.weight, self.bias, *self.activation)


def pack_encoder(encoder: PreTrainedModel) -> None:
    """Replace the linear layers of `encoder` in place. Raises `RuntimeError` if the operators give wrong results."""
    _validate_operators()
    encoder.config._attn_implementation = "eager"
    for module in list(encoder.modules()):
        has_gelu = type(getattr(module, "intermediate_act_fn", None)) is GELUActivation
        for name, child in list(module.named_children()):
            if type(child) is nn.Linear:
                fuse_gelu = has_gelu and name == "dense"
                setattr(module, name, PackedLinear(child, fuse_gelu=fuse_gelu))
                if fuse_gelu:
                    module.intermediate_act_fn = nn.Identity()


@torch.no_grad()
def _validate_operators() -> None:
    generator = torch.Generator().manual_seed(0)
    linear = nn.Linear(24, 40, device="meta")
    linear.weight, linear.bias = (
        nn.Parameter(torch.randn(p.shape, generator=generator) / 4) for p in linear.parameters()
    )
    input = torch.randn(2, 3, 24, generator=generator)
    output = linear(input).float()
    for fuse_gelu, expected in ((False, output), (True, nn.functional.gelu(output))):
        actual = PackedLinear(linear, fuse_gelu=fuse_gelu)(input).float()
        if actual.shape != expected.shape or not torch.allclose(actual, expected, atol=_BF16_TOLERANCE):
            raise RuntimeError("the result of mkldnn._linear_pointwise differs from that of nn.Linear")
