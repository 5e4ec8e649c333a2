"""Pooled dropout: each mask is a slice, at a random offset, of one long precomputed mask.

A CPU generates random numbers serially, so standard dropout takes a large fraction of a training step.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_POOL_SIZE = 1 << 24


class PooledDropout(TorchFunctionMode):
    """A context in which `nn.functional.dropout` uses pooled masks for CPU tensors of up to half the pool's size."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return (_apply_dropout if func is nn.functional.dropout else func)(*args, **kwargs or {})


def _apply_dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    size = input.numel()
    if not training or not 0 < p < 1 or size > _POOL_SIZE // 2 or input.device.type != "cpu":
        return nn.functional.dropout(input, p, training, inplace)
    offset = int(torch.randint(_POOL_SIZE - size, ()))
    return input * _create_mask_pool(p, input.dtype)[offset : offset + size].view(input.shape)


@lru_cache(maxsize=8)
def _create_mask_pool(p: float, dtype: torch.dtype) -> Tensor:
    scale = torch.tensor(1 / (1 - p), dtype=dtype)
    # Deriving the keep probability from the scale as rounded to `dtype` keeps the mean at 1.
    is_kept = torch.rand(_POOL_SIZE, generator=torch.Generator().manual_seed(0)) < 1 / float(scale)
    return is_kept * scale
