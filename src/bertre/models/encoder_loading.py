"""Loading of pretrained encoders, and the differences between encoder families."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoModel,
    AutoModelForTextEncoding,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, WEIGHTS_INDEX_NAME, WEIGHTS_NAME
from transformers.utils import logging as transformers_logging

from bertre.processing.encoder_files import load_encoder_config
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike, read_json
from bertre.utils.pretrained import find_file, select_hub_options, wrap_library_errors

_MARKER_NOISE_SCALE = 0.1


def load_pretrained(
    auto_class: Any, name_or_path: PathLike, *, allow_pickle: bool = False, **options: Any
) -> PreTrainedModel:
    """Load a third-party model with a transformers auto class, from the requested revision's own files.

    If a Hub repository has no safetensors file, transformers posts its id to a conversion service and may load the
    weights of a pull request. This function does neither. `options` go to `from_pretrained`.
    """
    options = {"trust_remote_code": False, **options}
    if "config" not in options:
        options["config"] = load_encoder_config(name_or_path, options)
    # transformers applies config fields among the options only if it loads the config itself.
    config_fields = [name for name in options if name != "dtype" and hasattr(options["config"], name)]
    options["config"].update({name: options.pop(name) for name in config_fields})
    with wrap_library_errors(f"cannot load {name_or_path}"), _suppress_transformers_warnings():
        source, options["use_safetensors"] = _resolve_weights(name_or_path, allow_pickle, select_hub_options(options))
        if not options["use_safetensors"]:
            options.pop("subfolder", None)  # `source` includes it.
        model, loading_info = auto_class.from_pretrained(source, output_loading_info=True, **options)
    if missing_keys := [key for key in loading_info["missing_keys"] if "pooler" not in key]:
        raise BertreError(f"{name_or_path} has no weights for {format_names(missing_keys, 3)}, which would be random")
    return model


def load_encoder(name_or_path: PathLike, *, allow_pickle: bool, options: Mapping[str, Any]) -> PreTrainedModel:
    """Load a pretrained text encoder in fp32, or raise an error if the model cannot serve as one."""
    config = load_encoder_config(name_or_path, options)
    options = {"dtype": torch.float32, "config": config, **options}
    encoder = load_pretrained(_get_auto_class(config), name_or_path, allow_pickle=allow_pickle, **options)
    encoder.config.name_or_path = ""  # A checkpoint may be shared, so it contains no local path.
    _validate_encoder(encoder, name_or_path)
    return encoder


def build_encoder(config: PreTrainedConfig) -> PreTrainedModel:
    """Create the encoder of `config` without pretrained weights."""
    return _get_auto_class(config).from_config(config)


def adapt_encoder(encoder: PreTrainedModel) -> None:
    """Remove the pooler, and make DeBERTa v1 work under autocast. No other weight changes."""
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None  # No head uses it, and DDP rejects parameters that get no gradient.
    if encoder.config.model_type == "deberta":
        # It masks its attention scores with the fp32 minimum, which overflows in half precision. The optional
        # `head_logits_proj` is applied to the scores immediately before that.
        for layer in encoder.encoder.layer:
            layer.attention.self.head_logits_proj = layer.attention.self.head_logits_proj or _UpcastUnderAutocast()


class _UpcastUnderAutocast(torch.nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        return scores.float() if torch.is_autocast_enabled(scores.device.type) else scores


def get_max_positions(encoder: PreTrainedModel) -> int | None:
    """Return the maximum sequence length, or None if positions are relative (XLNet reports -1, T5 nothing)."""
    position_count = getattr(encoder.config, "max_position_embeddings", None) or 0
    if position_count <= 0:
        return None
    # RoBERTa and its relatives number positions from `padding_idx + 1`.
    padding_index = getattr(getattr(encoder, "embeddings", None), "padding_idx", None)
    return position_count if padding_index is None else position_count - padding_index - 1


def reserve_embeddings(encoder: PreTrainedModel, token_ids: Iterable[int]) -> torch.Tensor:
    """Return the input embedding matrix, enlarged if necessary to have a row for each of `token_ids`."""
    if (row_count := max(token_ids, default=0) + 1) > encoder.get_input_embeddings().num_embeddings:
        encoder.resize_token_embeddings(row_count, mean_resizing=False)
    return encoder.get_input_embeddings().weight


@torch.no_grad()
def initialize_marker_embeddings(encoder: PreTrainedModel, initializer_ids: Mapping[int, list[int]]) -> None:
    """Set each marker's embedding to the mean of a bracket's and of its type's words."""
    weight = reserve_embeddings(encoder, initializer_ids)
    generator = torch.Generator().manual_seed(0)  # Fixed, so that runs on a frozen encoder can share cached states.
    for token_id, (bracket_id, *word_ids) in initializer_ids.items():
        mean = (weight[bracket_id] + weight[word_ids].mean(0)) / 2 if word_ids else weight[bracket_id]
        # The noise distinguishes markers whose initializers are all the unknown token.
        weight[token_id] = mean + _MARKER_NOISE_SCALE * mean.std() * torch.randn(mean.shape, generator=generator)


def _get_auto_class(config: PreTrainedConfig) -> Any:
    """For T5 and its relatives, `AutoModelForTextEncoding` omits the decoder."""
    return AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel


def _resolve_weights(name_or_path: PathLike, allow_pickle: bool, hub_options: dict[str, Any]) -> tuple[PathLike, bool]:
    """Return what to load and whether it is safetensors. Pickled weights load from their local directory."""
    if any(find_file(name_or_path, name, **hub_options) for name in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)):
        return name_or_path, True
    if not allow_pickle:
        raise BertreError(
            f"{name_or_path} has no safetensors weights; if it has pickled ones that you trust, "
            "pass `allow_pickle=True`"
        )
    if path := find_file(name_or_path, WEIGHTS_NAME, **hub_options):
        return path.parent, False
    if (path := find_file(name_or_path, WEIGHTS_INDEX_NAME, **hub_options)) is None:
        raise BertreError(f"{name_or_path} has neither {SAFE_WEIGHTS_NAME} nor {WEIGHTS_NAME}")
    for shard_name in set(read_json(path)["weight_map"].values()):
        find_file(name_or_path, shard_name, **hub_options)
    return path.parent, False


@torch.no_grad()
def _validate_encoder(encoder: PreTrainedModel, name_or_path: PathLike) -> None:
    """Run one short sequence, since no config field says which inputs a model requires."""
    input_ids = torch.zeros(1, 16, dtype=torch.long, device=encoder.device)
    failure = f"{name_or_path} ({type(encoder).__name__}) is not a text encoder with one state for each token"
    try:
        with _suppress_transformers_warnings():
            states = encoder(input_ids=input_ids, attention_mask=torch.ones_like(input_ids)).last_hidden_state
        expected_shape = (*input_ids.shape, encoder.config.hidden_size)
    except (AttributeError, TypeError, ValueError) as error:
        raise BertreError(f"{failure}: {error}; use an encoder such as BERT or RoBERTa") from error
    if states.shape != expected_shape:
        raise BertreError(f"{failure}: expected states of shape {expected_shape}, got {tuple(states.shape)}")


@contextmanager
def _suppress_transformers_warnings() -> Iterator[None]:
    """The loading report lists the unused pretraining head as if it were an error."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
