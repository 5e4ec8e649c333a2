"""`TrainingArguments` with bertre's fields, and their resolution from a recipe and the user's overrides."""

from __future__ import annotations

import os
from argparse import SUPPRESS
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from transformers import HfArgumentParser, TrainingArguments

from bertre.models.encoder_model import EncoderRelationModel
from bertre.runtime.devices import has_accelerator, has_native_bf16
from bertre.training.options import RelationTrainingOptions
from bertre.training.recipes import RecipeName, get_recipe
from bertre.training.validation import EVALUATION_FIELDS, reject_unsupported_arguments, validate_overrides
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike
from bertre.utils.validation import validate_fields

_DEFAULT_STEP_INTERVAL = 500
# An adapter starts at zero and has few parameters, so it needs a higher rate than the weights that it replaces.
_LORA_LEARNING_RATE_FACTOR = 5
# Overriding the key also resets the recipe's value for the field that was tuned together with it.
_DEPENDENT_FIELDS = {
    "num_train_epochs": "min_steps",
    "max_steps": "min_steps",
    "learning_rate": "lowest_rate_share",
    "entity_mask_rate": "entity_mask_min_tokens",
}


@dataclass
class RelationTrainingArguments(RelationTrainingOptions, TrainingArguments):
    """`transformers.TrainingArguments` with the fields below. `for_model` fills them in from a recipe.

    Three inherited fields have other defaults: `per_device_eval_batch_size=0` batches by token count,
    `train_sampling_strategy` is `"group_by_length"`, and `hub_strategy` is `"end"`.

    Args:
        head_learning_rate: The learning rate of the head. None means `learning_rate`.
        lowest_rate_share: The embeddings' fraction of `learning_rate`, which rises to 1 in the top layer.
        min_steps: Train for up to six times `num_train_epochs` to reach this many steps.
        early_stopping_patience: Stop after this many evaluations without a better `metric_for_best_model`.
        lora_rank: Train LoRA adapters of this rank on the encoder's linear layers, and merge them at the end.
        negative_rate: The fraction of negative pairs to train on.
        entity_mask_rate: The probability that an entity's tokens are masked in a training step.
        entity_mask_min_tokens: Mask only entities of at least this many tokens.
        entity_type_mask_rate: The fraction of each epoch's examples whose entity types are removed.
        max_relations_per_sentence: Exclude sentences with more relations than this from training.
        feature_cache: A directory that keeps a frozen encoder's hidden states for other runs.
        disable_threshold_fitting: Fit no decision threshold on the dev data.
        disable_pooled_dropout: On a CPU, draw each dropout mask independently, which is slower.
    """

    per_device_eval_batch_size: int = field(default=0, metadata={"help": "Sequences per batch; 0 is automatic."})
    train_sampling_strategy: str = field(default="group_by_length", metadata={"help": "The order of the examples."})
    hub_strategy: str = field(default="end", metadata={"help": "Only a finished model is pushed."})

    def __post_init__(self) -> None:
        self.feature_cache = self.feature_cache and os.fspath(self.feature_cache)
        validate_fields(self, RelationTrainingOptions)
        reject_unsupported_arguments(self)
        self._evaluation_settings: dict[str, Any] = {}
        super().__post_init__()

    @property
    def n_gpu(self) -> int:
        """At most 1. With more, `Trainer` would use `DataParallel` and multiply the recipe's batch size."""
        return min(super().n_gpu, 1)

    @classmethod
    def for_model(
        cls, model: EncoderRelationModel, output_dir: PathLike, *, recipe: RecipeName = "default", **overrides: Any
    ) -> Self:
        """Return the arguments of a recipe for `model` on this hardware.

        If `RelationTrainer` gets an `eval_dataset`, it evaluates after each epoch and keeps the one with the best F1.

        Args:
            model: The model to train.
            output_dir: The directory for checkpoints and for `save_model`.
            recipe: `"default"` for the tuned hyperparameters, or `"paper"` for those of the architecture's paper.
            **overrides: Fields of this class, which take precedence over the recipe.

        Returns:
            The arguments, for `RelationTrainer`.

        Example:
            >>> from bertre import AutoModelForRelationClassification, RelationTrainingArguments
            >>> model = AutoModelForRelationClassification.from_encoder("encoder", "train.jsonl")
            >>> arguments = RelationTrainingArguments.for_model(model, "out", num_train_epochs=2)
            >>> arguments.num_train_epochs, arguments.per_device_train_batch_size
            (2, 16)
        """
        config = model.config
        recipe_settings = get_recipe(
            recipe,
            config.architecture,
            frozen=config.freeze_encoder,
            encoder_width=config.encoder_width,
            processor=model.processor,
        ).training
        if recipe == "default" and (overrides.get("lora_rank") or hasattr(model, "peft_config")):
            recipe_settings["learning_rate"] *= _LORA_LEARNING_RATE_FACTOR
        omitted = {dependent for name, dependent in _DEPENDENT_FIELDS.items() if name in overrides}
        if model.processor.tokenizer.mask_token_id is None:
            omitted.add("entity_mask_rate")
        settings: dict[str, Any] = {
            "output_dir": os.fspath(output_dir),
            "ddp_find_unused_parameters": False,
            "disable_tqdm": False,
        }
        settings |= _get_device_settings(overrides) | _get_interval_settings(overrides)
        settings |= {name: value for name, value in recipe_settings.items() if name not in omitted} | overrides
        evaluation_settings = _get_evaluation_settings(settings)
        if _requires_evaluation(overrides):
            settings |= evaluation_settings
        try:
            arguments = cls(**settings)
        except (TypeError, ValueError, ImportError) as error:
            raise BertreError(str(error)) from error
        validate_overrides(arguments, overrides)
        if "eval_strategy" not in settings:
            arguments._evaluation_settings = evaluation_settings
        return arguments

    def _enable_evaluation(self) -> Self:
        """Return the arguments with the settings that `for_model` defers until there is dev data."""
        is_deferred = self._evaluation_settings and self.eval_strategy == "no"
        return replace(self, **self._evaluation_settings) if is_deferred else self


