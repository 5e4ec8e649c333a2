"""Pickling of encoders whose hidden states are read, which transformers does with local forward hooks."""

from collections.abc import Iterator, Mapping
from copy import deepcopy

import torch
from torch import nn
from transformers import PreTrainedModel

Children = Mapping[str, nn.Module | None]


def copy_without_output_hooks(children: Children) -> Children:
    """Return `children`, or a copy that shares their tensors and configs if transformers has added its hooks."""
    encoders = [item for item in _find_encoders(children) if getattr(item, "_output_capturing_hooks_installed", False)]
    if not encoders:
        return children
    shared = [item for encoder in encoders for item in (encoder.config, *encoder.parameters(), *encoder.buffers())]
    shared += [child for child in children.values() if child not in encoders]
    copies = deepcopy(children, {id(item): item for item in shared})
    for encoder in _find_encoders(copies):
        for module in encoder.modules():
            vars(module).pop("_output_capturing_hooks_installed", None)
            for key, hook in list(module._forward_hooks.items()):
                if getattr(hook, "__name__", None) == "output_capturing_hook":
                    del module._forward_hooks[key]
    return copies


def register_output_recorders(children: Children) -> None:
    """Construct each encoder's class once, without which a new process gets None for its hidden states."""
    for encoder in _find_encoders(children):
        with torch.device("meta"):
            type(encoder)(encoder.config)


def _find_encoders(children: Children) -> Iterator[PreTrainedModel]:
    return (child for child in children.values() if isinstance(child, PreTrainedModel))
