"""Selection of the settings that a model trains with by default. Importing this module loads no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from bertre.utils.errors import BertreError
from bertre.utils.validation import validate_value

if TYPE_CHECKING:
    from bertre.models.recipes import Recipe
    from bertre.processing.processor import RelationProcessor

RecipeName = Literal["default", "paper"]

_BASE_WIDTH, _BASE_LEARNING_RATE = 768, 9e-5
_MIN_HEAD_LEARNING_RATE = 3e-4
_ENTITY_TYPE_MASK_RATE = 0.2
# A concept-level example is a whole document.
_CONCEPT_SETTINGS = {"per_device_train_batch_size": 4, "num_train_epochs": 15}


def get_recipe(
    name: RecipeName,
    architecture: str,
    *,
    frozen: bool,
    encoder_width: int = _BASE_WIDTH,
    processor: RelationProcessor | None = None,
) -> Recipe:
    """Return the recipe `name` of `architecture`. Only `Recipe.training` depends on `encoder_width` and `processor`."""
    from bertre.models.recipes import Recipe
    from bertre.models.registry import get_architecture_class

    validate_value("recipe", name, RecipeName)
    model_class = get_architecture_class(architecture)
    if name == "paper":
        if (paper := model_class.paper_recipe) is None:
            raise BertreError(f"{architecture} has no paper recipe; choose another `architecture`, or omit `recipe`")
        paper_training = paper.training | (paper.frozen_training if frozen else {})
        return Recipe(paper_training | {"disable_threshold_fitting": True}, {**paper.config}, {**paper.processor})

    training = {"warmup_steps": 0.1, "weight_decay": 0.01, "per_device_train_batch_size": 16, "min_steps": 400}
    if processor is not None and processor.has_typed_markers and processor.entity_task is None:
        training["entity_type_mask_rate"] = _ENTITY_TYPE_MASK_RATE
    concept_settings = _CONCEPT_SETTINGS if processor is not None and processor.schema.level == "concept" else {}
    if frozen:
        training |= {"learning_rate": 1e-3, "num_train_epochs": 20, "per_device_train_batch_size": 32}
        return Recipe(training | concept_settings)
    given_pairs = processor is not None and processor.protocol.candidates == "annotated"
    training |= _get_learning_rates(encoder_width) | model_class.get_fine_tuning_settings(given_pairs=given_pairs)
    if processor is not None and processor.tokenizer.mask_token_id is None:
        training.pop("entity_mask_rate", None)
        training.pop("entity_mask_min_tokens", None)
    return Recipe(training | concept_settings)


def _get_learning_rates(encoder_width: int) -> dict[str, Any]:
    """Narrow encoders need higher learning rates, at which wide ones diverge."""
    learning_rate = float(f"{_BASE_LEARNING_RATE * min(_BASE_WIDTH / encoder_width, 4) ** 1.5:.2g}")
    head_learning_rate = max(_MIN_HEAD_LEARNING_RATE, 2 * learning_rate)
    return {"learning_rate": learning_rate, "lowest_rate_share": 0.25, "head_learning_rate": head_learning_rate}
