"""Content hashes of tensors and modules."""

import hashlib

import torch
from torch import Tensor, nn


def get_tensor_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def hash_weights(module: nn.Module) -> str:
    """Return the SHA-256 of every tensor in the state dict of `module`."""
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(get_tensor_bytes(tensor))
    return digest.hexdigest()
