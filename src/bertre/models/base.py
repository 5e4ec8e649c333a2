"""The base classes of every model, which save, load and push a complete checkpoint."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor, distributed, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from bertre.decoding.objectives import Objective, SoftmaxObjective
from bertre.decoding.thresholds import DecisionThresholds, average_thresholds
from bertre.models.cards import CardSource, apply_card_fields, write_card
from bertre.models.checkpoints import (
    CARD_FILE,
    WEIGHTS_FILES,
    is_plain_encoder,
    publish_model,
    recover_checkpoint,
    validate_model_type,
)
from bertre.models.configuration import RelationConfig
from bertre.models.entity_types import count_arguments, requires_entity_types
from bertre.models.hub import open_repository
from bertre.models.new_model import create_model
from bertre.models.pickling import copy_without_output_hooks, register_output_recorders
from bertre.processing.processor import RelationProcessor
from bertre.processing.provisional import ProvisionalProcessor
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike
from bertre.utils.pretrained import find_file, select_hub_options, wrap_library_errors, wrap_write_errors

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from bertre.evaluation.scores import Scores

StateDict = Mapping[str, Tensor]

_MAX_SHARD_SIZE = "50GB"


@dataclass
class RelationOutput(ModelOutput):
    """`logits` is [batch, pairs, labels], with zeros for padding pairs.

    For unmarked sentences it is [spans, 1 + types], and `spans` is [spans, 3]: the row, first token and last token.
    A model that predicts negation or speculation also returns `attribute_logits` [batch, pairs, attributes].
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    spans: Tensor | None = None
    attribute_logits: Tensor | None = None

    @classmethod
    def from_logits(
        cls,
        logits: Tensor,
        labels: Tensor | None,
        item_count: Tensor | int | None = None,
        entity_loss_sum: Tensor | float = 0.0,
        *,
        objective: Objective | None = None,
        targets: Tensor | None = None,
    ) -> Self:
        """Separate the attributes' logits, and add the loss if there are `labels`. See `Objective.compute_loss`."""
        objective = objective or SoftmaxObjective(logits.shape[-1])
        if labels is not None and labels.ndim == 1:  # One label for each sequence, as in sequence classification.
            labels = labels[:, None]
        loss = None if labels is None else objective.compute_loss(logits, labels, item_count, entity_loss_sum, targets)
        if logits.shape[-1] == (count := objective.label_count):
            return cls(loss=loss, logits=logits)
        return cls(loss=loss, logits=logits[..., :count], attribute_logits=logits[..., count:])

    def concatenate_logits(self) -> Tensor:
        """Return the logits of the labels, followed by those of any attributes."""
        return torch.cat([self[name] for name in ("logits", "attribute_logits") if name in self], dim=-1)


