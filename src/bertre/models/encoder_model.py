"""The base classes of every architecture: an encoder, a head and a linear classifier."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from statistics import mean
from typing import Any, ClassVar, Protocol, Self, get_type_hints

import torch
from torch import Tensor, nn
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel, initialization
from transformers.utils import can_return_tuple

from bertre.decoding.objectives import create_objective
from bertre.decoding.thresholds import DecisionThresholds
from bertre.models import continuation
from bertre.models.base import PreTrainedRelationModel, RelationOutput
from bertre.models.concept_layers import encode_in_windows, pool_evidence
from bertre.models.configuration import RelationConfig
from bertre.models.encoder_loading import (
    adapt_encoder,
    build_encoder,
    get_max_positions,
    initialize_marker_embeddings,
    load_encoder,
)
from bertre.models.entity_tagger import EntityTagger
from bertre.models.layers import Head, PairBatch, PooledConvolution
from bertre.models.recipes import ENTITY_MASK_RATE, PaperRecipe
from bertre.processing.encoder_files import find_saved_architecture
from bertre.processing.processor import RelationProcessor
from bertre.runtime.devices import move_tensor
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike
from bertre.utils.pretrained import MODEL_TYPE_PREFIX, select_hub_options
from bertre.utils.validation import NonNegativeInt, PositiveFloat, PositiveInt, ProperFraction, validate_value

# The head's attention has a value for each slot and token, so a long document's slots are scored in parts.
_MAX_SLOT_TOKEN_PRODUCT, _MIN_SLOTS_PER_PART = 2**17, 256
# These encoders mix tokens outside attention: by convolution, pooling, a Fourier transform or landmarks.
_PADDING_SENSITIVE_MODEL_TYPES = ("canine", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso")


class EncoderRelationConfig(RelationConfig):
    """The fields that all architectures share.

    Args:
        encoder_config: The config of the encoder.
        encoder_name: The Hub id of the pretrained encoder, or None if it came from a directory.
        freeze_encoder: Whether training leaves the encoder's weights unchanged.
        average_layers: Whether the head reads the mean of all encoder layers instead of the last layer.
        temperature: The divisor of the logits. It is fitted on validation data after training.
        decision_thresholds: The minimum probability of a predicted label ("given"), and its minimum score between
            predicted entities ("predicted"), fitted on validation data. Without one, a label must be more probable
            than the negative label.
        dropout: The dropout probability in the head.
        entity_type_count: The number of entity types that the model predicts, which its processor determines.
        entity_size: The size of the entity tagger's span features.
        negative_label_id: The index of the negative label. The processor determines this and the fields below.
        multi_label: Whether a pair can have several labels.
        attribute_count: The number of attributes that the model predicts for a relation.
        concept_window_size: The number of tokens that a concept-level model encodes at once, or None at mention level.
    """

    sub_configs = {"encoder_config": AutoConfig}

    encoder_config: dict | PreTrainedConfig | None = None
    encoder_name: str | None = None
    freeze_encoder: bool = False
    average_layers: bool = False
    temperature: PositiveFloat = 1.0
    decision_thresholds: DecisionThresholds | None = None
    dropout: ProperFraction = 0.1
    entity_type_count: NonNegativeInt = 0
    entity_size: PositiveInt = 256
    negative_label_id: NonNegativeInt | None = None
    multi_label: bool = False
    attribute_count: NonNegativeInt = 0
    concept_window_size: PositiveInt | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        config_class: type = type(self)
        _validate_config_fields(config_class, {name: getattr(self, name) for name in _get_annotations(config_class)})
        if not isinstance(self.encoder_config, PreTrainedConfig):
            self.encoder_config = AutoConfig.for_model(**self.encoder_config or {"model_type": "bert"})
        super().__post_init__(**kwargs)

    @property
    def encoder_width(self) -> int:
        """The size of the encoder's hidden states."""
        return self.encoder_config.hidden_size  # type: ignore[union-attr]

    @property
    def is_padding_sensitive(self) -> bool:
        """Whether padding changes the encoder's states despite the attention mask."""
        return self.encoder_config.model_type in _PADDING_SENSITIVE_MODEL_TYPES  # type: ignore[union-attr]


class StateCache(Protocol):
    """A store for the outputs of a frozen encoder."""

    def get_hidden_states(
        self, input_ids: Tensor, mask: Tensor, encode: Callable[[Tensor, Tensor], Tensor], *, averaged: bool
    ) -> Tensor: ...


