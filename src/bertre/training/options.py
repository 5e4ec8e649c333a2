"""The training arguments that bertre adds. This module loads no torch, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from bertre.utils.options import option
from bertre.utils.validation import NonNegativeInt, PositiveFraction, PositiveInt, ProperFraction


@dataclass(kw_only=True)
class RelationTrainingOptions:
    """The fields of `RelationTrainingArguments` that `TrainingArguments` lacks. Their defaults have no effect."""

    head_learning_rate: Annotated[float, Meta(ge=0)] | None = option(
        None, "the learning rate of the head, if it differs from the encoder's", metavar="RATE"
    )
    lowest_rate_share: PositiveFraction = option(
        1.0, "the embeddings' fraction of the learning rate, which rises to 1 in the top layer", metavar="FRACTION"
    )
    min_steps: NonNegativeInt = option(0, "train for up to six times the epochs to reach N steps", metavar="N")
    early_stopping_patience: PositiveInt | None = option(
        None, "stop after N evaluations without a better dev score", metavar="N"
    )
    lora_rank: PositiveInt | None = option(
        None, "train LoRA adapters of this rank in place of the encoder's weights; they are saved merged", metavar="N"
    )
    negative_rate: PositiveFraction = option(1.0, "the fraction of negative pairs to train on", metavar="FRACTION")
    entity_mask_rate: ProperFraction = option(
        0.0, "the probability that an entity's tokens are masked in a training step", metavar="RATE"
    )
    entity_mask_min_tokens: PositiveInt = option(1, "mask only entities of at least N tokens", metavar="N")
    entity_type_mask_rate: ProperFraction = option(
        0.0, "the fraction of each epoch's examples whose entity types are removed", metavar="RATE"
    )
    max_relations_per_sentence: PositiveInt | None = option(
        None, "exclude sentences with more than N relations from training", metavar="N"
    )
    feature_cache: str | None = option(
        None, "a directory that keeps a frozen encoder's hidden states for other runs", metavar="DIR"
    )
    disable_threshold_fitting: bool = option(False, "fit no decision threshold on the dev data")
    disable_pooled_dropout: bool = option(False, "on a CPU, draw each dropout mask independently, which is slower")
