"""Selection of a pretrained encoder, and reading of its configuration."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bertre.data.documents import Document
from bertre.processing.normalization import depends_on_accents, sample_words
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, read_json
from bertre.utils.pretrained import CONFIG_FILE, MODEL_TYPE_PREFIX, find_file, select_hub_options, wrap_library_errors

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

logger = logging.getLogger(__name__)

DEFAULT_ENCODER = "google-bert/bert-base-uncased"
MULTILINGUAL_ENCODER = "google-bert/bert-base-multilingual-cased"

_BERT_CONFIG_KEYS = {"hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size"}


def select_default_encoder(documents: Sequence[Document]) -> str:
    """Return `DEFAULT_ENCODER`, unless it would remove accents that the training `documents` depend on."""
    if depends_on_accents(sample_words(documents)):
        logger.info(f"The training text is accented, so the default `model_name_or_path` is {MULTILINGUAL_ENCODER}.")
        return MULTILINGUAL_ENCODER
    return DEFAULT_ENCODER


def find_saved_architecture(name_or_path: PathLike, **options: Any) -> str | None:
    """Return the architecture of a bertre model that can be trained further, or None for a plain encoder."""
    fields = _read_config_fields(name_or_path, options)
    model_type = str(fields.get("model_type"))
    if not model_type.startswith(MODEL_TYPE_PREFIX):
        return None
    if "encoder_config" not in fields:
        raise BertreError(
            f"{name_or_path} is an ensemble or an export ({model_type}), which cannot be trained; "
            "continue from a model that it was made from"
        )
    return model_type.removeprefix(MODEL_TYPE_PREFIX)


def load_encoder_config(name_or_path: PathLike, options: Mapping[str, Any]) -> PreTrainedConfig:
    """Load an encoder's config, including one that predates the "model_type" key."""
    from transformers import AutoConfig

    fields = _read_config_fields(name_or_path, options)
    with wrap_library_errors(f"cannot load the config of {name_or_path}"):
        if "model_type" not in fields:
            return AutoConfig.for_model(_infer_model_type(name_or_path, fields), **fields)
        trust_remote_code = options.get("trust_remote_code", False)
        return AutoConfig.from_pretrained(
            name_or_path, trust_remote_code=trust_remote_code, **select_hub_options(options)
        )


def _read_config_fields(name_or_path: PathLike, options: Mapping[str, Any]) -> dict[str, Any]:
    with wrap_library_errors(f"cannot load {name_or_path}"):
        path = find_file(name_or_path, CONFIG_FILE, **select_hub_options(options))
    if path is None or not isinstance(fields := read_json(path), dict):
        raise BertreError(f"{name_or_path} has no valid config.json; expected a model's directory or Hub id")
    return fields


def _infer_model_type(name_or_path: PathLike, fields: Mapping[str, Any]) -> str:
    """Use the class that "architectures" names, and otherwise BERT. Wrong weights are refused when they load."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES, MODEL_MAPPING_NAMES

    for class_names in (MODEL_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES):
        for model_type, class_name in class_names.items():
            if class_name in (fields.get("architectures") or ()):
                return model_type
    if fields.keys() >= _BERT_CONFIG_KEYS:
        return "bert"
    raise BertreError(f'the config.json of {name_or_path} has no "model_type"; add one, such as "model_type": "bert"')