class RelationModel(nn.Module):
    """Any bertre model: an encoder with a head, an ensemble or an export.

    Attributes:
        config: The architecture's settings, the labels and the training record.
        processor: Converts documents to the model's inputs.
        card: The licence and the user's edits that the next model card keeps.
    """

    config_class: ClassVar[type[RelationConfig]]
    citation = ""

    config: RelationConfig
    processor: RelationProcessor = None  # type: ignore[assignment]
    card = CardSource()

    @property
    def device(self) -> torch.device:
        """The device of the PyTorch weights, or the CPU if there are none."""
        return next((parameter.device for parameter in self.parameters()), torch.device("cpu"))

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the PyTorch weights, or float32 if there are none."""
        return next((item.dtype for item in self.parameters() if item.is_floating_point()), torch.float32)

    @property
    def requires_entity_types(self) -> bool:
        """True if the model reads entity types and was never trained without them."""
        members = self.get_weighted_members()
        return any(requires_entity_types(member.processor, member.config.record) for member, _ in members)

    def get_weighted_members(self) -> list[tuple[RelationModel, float]]:
        """List the models whose probabilities are averaged.

        Returns:
            Each member of an ensemble with its weight, or `[(self, 1.0)]` for any other model.
        """
        return [(self, 1.0)]

    def get_decision_thresholds(self) -> DecisionThresholds:
        """Get the thresholds that decide which labels are predicted.

        Returns:
            `config.decision_thresholds`, or the weighted mean of those that all members of an ensemble have.
        """
        members = self.get_weighted_members()
        return average_thresholds([(member.config.decision_thresholds, weight) for member, weight in members])

    def get_license(self) -> str | None:
        """Get the licence in the model card.

        Returns:
            The Hub's licence identifier, or None if the card has none.
        """
        return self.card.get_license()

    def set_license(self, license_id: str) -> None:
        """Set the licence that the next save or push writes to the model card.

        Args:
            license_id: One of the Hub's licence identifiers, such as "apache-2.0", "cc-by-4.0" or "other".
        """
        if not isinstance(license_id, str) or not re.fullmatch(r"[\w.+-]+", license_id, re.ASCII):
            raise BertreError(f"`license` must be an identifier such as apache-2.0 or other, got {license_id!r}")
        self.card = replace(self.card, license_id=license_id.lower())

    def update_card(self, **fields: Any) -> None:
        """Set metadata that the next save or push writes to the model card.

        Args:
            **fields: The arguments of `transformers.Trainer.create_model_card`: `language`, `license`, `tags`,
                `model_name`, `finetuned_from`, `tasks`, `dataset_tags`, `dataset` and `dataset_args`.
        """
        if (license_id := fields.pop("license", None)) is not None:
            self.set_license(license_id)
        self.card = apply_card_fields(self.card, self.config, fields)

    def add_model_tags(self, tags: str | list[str]) -> None:
        """Add tags to the model card.

        Args:
            tags: One tag or several.
        """
        self.update_card(tags=tags)

    def record_scores(self, split: str, scores: Scores) -> None:
        """Store an evaluation's scores in `config.record`, for the model card.

        Args:
            split: The name of the data split, such as "validation" or "test".
            scores: `Evaluation.scores`.
        """
        record = self.config.record or {}
        self.config.record = record | {"scores": record.get("scores", {}) | {split: scores}}

    @classmethod
    def from_pretrained(cls, name_or_path: PathLike, *args: Any, **options: Any) -> Any:
        """Load a checkpoint with its processor. Missing, mismatched or non-finite weights are an error.

        On a plain encoder, an architecture's class creates a new model with the labels of `id2label`. Unless
        `candidates` is set, the protocol is inferred from the first labelled documents that its processor encodes.

        Args:
            name_or_path: A directory or a Hub id.
            *args: Passed to the constructor.
            **options: Those of `PreTrainedModel.from_pretrained`, such as `revision`, `token` and `dtype`.
                For a new model, also `id2label`, `label2id` or `num_labels`, `negative_label`, `symmetric`,
                `allow_pickle`, the options of `RelationProcessor.from_encoder` and the architecture's config fields.

        Returns:
            The model in eval mode. With `output_loading_info=True`, a tuple of it and transformers' report.
        """
        if (from_encoder := getattr(cls, "from_encoder", None)) and is_plain_encoder(name_or_path, **options):
            if args or options.pop("output_loading_info", False):
                raise BertreError("a new model takes neither positional arguments nor `output_loading_info`")
            return create_model(from_encoder, cls.config_class, name_or_path, **options)
        should_return_report = options.pop("output_loading_info", False)
        hub_options = select_hub_options(options)
        recover_checkpoint(name_or_path, hub_options.get("subfolder", ""))
        validate_model_type(name_or_path, cls.config_class.model_type, **hub_options)
        with wrap_library_errors(f"cannot load {name_or_path}"):
            model, report = cls._load_weights(name_or_path, *args, **options)
            model.load_assets(name_or_path, hub_options)
        model._validate_state(f"cannot load {name_or_path}")
        # Releases that did not read the card left it out of the cache, which must still load offline.
        card_file = find_file(name_or_path, CARD_FILE, _raise_exceptions_for_connection_errors=False, **hub_options)
        model.card = CardSource.from_file(card_file)
        return (model, report) if should_return_report else model

    def save_pretrained(
        self,
        save_directory: PathLike,
        is_main_process: bool = True,
        *,
        state_dict: StateDict | None = None,
        max_shard_size: int | str = _MAX_SHARD_SIZE,
        push_to_hub: bool = False,
        repo_id: str | None = None,
        **push_options: Any,
    ) -> None:
        """Write the weights, config, processor and model card.

        A bertre model in the directory is replaced atomically, and the edits to its card are kept. Other files are
        left unchanged; one that would be replaced, or loaded as part of the model, is an error.

        Args:
            save_directory: The directory, which need not exist.
            is_main_process: If False, or on any distributed rank but 0, nothing is written.
            state_dict: The weights to write in place of the model's own.
            max_shard_size: The maximum size of a weights file, in bytes or as a string such as "2GB".
            push_to_hub: Also upload the model.
            repo_id: The repository, and the model's name in the card. Defaults to the directory's name.
            **push_options: Those of `push_to_hub`.

        Example:
            >>> from bertre import AutoModelForRelationClassification
            >>> model = AutoModelForRelationClassification.from_pretrained("model")
            >>> model.set_license("apache-2.0")
            >>> model.save_pretrained("copy")
            >>> AutoModelForRelationClassification.from_pretrained("copy").get_license()
            'apache-2.0'
        """
        if not push_options.pop("safe_serialization", True):
            raise BertreError("`safe_serialization=False` is not supported: weights are always saved as safetensors")
        push_options.pop("save_function", None)  # Accelerate's only restricts writing to the main process.
        unused = [f"`{name}`" for name, value in push_options.items() if value is not None and name != "token"]
        if unused and not push_to_hub:
            raise BertreError(f"saving does not use {format_names(unused)}; upload options need `push_to_hub=True`")
        if not _is_writing_process(is_main_process):
            return
        directory = Path(save_directory)
        name = repo_id or Path(os.path.abspath(directory)).name
        self._validate_state(f"cannot save {directory}", state_dict)
        with publish_model(directory) as staging_directory:
            self._write_checkpoint(staging_directory, state_dict, max_shard_size)
            write_card(staging_directory / CARD_FILE, self, name, self.card, directory / CARD_FILE)
        self.card = CardSource.from_file(directory / CARD_FILE)
        if push_to_hub:
            self.push_to_hub(name, state_dict=state_dict, max_shard_size=max_shard_size, **push_options)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        state_dict: StateDict | None = None,
        max_shard_size: int | str = _MAX_SHARD_SIZE,
        **card_fields: str | list[str] | None,
    ) -> CommitInfo:
        """Upload the checkpoint in one commit, which also deletes the stale files of an earlier bertre model.

        The card keeps the edits to the local card and to the one in the repository.

        Args:
            repo_id: The repository, as OWNER/NAME or NAME. It is created if it does not exist.
            commit_message: The commit's summary.
            commit_description: The commit's description.
            private: Create a private repository. An existing public one is then an error.
            token: The Hub token. Defaults to the stored one.
            revision: The branch, which is created if it does not exist.
            create_pr: Open a pull request instead of committing to the branch.
            state_dict: The weights to upload in place of the model's own.
            max_shard_size: The maximum size of a weights file.
            **card_fields: Those of `update_card`, such as `tags`.

        Returns:
            The commit.
        """
        self.update_card(**card_fields)
        self._validate_state(f"cannot push {repo_id}", state_dict)
        with open_repository(repo_id, token=token, private=private, revision=revision) as repository:
            directory = repository.staging_directory
            self._write_checkpoint(directory, state_dict, max_shard_size)
            write_card(directory / CARD_FILE, self, repository.repo_id, self.card, repository.card_file)
            message = commit_message or "Upload model"
            return repository.commit_staged_files(message, commit_description, create_pr=create_pr)

    def save_assets(self, directory: Path) -> None:
        """Write the files other than the config, the weights and the card. For subclasses to extend.

        Args:
            directory: The directory to write to.
        """
        self.processor.save_pretrained(directory)

    def load_assets(self, name_or_path: PathLike, options: dict[str, Any]) -> None:
        """Read the files that `save_assets` wrote. For subclasses to extend.

        Args:
            name_or_path: A directory or a Hub id.
            options: The options of `from_pretrained` that locate the files.
        """
        self.processor = RelationProcessor.from_pretrained(name_or_path, **options)

    @classmethod
    def _load_weights(cls, name_or_path: PathLike, *args: Any, **options: Any) -> tuple[Self, dict[str, Any]]:
        """Return the model without its assets, and transformers' loading report."""
        return cls._load_without_weights(name_or_path, *args, **options)

    @classmethod
    def _load_without_weights(cls, name_or_path: PathLike, *args: Any, **options: Any) -> tuple[Self, dict[str, Any]]:
        if options.get("dtype") not in (None, "auto", "float32", torch.float32):
            raise BertreError(f"an export cannot be loaded with `dtype` {options['dtype']}; set `precision` to predict")
        report: dict[str, Any] = {key: [] for key in ("missing_keys", "unexpected_keys", "mismatched_keys")}
        return cls(cls._resolve_config(name_or_path, options), *args).eval(), report

    @classmethod
    def _resolve_config(cls, name_or_path: PathLike, options: Mapping[str, Any]) -> RelationConfig:
        if isinstance(config := options.get("config"), RelationConfig):
            return config
        return cls.config_class.from_pretrained(config or name_or_path, **select_hub_options(options))

    def _write_weights(self, directory: Path, state_dict: StateDict | None, max_shard_size: int | str) -> None:
        """Write the config and the weights. This implementation is for a model without PyTorch weights."""
        self.config.architectures = [type(self).__name__]
        self.config.save_pretrained(directory)

    def _write_checkpoint(self, directory: Path, state_dict: StateDict | None, max_shard_size: int | str) -> None:
        with wrap_write_errors():
            self._write_weights(directory, state_dict, max_shard_size)
            self.save_assets(directory)

    def _validate_state(self, failure: str, state_dict: StateDict | None = None) -> None:
        """Raise an error that starts with `failure` if the model would crash or give meaningless scores."""
        if self.processor is None:
            raise BertreError(f"{failure}: the model has no processor; create it with `from_encoder`")
        config_labels = [label for _, label in sorted(self.config.id2label.items())]
        if config_labels != list(self.processor.schema.labels):
            raise BertreError(
                f"{failure}: `num_labels` or `id2label` ({format_names(config_labels)}) differs from the schema "
                f"({format_names(self.processor.schema.labels)}); to add labels, continue training with `from_encoder`"
            )
        tensors = dict(self.named_parameters()) if state_dict is None else state_dict
        names = [name for name, tensor in tensors.items() if not _is_finite(tensor)]
        if not all(0 < member.config.temperature < math.inf for member, _ in self.get_weighted_members()):
            raise BertreError(f"{failure}: `temperature` must be positive and finite")
        if names:
            raise BertreError(
                f"{failure}: the weights {format_names(names, 3)} are not finite (NaN or infinite), "
                "so training diverged; train again with a lower `learning_rate`"
            )


