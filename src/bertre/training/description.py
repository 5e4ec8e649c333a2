"""Descriptions of a training run: the record for the model card, and the fingerprint for resuming."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import SchedulerType, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME

from bertre.data.documents import Document
from bertre.data.report import format_count
from bertre.models.encoder_model import EncoderRelationModel
from bertre.models.record import ModelRecord
from bertre.runtime.hashing import hash_weights
from bertre.tasks.coverage import CAUSE_DESCRIPTIONS
from bertre.tasks.entities import ENTITY_CAUSE_DESCRIPTIONS, has_entity_annotation
from bertre.tasks.inspection import inspect_documents
from bertre.training.dataset import TrainingDataset
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import read_json
from bertre.utils.fingerprint import Fingerprint, compute_fingerprint, hash_json
from bertre.utils.pretrained import CONFIG_FILE

logger = logging.getLogger(__name__)

_DURATION_SETTINGS = ("num_train_epochs", "max_steps")
_RECORDED_SETTINGS = (
    "learning_rate",
    "lowest_rate_share",
    "head_learning_rate",
    *_DURATION_SETTINGS,
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "world_size",
    "warmup_steps",
    "weight_decay",
    "max_grad_norm",
    "negative_rate",
    "entity_mask_rate",
    "entity_mask_min_tokens",
    "entity_type_mask_rate",
    "seed",
    "bf16",
)
# These do not affect what is learned, so they may change when a run resumes.
_INCIDENTAL_ARGUMENT_PREFIX = re.compile(
    "output_dir|feature_cache|resume_|save_|do_|hub_|push_to_hub|log|report_to|run_name|project|trackio_|disable_tqdm"
    "|dataloader_|ddp_|local_rank|per_device_eval_|skip_memory_metrics"
)
_INCIDENTAL_MODEL_FIELDS = ("_name_or_path", "transformers_version", "format_version", "architectures", "record")


def create_record(model: EncoderRelationModel, args: TrainingArguments, documents: Sequence[Document]) -> ModelRecord:
    """Return the record of training `model` on `documents`. The scores of any earlier training are dropped."""
    data = inspect_documents(documents, model.processor.schema, model.processor.protocol)
    return {"dataset": None, "data": dict(data), "settings": get_recorded_settings(args)}


def get_record(model: EncoderRelationModel) -> ModelRecord:
    return model.config.record or {}


def get_recorded_settings(args: TrainingArguments) -> dict[str, Any]:
    settings = {name: value for name in _RECORDED_SETTINGS if (value := getattr(args, name, None)) not in (None, -1)}
    return settings | {"lr_scheduler_type": SchedulerType(args.lr_scheduler_type).value}


def log_training_data(model: EncoderRelationModel, documents: Sequence[Document]) -> None:
    data = get_record(model)["data"]
    logger.info(
        f"Training {model.config.architecture} on {format_count(data['candidates'], 'pair')} from "
        f"{format_count(data['documents'], 'document')}. Candidates: {data['protocol']}. "
        f"Negative label: {data['negative_label']}."
    )
    for cause, count in data["missed_by_cause"].items():
        logger.info(f"{format_count(count, 'gold relation')} cannot be predicted: {CAUSE_DESCRIPTIONS[cause]}.")
    if model.processor.entity_task is None:
        return
    annotated = list(filter(has_entity_annotation, documents))
    if skipped_count := len(documents) - len(annotated):
        cause = "not all entities are listed with types"
        logger.info(f"The entity tagger does not train on {format_count(skipped_count, 'document')}: {cause}.")
    for cause, count in model.processor.create_entity_feature_builder().count_misses(annotated).items():
        logger.info(f"{format_count(count, 'gold entity')} cannot be predicted: {ENTITY_CAUSE_DESCRIPTIONS[cause]}.")


def compute_run_fingerprint(
    model: EncoderRelationModel,
    args: TrainingArguments,
    dataset: TrainingDataset,
    dev_documents: Sequence[Document] | None,
) -> Fingerprint:
    """Hash everything that determines the trained model: resolved settings, data and initial weights."""
    model_fields = model.config.to_dict() | model.processor.to_dict()
    return compute_fingerprint(
        {name: value for name, value in model_fields.items() if name not in _INCIDENTAL_MODEL_FIELDS}
        | {name: value for name, value in args.to_dict().items() if not _INCIDENTAL_ARGUMENT_PREFIX.match(name)}
        | {
            "process count": args.world_size,
            "initial weights": hash_weights(model),
            "training data": hash_json(dataset.examples),
            "dev data": hash_json(document.to_dict() for document in dev_documents or ()),
        }
    )


def validate_resumed_checkpoint(checkpoint: Path, model: EncoderRelationModel) -> None:
    """Raise an error unless `checkpoint` has the architecture, labels and recorded settings of `model`.

    `Trainer` restores the checkpoint's learning rates, so it would ignore new ones. Only the duration may differ.
    """
    if not all((checkpoint / name).is_file() for name in (TRAINER_STATE_NAME, CONFIG_FILE)):
        raise BertreError(f"`resume_from_checkpoint` ({checkpoint}) is not a complete checkpoint directory")
    saved, current = map(_get_resume_settings, (read_json(checkpoint / CONFIG_FILE), model.config.to_dict()))
    names = (saved.keys() & current.keys()).difference(_DURATION_SETTINGS)
    if changed := [name for name in names if saved[name] != current[name]]:
        raise BertreError(
            f"{checkpoint} was trained with other settings ({format_names(changed, 5)}); repeat them to resume, "
            "or start a new run from its weights with `model_name_or_path`"
        )


def _get_resume_settings(config: dict[str, Any]) -> dict[str, Any]:
    record = config.get("record") or {}
    settings: dict[str, Any] = {
        name: config[name] for name in ("model_type", "label2id", "average_layers") if name in config
    }
    if "data" in record:
        settings["training data"] = record["data"]["labels"]
    return settings | record.get("settings", {})