def resolve_arguments(
    args: TrainingArguments | PathLike, model: EncoderRelationModel, *, has_dev_data: bool
) -> TrainingArguments:
    """Return the arguments to train `model` with. `args` may be an output directory."""
    if not isinstance(args, TrainingArguments):
        args = RelationTrainingArguments.for_model(model, args)
    if isinstance(args, RelationTrainingArguments):
        return args._enable_evaluation() if has_dev_data else args
    # The stock defaults of these fields cannot be told from explicit values, so they select bertre's defaults.
    args = copy(args)
    for name in ("train_sampling_strategy", "hub_strategy"):
        if getattr(args, name) == getattr(TrainingArguments, name):
            setattr(args, name, getattr(RelationTrainingArguments, name))
    reject_unsupported_arguments(args)
    return args


def parse_training_arguments(argv: list[str]) -> dict[str, Any]:
    """Return the fields of `TrainingArguments` that `argv` sets, and no others."""
    parser = HfArgumentParser(TrainingArguments, prog="bertre", usage=SUPPRESS, add_help=False, allow_abbrev=False)
    for action in parser._actions:
        action.default = SUPPRESS
        if action.dest == "hub_private_repo":
            action.nargs, action.const = "?", True
    return vars(parser.parse_args(argv))


def _get_device_settings(overrides: dict[str, Any]) -> dict[str, Any]:
    use_cpu = bool(overrides.get("use_cpu")) or not has_accelerator()
    device = torch.device("cpu") if use_cpu else torch.accelerator.current_accelerator()
    bf16 = device is not None and has_native_bf16(device) and not overrides.get("fp16")
    return {"use_cpu": use_cpu, "bf16": bf16, "dataloader_pin_memory": not use_cpu}


def _get_interval_settings(overrides: dict[str, Any]) -> dict[str, Any]:
    """Save and log once per epoch, unless an override asks for an interval in steps."""
    settings: dict[str, Any] = {
        "save_strategy": "epoch",
        "save_total_limit": 1,
        "logging_strategy": "steps" if "logging_steps" in overrides else "epoch",
    }
    if _uses_step_intervals(overrides):
        interval = overrides.get("eval_steps") or _DEFAULT_STEP_INTERVAL
        settings |= {"save_strategy": "steps", "save_steps": interval}
    return settings


def _get_evaluation_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Evaluate whenever a checkpoint is saved, and load the best one at the end."""
    strategy = settings.get("eval_strategy", "steps" if _uses_step_intervals(settings) else "epoch")
    defaults = {
        "eval_strategy": strategy,
        "eval_steps": settings.get("save_steps") if strategy == "steps" else None,
        "metric_for_best_model": None if strategy == "no" else "f1",
        "load_best_model_at_end": strategy != "no" and settings["save_strategy"] in (strategy, "best"),
    }
    return {name: settings.get(name, value) for name, value in defaults.items()}


def _uses_step_intervals(settings: dict[str, Any]) -> bool:
    return any(
        settings.get(f"{name}_strategy") == "steps" or settings.get(f"{name}_steps") for name in ("eval", "save")
    )


def _requires_evaluation(overrides: dict[str, Any]) -> bool:
    return (
        any(overrides.get(name) for name in ("eval_strategy", "early_stopping_patience", *EVALUATION_FIELDS))
        or overrides.get("save_strategy") == "best"
        or overrides.get("lr_scheduler_type") in ("reduce_lr_on_plateau", "greedy")
    )