class EncoderRelationModel(PreTrainedRelationModel):
    """An encoder, a head that maps each pair to a feature vector, and a linear classifier.

    An architecture is a subclass that sets the class attributes.

    Args:
        config: The architecture's config.
        encoder: A pretrained encoder. By default one is built from `config.encoder_config`.

    Attributes:
        config_class: The architecture's config class.
        head_class: Builds the head from the config.
        citation: The source of the architecture, as Markdown for the model card.
        paper_recipe: The training settings of the architecture's paper, if it has one.
        marks_all_entities: Whether all pairs of a sentence are read from one sequence.
        has_final_dropout: Whether dropout precedes the classifier.
    """

    head_class: Callable[..., Head]
    paper_recipe: ClassVar[PaperRecipe | None] = None
    marks_all_entities: ClassVar[bool] = False
    has_final_dropout: ClassVar[bool] = True
    supports_gradient_checkpointing = True

    processor: RelationProcessor
    feature_cache: StateCache | None = None

    def __init__(self, config: EncoderRelationConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.encoder: PreTrainedModel = encoder or build_encoder(config.encoder_config)
        adapt_encoder(self.encoder)
        self.head = self.head_class(config)
        self.dropout = nn.Dropout(config.dropout if self.has_final_dropout else 0.0)
        self.classifier = nn.Linear(self.head.width, config.num_labels)
        self.entity_tagger = self._build_entity_tagger()
        self.attribute_classifier = self._build_attribute_classifier()
        self.post_init()
        self.encoder.requires_grad_(not config.freeze_encoder)

    def _build_entity_tagger(self) -> EntityTagger | None:
        config = self.config
        if not config.entity_type_count:
            return None
        return EntityTagger(
            config.encoder_width, config.entity_type_count, size=config.entity_size, dropout=config.dropout
        )

    def _build_attribute_classifier(self) -> nn.Linear | None:
        return nn.Linear(self.head.width, self.config.attribute_count) if self.config.attribute_count else None

    def _init_weights(self, module: nn.Module) -> None:
        """Scale weights by fan-in. With BERT's std of 0.02, narrow layers underfit."""
        super()._init_weights(module)
        if isinstance(module, nn.Linear):
            bound = module.in_features**-0.5
            initialization.uniform_(module.weight, -bound, bound)
        elif isinstance(module, PooledConvolution):
            bound = (module.taps.in_features * mean(module.kernel_sizes)) ** -0.5
            initialization.uniform_(module.taps.weight, -bound, bound)
        elif isinstance(module, nn.LSTM) and not self.config.freeze_encoder:
            # The default scale of `weight_ih_l0` attenuates the encoder's gradients.
            initialization.normal_(module.weight_ih_l0, std=3 * module.input_size**-0.5)

    @classmethod
    def from_encoder(
        cls,
        encoder: PathLike,
        *,
        processor: RelationProcessor,
        allow_pickle: bool = False,
        encoder_options: Mapping[str, Any] | None = None,
        **config_fields: Any,
    ) -> Self:
        """Create a model to train: a new head on a pretrained encoder, or the continuation of a bertre model.

        A bertre model keeps all its weights, and gains the labels and marker tokens that `processor` adds.

        Args:
            encoder: The directory or Hub id of a pretrained encoder, or of a bertre model of this architecture.
            processor: The result of `RelationProcessor.from_encoder` for the same `encoder`.
            allow_pickle: Accept an encoder that has only pickled weights.
            encoder_options: Passed to `from_pretrained`, such as `revision` and `attn_implementation`.
            **config_fields: Fields of the architecture's config. For a bertre model, only `freeze_encoder`,
                `temperature`, `decision_thresholds` and the dropout probabilities may differ from the saved ones.

        Returns:
            The model, in training mode.
        """
        _validate_config_fields(cls.config_class, config_fields)
        if len(labels := processor.schema.labels) < 2:
            raise BertreError(f"a classifier needs at least two labels; the training data has {format_names(labels)}")
        if "entity_type_count" in config_fields:
            raise BertreError('the processor determines `entity_type_count`; set `entities="predicted"` instead')
        if task_fields := config_fields.keys() & _get_task_fields(processor):
            raise BertreError(
                f"the processor determines {format_names(task_fields)}; set `level` or `multi_label` there"
            )
        options = dict(encoder_options or {})
        if (saved_architecture := find_saved_architecture(encoder, **options)) is not None:
            continuation.validate_unchanged("architecture", saved_architecture, cls.get_architecture_name(), encoder)
            return cls._continue_from(encoder, processor, options, config_fields).train()

        pretrained = load_encoder(encoder, allow_pickle=allow_pickle, options=options)
        processor = cls._bind_processor(processor, pretrained)
        initialize_marker_embeddings(pretrained, processor.get_marker_initializer_ids())
        # Without fine-tuning, the last layer is specialized for pretraining, and the lower ones add information.
        defaults = {
            "average_layers": config_fields.get("freeze_encoder", False),
            "encoder_name": None if Path(encoder).exists() else str(encoder),
        }
        config = cls.config_class(
            encoder_config=pretrained.config,
            attn_implementation=pretrained.config._attn_implementation,
            **_get_task_fields(processor) | defaults | config_fields,
        )
        model = cls(config, pretrained)
        model.processor = processor
        return model.train()

    @classmethod
    def _continue_from(
        cls, name_or_path: PathLike, processor: RelationProcessor, options: dict[str, Any], fields: dict[str, Any]
    ) -> Self:
        saved_config = cls.config_class.from_pretrained(name_or_path, **select_hub_options(options))
        continuation.validate_config_changes(saved_config, fields, name_or_path)
        model = cls.from_pretrained(name_or_path, **{"dtype": torch.float32} | options | fields)
        processor = cls._bind_processor(processor, model.encoder)
        continuation.validate_processor_changes(model.processor, processor, name_or_path)
        continuation.extend_marker_embeddings(model.encoder, model.processor, processor)
        continuation.extend_classifier(model.classifier, len(processor.schema.labels))
        model.config.update(_get_task_fields(processor))
        if model.attribute_classifier is None or not processor.schema.attributes:
            model.attribute_classifier = model._build_attribute_classifier()
        else:
            continuation.extend_classifier(model.attribute_classifier, len(processor.schema.attributes))
        if model.entity_tagger is None or processor.entity_task is None:
            model.entity_tagger = model._build_entity_tagger()
        else:
            continuation.extend_classifier(model.entity_tagger.classifier, 1 + len(processor.entity_task.types))
        model.processor = processor
        return model

    @classmethod
    def _bind_processor(cls, processor: RelationProcessor, encoder: PreTrainedModel) -> RelationProcessor:
        max_positions = get_max_positions(encoder)
        return processor.bind_to_model(mark_all_entities=cls.marks_all_entities, max_positions=max_positions)

    @classmethod
    def get_architecture_name(cls) -> str:
        """Get the name under which the architecture is registered.

        Returns:
            The value for `architecture`, such as "one-pass".
        """
        return cls.config_class.model_type.removeprefix(MODEL_TYPE_PREFIX)

    @classmethod
    def get_fine_tuning_settings(cls, *, given_pairs: bool) -> dict[str, Any]:
        """Get the architecture's part of the default recipe for an encoder that is not frozen.

        Args:
            given_pairs: Whether the model classifies given pairs, as opposed to generated ones.

        Returns:
            Fields of `RelationTrainingArguments`.
        """
        # Long names cause memorization, whereas an entity of one token is often a word that determines the label.
        masking = {"entity_mask_rate": ENTITY_MASK_RATE, "entity_mask_min_tokens": 2} if given_pairs else {}
        return {"num_train_epochs": 5} | masking

    def load_assets(self, name_or_path: PathLike, options: dict[str, Any]) -> None:
        super().load_assets(name_or_path, options)
        self.encoder.requires_grad_(not self.config.freeze_encoder)

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.get_input_embeddings()

    def resize_token_embeddings(self, *args: Any, **options: Any) -> nn.Module:
        return self.encoder.resize_token_embeddings(*args, **options)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.config.freeze_encoder:
            self.encoder.eval()
        return self

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        pair_spans: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        boundary_mask: Tensor | None = None,
        gold_entities: Tensor | None = None,
        targets: Tensor | None = None,
    ) -> RelationOutput:
        """Score each pair of each sequence or, without `pair_spans`, the likely entity spans.

        Args:
            input_ids: [batch, tokens], padded on the right.
            attention_mask: [batch, tokens].
            pair_spans: [batch, pairs, 4]: the half-open token ranges of head and tail, or zeros for padding. At
                concept level, a slot of zeros after a concept pair's mention pairs receives their pooled logits.
            labels: [batch, pairs]: label indices, or -100 for padding.
            num_items_in_batch: The number of labelled pairs and entities in the whole optimizer step.
            boundary_mask: [batch, tokens]: 1 where an entity can start, plus 2 where one can end.
            gold_entities: [batch, entities, 3]: the first token, the last token and the class, or zeros for padding.
            targets: [batch, pairs, labels + attributes]: probabilities to train on in place of `labels`.

        Returns:
            `logits` [batch, pairs, labels], and `loss` if `labels` is given. Without `pair_spans`, `spans` and their
            `logits`.
        """
        if self.training and pair_spans is not None and torch.is_grad_enabled():
            self._record_training_batch(input_ids, pair_spans)
        if self.feature_cache is None:
            states = self._encode_tokens(input_ids, attention_mask)
        else:
            averaged = self.config.average_layers
            states = self.feature_cache.get_hidden_states(
                input_ids, attention_mask, self._encode_tokens, averaged=averaged
            )
        entity_loss_sum: Tensor | float = 0.0
        if self.entity_tagger is not None and boundary_mask is not None:
            spans, span_logits, entity_loss_sum = self.entity_tagger(states, boundary_mask, gold_entities)
            if pair_spans is None:
                return RelationOutput(logits=span_logits, spans=spans)
        if pair_spans is None:
            raise BertreError("`forward` needs `pair_spans`, or `boundary_mask` if the model predicts entities")
        config, mask = self.config, attention_mask.bool()
        if config.concept_window_size is None:
            logits = self._score_slots(PairBatch(states, mask, pair_spans), config.temperature)
        else:
            logits = (
                self._score_concept_slots(states, mask, move_tensor(pair_spans, states.device)) / config.temperature
            )
        objective = create_objective(config.num_labels, config.negative_label_id, multi_label=config.multi_label)
        return RelationOutput.from_logits(
            logits, labels, num_items_in_batch, entity_loss_sum, objective=objective, targets=targets
        )

    def _score_slots(self, pairs: PairBatch, temperature: float = 1.0) -> Tensor:
        """Return [batch, slots, labels + attributes]."""
        features = self.dropout(self.head(pairs))
        with torch.autocast(features.device.type, enabled=False):  # In bf16, close logits would tie.
            features = features.to(self.classifier.weight.dtype)
            logits = self.classifier(features).float() / temperature
            if self.attribute_classifier is not None:
                logits = torch.cat([logits, self.attribute_classifier(features).float()], dim=-1)
        return pairs.to_grid(logits)

    def _score_concept_slots(self, states: Tensor, mask: Tensor, pair_spans: Tensor) -> Tensor:
        parts: Sequence[Tensor] = [pair_spans]
        if not torch.compiler.is_exporting():
            parts = pair_spans.split(max(_MAX_SLOT_TOKEN_PRODUCT // mask.numel(), _MIN_SLOTS_PER_PART), dim=1)
        logits = torch.cat([self._score_slots(PairBatch(states, mask, part)) for part in parts], dim=1)
        return pool_evidence(logits, pair_spans, self.config.negative_label_id)

    def _encode_tokens(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        if self.config.concept_window_size is None:
            return self._run_encoder(input_ids, attention_mask)
        return encode_in_windows(self._run_encoder, input_ids, attention_mask, self.config.concept_window_size)

    def _run_encoder(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        averaged = self.config.average_layers
        if not input_ids.is_cpu and _accepts_4d_mask(self.encoder.config):
            # transformers inspects the values of a 2D mask, which waits for the device.
            attention_mask = attention_mask.bool()[:, None, None].expand(-1, -1, input_ids.shape[1], -1)
        output = self.encoder(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=averaged)
        if not averaged:
            return output.last_hidden_state
        hidden_states = output.get("hidden_states") or output.decoder_hidden_states  # BART has a decoder.
        layers = [states for states in hidden_states if states.shape == output.last_hidden_state.shape]
        # In some encoders, such as ModernBERT, the scale of the states grows with depth.
        normalized = (nn.functional.layer_norm(states.float(), [self.config.encoder_width]) for states in layers)
        return reduce(torch.add, normalized) / len(layers)


def _accepts_4d_mask(config: PreTrainedConfig) -> bool:
    """Return True if the encoder passes a boolean mask [batch, 1, tokens, tokens] to every layer unchanged."""
    is_bidirectional = config.model_type in ("bert", "roberta", "xlm-roberta", "distilbert")
    return is_bidirectional and not getattr(config, "is_decoder", False) and config._attn_implementation == "sdpa"


def _get_task_fields(processor: RelationProcessor) -> dict[str, Any]:
    return {
        "id2label": dict(enumerate(processor.schema.labels)),
        "label2id": dict(processor.schema.label_ids),
        "entity_type_count": len(processor.entity_task.types) if processor.entity_task else 0,
        "negative_label_id": processor.schema.negative_id,
        "multi_label": processor.schema.multi_label,
        "attribute_count": len(processor.schema.attributes),
        "concept_window_size": processor.max_length if processor.schema.level == "concept" else None,
    }


@cache
def _get_annotations(config_class: type) -> dict[str, Any]:
    """Return the annotations of the fields that a user can set, without those that transformers declares."""
    annotations = get_type_hints(config_class, localns={"torch": torch}, include_extras=True)
    names = (field.name for field in dataclasses.fields(config_class))
    excluded_names = {"encoder_config", *RelationConfig.__dataclass_fields__}
    return {name: annotations[name] for name in names if name not in excluded_names}


def _validate_config_fields(config_class: type, fields: Mapping[str, Any]) -> None:
    annotations = _get_annotations(config_class)
    if unknown_names := fields.keys() - annotations.keys():
        raise BertreError(
            f"{config_class.__name__} has no field {format_names(unknown_names)}; it has {format_names(annotations)}"
        )
    for name, value in fields.items():
        validate_value(name, value, annotations[name])
