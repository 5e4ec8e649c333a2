"""Extension of a trained model with new labels and marker tokens, so that training can continue from it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from bertre.models.encoder_loading import reserve_embeddings
from bertre.processing.processor import RelationProcessor
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike

# The other fields determine the shapes of the trained weights, or their inputs.
_ADJUSTABLE_CONFIG_FIELDS = frozenset(
    {"freeze_encoder", "dropout", "lstm_dropout", "temperature", "decision_thresholds"}
)
_FIXED_PROCESSOR_SETTINGS = ("marker_style", "end_token")


def validate_unchanged(name: str, saved_value: object, value: object, model_name: PathLike) -> None:
    """Raise an error if a setting that the trained weights depend on differs from the saved model's."""
    saved_value, value = (list(item) if isinstance(item, tuple) else item for item in (saved_value, value))
    if value != saved_value:
        raise BertreError(
            f"{model_name} is a bertre model with `{name}={saved_value}`, so training cannot continue with "
            f"`{name}={value}`; omit that setting, or start from a plain encoder"
        )


def validate_config_changes(saved: PreTrainedConfig, fields: Mapping[str, Any], model_name: PathLike) -> None:
    for name in sorted(fields.keys() - _ADJUSTABLE_CONFIG_FIELDS):
        validate_unchanged(name, getattr(saved, name), fields[name], model_name)


def validate_processor_changes(saved: RelationProcessor, processor: RelationProcessor, model_name: PathLike) -> None:
    """Raise an error unless `processor` only adds labels and tokens to `saved`."""
    for name in _FIXED_PROCESSOR_SETTINGS:
        validate_unchanged(name, getattr(saved, name), getattr(processor, name), model_name)
    keeps_labels = processor.schema.labels[: len(saved.schema.labels)] == saved.schema.labels
    keeps_types = set(saved.schema.entity_types) <= set(processor.schema.entity_types)
    keeps_tokens = saved.tokenizer.get_vocab().items() <= processor.tokenizer.get_vocab().items()
    if not (keeps_labels and keeps_types and keeps_tokens):
        raise BertreError(
            f"`processor` lacks labels, entity types or tokens of the bertre model {model_name}; "
            "create it by passing that model to RelationProcessor.from_encoder"
        )


@torch.no_grad()
def extend_marker_embeddings(encoder: PreTrainedModel, saved: RelationProcessor, processor: RelationProcessor) -> None:
    """Copy the untyped markers' embeddings to the markers of new types, which the saved model showed as untyped."""
    get_id, saved_tokens = processor.tokenizer.convert_tokens_to_ids, saved.marker_tokens
    source_ids = {
        get_id(token): get_id(marker.untyped_token)
        for token, marker in processor.marker_tokens.items()
        if token not in saved_tokens
    }
    weight = reserve_embeddings(encoder, source_ids)
    for token_id, source_id in source_ids.items():
        weight[token_id] = weight[source_id]


@torch.no_grad()
def extend_classifier(classifier: nn.Linear, label_count: int) -> None:
    """Append rows for new labels. Each is the mean of the trained rows, so its logit is never the only maximum."""
    for name, values in list(classifier.named_parameters()):
        new_rows = values.mean(0).expand(label_count - len(values), *values.shape[1:])
        setattr(classifier, name, nn.Parameter(torch.cat([values, new_rows])))
    classifier.out_features = label_count
