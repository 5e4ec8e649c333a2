"""Training recipes, from which each architecture declares its own."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

ENTITY_MASK_RATE = 0.3


@dataclass(frozen=True)
class Recipe:
    """Default values for fields of `RelationTrainingArguments`, of the model's config and of `RelationProcessor`."""

    training: dict[str, Any]
    config: dict[str, Any] = field(default_factory=dict)
    processor: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PaperRecipe(Recipe):
    """A paper's settings. `frozen_training` overrides `training` if the encoder is frozen."""

    frozen_training: dict[str, Any] = field(default_factory=dict)

    def with_config(self, **fields: Any) -> Self:
        return replace(self, config=self.config | fields)


HAFIANE_RECIPE = PaperRecipe(
    training={
        "learning_rate": 3e-5,
        "num_train_epochs": 8,
        "per_device_train_batch_size": 32,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
    },
    frozen_training={"learning_rate": 1e-3, "num_train_epochs": 30},
    config={"average_layers": False},
    processor={"marker_style": "hafiane"},
)
HAFIANE_CONVOLUTION_CONFIG = {"kernel_sizes": [3], "channel_multiplier": 3}
HAFIANE_LSTM_CONFIG = {"lstm_dropout": 0.5}

PHAM_RECIPE = PaperRecipe(
    training={
        "learning_rate": 2e-5,
        "num_train_epochs": 10,
        "per_device_train_batch_size": 16,
        "seed": 77,
        "load_best_model_at_end": False,
    },
    # Pham only fine-tunes, at a rate too low for a head alone. This is Hafiane et al.'s rate for frozen encoders.
    frozen_training={"learning_rate": 1e-3},
    config={"average_layers": False},
    processor={"marker_style": "pham", "max_length": 384, "end_token": False},
)
