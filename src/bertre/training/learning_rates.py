"""Layer-wise learning rates: lowest in the embeddings, rising through the layers, and separate for the head."""

import re
from collections.abc import Container
from typing import TypedDict

from torch import nn

from bertre.models.encoder_model import EncoderRelationModel
from bertre.training.arguments import RelationTrainingArguments

_LAYER_INDEX = re.compile(r"\.(?:layers?|blocks?)\.(\d+)\.")


class ParameterGroup(TypedDict):
    params: list[nn.Parameter]
    lr: float
    weight_decay: float


def create_parameter_groups(
    model: EncoderRelationModel, args: RelationTrainingArguments, decayed_names: Container[str]
) -> list[ParameterGroup]:
    """Group parameters by learning rate and weight decay. The top layer is first, since `Trainer` logs that rate."""
    head_rate = args.learning_rate if args.head_learning_rate is None else args.head_learning_rate
    encoder_names = {name for name, _ in model.encoder.named_parameters("encoder")}
    layer_count = 1 + max((int(match[1]) for name in encoder_names if (match := _LAYER_INDEX.search(name))), default=0)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = head_rate
            if name in encoder_names:
                rate = args.learning_rate * args.lowest_rate_share ** _get_relative_depth(name, layer_count)
            groups.setdefault((rate, args.weight_decay * (name in decayed_names)), []).append(parameter)
    keys = sorted(groups, key=lambda key: key[0] != args.learning_rate)
    return [{"params": groups[rate, decay], "lr": rate, "weight_decay": decay} for rate, decay in keys]


def _get_relative_depth(name: str, layer_count: int) -> float:
    """Return 0 for the top layer, 1 for the embeddings, and 0.5 for a parameter without a layer index."""
    if match := _LAYER_INDEX.search(name):
        return 1 - (int(match[1]) + 1) / layer_count
    return 1 if "embeddings" in name else 0.5
