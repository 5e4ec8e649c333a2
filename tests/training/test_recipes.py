"""The settings of each recipe."""

import pytest

from bertre import BertreError
from bertre.models.registry import ARCHITECTURES
from bertre.training.masking import mask_entities
from bertre.training.recipes import get_recipe

HAFIANE_CONFIGS = {
    "mlp": {},
    "bilstm": {"lstm_dropout": 0.5},
    "mcnn": {"kernel_sizes": [3], "channel_multiplier": 3},
    "segmcnn": {"kernel_sizes": [3], "channel_multiplier": 3},
    "bilstm-mcnn-linear": {"kernel_sizes": [3], "channel_multiplier": 3, "lstm_dropout": 0.5},
    "bilstm-mcnn-parallel": {"kernel_sizes": [3], "channel_multiplier": 3, "lstm_dropout": 0.5},
}


@pytest.mark.parametrize("architecture", HAFIANE_CONFIGS)
def test_hafiane_recipe(architecture):
    for frozen, expected in ((False, (3e-5, 8)), (True, (1e-3, 30))):
        recipe = get_recipe("paper", architecture, frozen=frozen)
        assert (recipe.training["learning_rate"], recipe.training["num_train_epochs"]) == expected
        assert recipe.config == HAFIANE_CONFIGS[architecture] | {"average_layers": False}
        assert recipe.processor == {"marker_style": "hafiane"}


@pytest.mark.parametrize("architecture", ["rbert", "entity-start"])
def test_pham_recipe_raises_the_learning_rate_for_a_frozen_encoder(architecture):
    assert get_recipe("paper", architecture, frozen=False).training["learning_rate"] == 2e-5
    assert get_recipe("paper", architecture, frozen=True).training["learning_rate"] == 1e-3


@pytest.mark.parametrize(
    ("name", "architecture", "message"),
    [("paper", "one-pass", "no paper recipe"), ("best", "mlp", "default, paper"), ("default", "cnn", "`architecture`")],
)
def test_unknown_recipe_is_refused(name, architecture, message):
    with pytest.raises(BertreError, match=message):
        get_recipe(name, architecture, frozen=False)


@pytest.mark.parametrize(("encoder_width", "expected"), [(384, (2.5e-4, 5e-4)), (768, (9e-5, 3e-4))])
def test_learning_rates_depend_on_the_encoder_width(encoder_width, expected):
    training = get_recipe("default", "mlp", frozen=False, encoder_width=encoder_width).training
    assert (training["learning_rate"], training["head_learning_rate"]) == expected


@pytest.mark.parametrize(
    ("architecture", "processing", "frozen", "expected_fields"),
    [
        ("one-pass", {}, False, {"entity_mask_rate", "entity_type_mask_rate"}),
        ("one-pass", {}, True, {"entity_type_mask_rate"}),
        ("one-pass", {"marker_style": "special"}, False, {"entity_mask_rate"}),
        ("mlp", {}, False, set()),
        ("mlp", {"marker_style": "typed"}, False, {"entity_type_mask_rate"}),
        ("mlp", {"candidates": "annotated"}, False, {"entity_mask_rate", "entity_mask_min_tokens"}),
    ],
)
def test_default_masking(build_model, architecture, processing, frozen, expected_fields):
    processor = build_model(architecture, processing=processing).processor
    training = get_recipe("default", architecture, frozen=frozen, processor=processor).training
    assert {name for name in training if "mask" in name} == expected_fields


def test_tokenizer_without_a_mask_token_gets_no_entity_masking(build_model):
    processor = build_model("mlp", processing={"candidates": "annotated"}).processor
    processor.tokenizer.mask_token = None
    assert not any("mask" in name for name in get_recipe("default", "mlp", frozen=False, processor=processor).training)
    with pytest.raises(BertreError, match="no mask token"):
        mask_entities({}, processor.tokenizer.mask_token_id, 0.3)


def test_every_architecture_has_a_citation():
    assert all(model_class.citation for model_class in ARCHITECTURES.values())
