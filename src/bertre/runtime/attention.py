"""Selection of an encoder's attention implementation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@contextmanager
def use_eager_attention(encoder: "PreTrainedModel", *, enabled: bool = True) -> Iterator[None]:
    """Temporarily use plain matrix products, which are faster than SDPA at sentence lengths on a CPU in bf16."""
    previous_implementation = encoder.config._attn_implementation
    if enabled:
        encoder.config._attn_implementation = "eager"
    try:
        yield
    finally:
        encoder.config._attn_implementation = previous_implementation
