"""Refusal of training arguments and data that could not be honoured, before training starts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from msgspec import Meta
from transformers import TrainingArguments

from bertre.data.documents import Document
from bertre.models.encoder_model import EncoderRelationModel
from bertre.processing.processor import RelationProcessor
from bertre.training.description import get_record
from bertre.training.options import RelationTrainingOptions
from bertre.training.sampling import SamplingStrategy
from bertre.utils.errors import BertreError
from bertre.utils.validation import NonNegativeInt, PositiveInt, Probability, validate_value

EVALUATION_FIELDS = (
    "do_eval",
    "eval_steps",
    "eval_delay",
    "eval_on_start",
    "load_best_model_at_end",
    "metric_for_best_model",
    "greater_is_better",
)
"""The fields that need dev data."""

_NonNegativeFloat = Annotated[float, Meta(ge=0)]
_Seed = Annotated[int, Meta(ge=0, lt=2**32)]
_INHERITED_FIELD_TYPES: dict[str, Any] = {
    "per_device_train_batch_size": PositiveInt,
    "per_device_eval_batch_size": NonNegativeInt,
    "gradient_accumulation_steps": PositiveInt,
    "dataloader_num_workers": NonNegativeInt,
    "learning_rate": _NonNegativeFloat,
    "weight_decay": _NonNegativeFloat,
    "label_smoothing_factor": Probability,
    "seed": _Seed,
    "data_seed": _Seed | None,
    "train_sampling_strategy": SamplingStrategy,
}
_METRICS = ("f1", "entity_f1", "precision", "recall", "micro_f1", "macro_f1", "loss")
_SHARDING_CAUSE = "each process evaluates and saves a whole model; use data parallelism, the default of a launcher"
_UNSUPPORTED_FIELDS = {
    ("fsdp", "fsdp_config", "deepspeed", "parallelism_config"): _SHARDING_CAUSE,
    (
        "prediction_loss_only",
        "eval_do_concat_batches",
        "eval_use_gather_object",
        "eval_accumulation_steps",
        "batch_eval_metrics",
        "fp16_full_eval",
        "include_for_metrics",
    ): "evaluation scores whole documents, without the Trainer's evaluation loop",
    ("label_names", "length_column_name"): "examples are built from documents, not from columns",
    ("dataloader_drop_last",): "the last step of an epoch is padded, so that every example is used",
    ("optim_target_modules", "use_liger_kernel", "liger_kernel_config", "use_cache"): "it is for generative models",
    ("save_on_each_node",): "only the first process writes; put `output_dir` on a shared file system",
    ("enable_jit_checkpoint",): "checkpoints are saved at fixed intervals; set `save_steps` to save more often",
    ("hub_always_push",): "only the finished model is pushed",
}


def validate_inherited_fields(settings: Mapping[str, Any]) -> None:
    """Validate those of `settings` whose range `TrainingArguments` does not check."""
    for name, annotation in _INHERITED_FIELD_TYPES.items():
        if name in settings:
            validate_value(name, settings[name], annotation)


@contextmanager
def wrap_argument_errors() -> Iterator[None]:
    """Report an argument that transformers or torch refuses. For a missing package, some raise `RuntimeError`."""
    try:
        yield
    except (ValueError, ImportError, RuntimeError) as error:
        if isinstance(error, BertreError) or (isinstance(error, RuntimeError) and "install" not in str(error)):
            raise
        raise BertreError(f"cannot apply the training arguments: {' '.join(str(error).split())}") from error


def reject_unsupported_arguments(args: TrainingArguments) -> None:
    """Raise an error on a field that `RelationTrainer` does not support for any model."""
    for names, cause in _UNSUPPORTED_FIELDS.items():
        for name in names:
            if (getattr(args, name) or None) != (getattr(TrainingArguments, name, None) or None):
                raise BertreError(f"`{name}` is not supported: {cause}")
    for backend in ("FSDP", "DeepSpeed"):
        if os.environ.get(f"ACCELERATE_USE_{backend.upper()}", "").lower() in ("true", "1"):
            raise BertreError(f"the launcher enables {backend}, which is not supported: {_SHARDING_CAUSE}")
    validate_inherited_fields(vars(args))
    if args.hub_strategy != "end":
        raise BertreError('`hub_strategy` must be "end": only the finished model is pushed')


def validate_overrides(args: TrainingArguments, overrides: Mapping[str, Any]) -> None:
    """Raise an error on an override that another setting would leave without effect."""
    requirements = [
        *((name, args.eval_strategy != "no", '`eval_strategy` is "no"') for name in EVALUATION_FIELDS),
        ("eval_steps", args.eval_strategy == "steps", '`eval_strategy` is not "steps"'),
        ("save_steps", args.save_strategy == "steps", '`save_strategy` is not "steps"'),
        ("logging_steps", args.logging_strategy == "steps", '`logging_strategy` is not "steps"'),
        ("min_steps", args.max_steps <= 0, "`max_steps` is set"),
        ("entity_mask_min_tokens", getattr(args, "entity_mask_rate", 0) > 0, "`entity_mask_rate` is 0"),
    ]
    for name, has_effect, cause in requirements:
        if overrides.get(name) and not has_effect:
            raise BertreError(f"`{name}` has no effect, because {cause}; change one of them")


def validate_arguments(
    args: TrainingArguments,
    options: RelationTrainingOptions,
    model: EncoderRelationModel,
    *,
    has_dev_data: bool,
    has_custom_metrics: bool,
) -> None:
    """Raise an error on a field that cannot apply to this model, data or hardware."""
    if not has_dev_data and (args.eval_strategy != "no" or args.eval_on_start or args.load_best_model_at_end):
        raise BertreError(
            "evaluating during training needs dev data; set `validation_file` or `validation_split`, "
            "or in Python the trainer's eval_dataset"
        )
    metric = args.metric_for_best_model
    if metric and not has_custom_metrics and metric.removeprefix("eval_") not in _METRICS:
        raise BertreError(f"`metric_for_best_model` must be one of {', '.join(_METRICS)}, got {metric}")
    if args.n_gpu > 1:
        raise BertreError(
            f"with {args.n_gpu} GPUs in one process, DataParallel would multiply the batch size; start a process "
            "for each GPU with `accelerate launch`, or select one with CUDA_VISIBLE_DEVICES"
        )
    is_frozen, processor = model.config.freeze_encoder, model.processor
    conflicts = [
        (
            "num_train_epochs",
            args.max_steps == 0 or max(args.max_steps, args.num_train_epochs) <= 0,
            "no step would run",
        ),
        ("fp16", args.fp16 and args.device.type == "cpu", "it needs a GPU"),
        ("accelerator_config", args.accelerator_config.split_batches, "split_batches changes the global batch size"),
        (
            "metric_for_best_model",
            (metric or "").endswith("entity_f1") and not processor.entity_task,
            "entities are given",
        ),
        (
            "label_smoothing_factor",
            args.label_smoothing_factor and (processor.schema.multi_label or processor.schema.attributes),
            'it needs one label for each pair, and no attributes; set "multi_label": false and "attributes": [] in '
            "`schema`",
        ),
        ("feature_cache", options.feature_cache and not is_frozen, "it needs `freeze_encoder=True`"),
        ("entity_mask_rate", options.entity_mask_rate and is_frozen, "a frozen encoder's states are computed once"),
        ("neftune_noise_alpha", args.neftune_noise_alpha and is_frozen, "a frozen encoder's states are computed once"),
        ("lowest_rate_share", options.lowest_rate_share < 1 and is_frozen, "a frozen encoder has no learning rate"),
        (
            "entity_mask_rate",
            options.entity_mask_rate and processor.tokenizer.mask_token_id is None,
            "the tokenizer has no mask token",
        ),
        (
            "negative_rate",
            options.negative_rate < 1 and processor.schema.negative_label is None,
            "the schema has no negative label",
        ),
    ]
    for name, is_conflict, cause in conflicts:
        if is_conflict:
            raise BertreError(f"cannot apply `{name}`: {cause}")


def validate_processing_class(processing_class: object, processor: RelationProcessor) -> None:
    """Raise an error unless `processing_class` encodes text as the model's own `processor` does."""
    tokenizer = getattr(processing_class, "tokenizer", processing_class)
    is_equal = hasattr(tokenizer, "get_vocab") and tokenizer.get_vocab() == processor.tokenizer.get_vocab()
    if not is_equal or (
        isinstance(processing_class, RelationProcessor) and processing_class.to_dict() != processor.to_dict()
    ):
        raise BertreError(
            "`processing_class` differs from `model.processor`, which the model's labels and embeddings were built "
            "for; omit it, or pass it to `from_encoder` as `processor`"
        )


def validate_negatives(documents: Sequence[Document], model: EncoderRelationModel) -> None:
    """Raise an error if a model that generates its own pairs would never have been trained on a negative one."""
    schema, protocol = model.processor.schema, model.processor.protocol
    previous_data = get_record(model).get("data", {})
    if protocol.candidates == "annotated" or previous_data.get("protocol") == "all":
        return
    for document in documents:
        if (document.relations is not None or document.concept_level) and not protocol.has_given_pairs(document):
            return
        labels = {relation.label for relation in document.relations or () if relation.label}
        if schema.negative_label in {schema.label_to_group.get(label, label) for label in labels}:
            return
    raise BertreError(
        '`candidates="all"` needs negative pairs, but the training data has only given pairs, and none has the '
        f'label {schema.negative_label}; set `candidates="annotated"`, or add exhaustively annotated documents'
    )