class PreTrainedRelationModel(RelationModel, PreTrainedModel):
    """A model whose weights are PyTorch parameters, stored as safetensors."""

    _supports_sdpa = True
    accepts_loss_kwargs = True

    if TYPE_CHECKING:  # mypy skips transformers, and would type the inherited methods as tensors.

        def __getattr__(self, name: str) -> Any: ...

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_modules": copy_without_output_hooks(self._modules)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        register_output_recorders(self._modules)

    @torch.compiler.disable
    def _record_training_batch(self, input_ids: Tensor, pair_spans: Tensor) -> None:
        """Keep the protocol and `config.record` accurate under a training loop that updates neither."""
        if isinstance(self.processor, ProvisionalProcessor):
            self.processor.finalize_protocol()
        record = self.config.record or {}
        record.pop("scores", None)
        if self.processor is not None and self.processor.has_typed_markers and "settings" not in record:
            count_arguments(self.processor, record, input_ids, pair_spans)
            self.config.record = record

    @classmethod
    def _load_weights(cls, name_or_path: PathLike, *args: Any, **options: Any) -> tuple[Self, dict[str, Any]]:
        # For a Hub id without the requested file, transformers would ask a conversion service to open a pull request.
        if options.get("variant") or options.get("use_safetensors") is False:
            raise BertreError("a bertre model has only safetensors weights; omit `variant` and `use_safetensors`")
        if not any(find_file(name_or_path, name, **select_hub_options(options)) for name in WEIGHTS_FILES):
            raise BertreError(f"{name_or_path} has no {WEIGHTS_FILES[0]}; copy the model again")
        options |= {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
        model, report = PreTrainedModel.from_pretrained.__func__(cls, name_or_path, *args, **options)
        if mismatched_keys := [key for key, *_ in report["mismatched_keys"]]:
            raise BertreError(
                f"the shapes of {format_names(mismatched_keys, 3)} in {name_or_path} differ from the config's; "
                "omit overrides such as `num_labels`, and add labels by continuing training with `from_encoder`"
            )
        if report["missing_keys"]:
            missing_keys = format_names(report["missing_keys"], 3)
            raise BertreError(f"{name_or_path} lacks weights for {missing_keys}; copy the model again")
        return model, report

    def _write_weights(self, directory: Path, state_dict: StateDict | None, max_shard_size: int | str) -> None:
        PreTrainedModel.save_pretrained(self, directory, state_dict=state_dict, max_shard_size=max_shard_size)


def _is_writing_process(is_main_process: bool) -> bool:
    is_distributed = distributed.is_available() and distributed.is_initialized()
    return is_main_process and (not is_distributed or distributed.get_rank() == 0)


@torch.no_grad()
def _is_finite(tensor: Tensor) -> bool:
    # The sum is much faster, but can overflow. Offloaded parameters are on the meta device.
    return tensor.is_meta or bool(tensor.sum().isfinite() or tensor.isfinite().all())
