"""Copies of a model whose modules can be replaced without changing the original."""

from collections.abc import Callable
from copy import deepcopy

from torch import Tensor, nn

from bertre.models.encoder_model import EncoderRelationModel


def replicate_model(
    model: EncoderRelationModel, convert_tensor: Callable[[Tensor], Tensor] = lambda tensor: tensor
) -> EncoderRelationModel:
    """Return a copy in eval mode, without a feature cache, that shares the config, processor and tensors of `model`."""
    memo: dict[int, object] = {id(tensor): convert_tensor(tensor) for tensor in (*model.parameters(), *model.buffers())}
    memo |= {id(model.config): model.config, id(model.processor): model.processor}
    memo |= {id(model.feature_cache): None, id(vars(model).get("forward")): None}
    replica = deepcopy(model, memo)
    replica.__dict__.pop("forward", None)
    return replica.eval()


def replace_modules(root: nn.Module, create_replacement: Callable[[nn.Module], nn.Module | None]) -> None:
    """Replace each descendant of `root` for which `create_replacement` returns a module."""
    for parent in list(root.modules()):
        for name, child in list(parent.named_children()):
            if (replacement := create_replacement(child)) is not None:
                setattr(parent, name, replacement)
