"""The weighted mean of several models' probabilities (Pham)."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel
from transformers.utils import can_return_tuple

from bertre.decoding.decoder import average_members
from bertre.decoding.objectives import get_objective
from bertre.models.base import PreTrainedRelationModel, RelationModel, RelationOutput, StateDict
from bertre.models.cards import CardSource
from bertre.models.checkpoints import MEMBER_DIRECTORY_PREFIX, get_member_options
from bertre.models.citations import PHAM_PAPER
from bertre.models.configuration import RelationConfig
from bertre.models.ensemble_processor import EnsembleProcessor
from bertre.models.exported import ExportedConfig
from bertre.models.loading import resolve_model
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike
from bertre.utils.pretrained import MODEL_TYPE_PREFIX


class EnsembleConfig(RelationConfig):
    """The config of an ensemble.

    Args:
        member_configs: Each member's config, as a dict.
        weights: Each member's weight. They add up to 1.
    """

    model_type = f"{MODEL_TYPE_PREFIX}ensemble"

    member_configs: list[dict] | None = None
    weights: list[float] | None = None

    @property
    def has_only_exports(self) -> bool:
        """True if no member has PyTorch weights, so that the checkpoint has no safetensors file."""
        return all(member["model_type"] == ExportedConfig.model_type for member in self.member_configs or ())


class EnsembleForRelationClassification(PreTrainedRelationModel):
    """Averages the probabilities of its members, which are models or exports. `from_members` creates one.

    Args:
        config: The ensemble's config.
        members: The members. By default they are built from `config`, with random weights.
    """

    config_class = EnsembleConfig
    citation = f"{PHAM_PAPER}."
    # In checkpoint formats 1 and 2, an exported member has a placeholder parameter.
    _keys_to_ignore_on_load_unexpected = [r"^members\.\d+\.anchor\.weight$"]

    processor: EnsembleProcessor  # type: ignore[assignment]

    def __init__(self, config: EnsembleConfig, members: Sequence[RelationModel] | None = None) -> None:
        # Read before `super().__init__` resolves None to SDPA, which some members' encoders do not support.
        options = {"dtype": config.dtype, "attn_implementation": config._attn_implementation}
        super().__init__(config)
        if members is None:
            configs = (AutoConfig.for_model(**item) for item in config.member_configs or ())
            self.members = nn.ModuleList(AutoModel.from_config(item, **options) for item in configs)
        else:
            self.members = nn.ModuleList(members)
            for module in self.members.modules():
                vars(module)["_is_hf_initialized"] = True  # Otherwise `post_init` reinitializes the weights.
        self.post_init()
        # `post_init` collects tied weights only from direct children, and the members are in a `ModuleList`.
        self.all_tied_weights_keys = self.get_expanded_tied_weights_keys(all_submodels=True)

    @classmethod
    def from_members(cls, members: Sequence[RelationModel | PathLike], weights: Sequence[float] | None = None) -> Self:
        """Combine two or more models. An ensemble among them contributes its own members.

        Args:
            members: Models, directories or Hub ids. They must agree on the labels and the protocol.
            weights: One non-negative weight for each member, which are scaled to add up to 1. Defaults to equal.

        Returns:
            The ensemble in eval mode. It has its members' licence if they all have the same one.

        Example:
            >>> from bertre import EnsembleForRelationClassification
            >>> ensemble = EnsembleForRelationClassification.from_members(["model", "model"], weights=[1, 3])
            >>> ensemble.config.weights
            [0.25, 0.75]
        """
        weights = _normalize_weights(weights, len(members))
        models = [resolve_model(member) for member in members]
        weighted_members = [
            (member, weight * member_weight)
            for model, weight in zip(models, weights, strict=True)
            for member, member_weight in model.get_weighted_members()
        ]
        flat_members = [member for member, _ in weighted_members]
        if len(set(flat_members)) < len(flat_members):
            raise BertreError("`members` contains the same model object twice; list it once, with a larger weight")
        processor = EnsembleProcessor([member.processor for member in flat_members])
        config = EnsembleConfig(
            member_configs=_serialize_configs(flat_members),
            weights=[weight for _, weight in weighted_members],
            id2label=dict(enumerate(processor.schema.labels)),
            label2id=processor.schema.label_ids,
        )
        ensemble = cls(config, flat_members)
        ensemble.processor = processor
        if all(model.get_license() == models[0].get_license() for model in models):
            ensemble.card = CardSource(license_id=models[0].get_license())
        return ensemble.eval()

    def get_weighted_members(self) -> list[tuple[RelationModel, float]]:
        return list(zip(self.members, self.config.weights, strict=True))  # type: ignore[arg-type]

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        pair_spans: Tensor,
        logit_indices: Tensor,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
    ) -> RelationOutput:
        """Score the pairs of a batch from `ensemble.processor(documents)`.

        Args:
            input_ids: [pairs, members, tokens].
            attention_mask: [pairs, members, tokens].
            pair_spans: [pairs, members, 1, 4].
            logit_indices: [pairs, members, 1, labels], each member's label order and type constraints.
            labels: [pairs, 1], to compute the loss.
            num_items_in_batch: The number of labelled pairs in the optimizer step.

        Returns:
            `logits` [pairs, 1, labels], which give the same probabilities as `Predictor`.
        """
        objective, member_probabilities = get_objective(self.processor.schema), []
        for index, member in enumerate(self.members):
            output = member(input_ids[:, index], attention_mask[:, index], pair_spans[:, index])
            member_probabilities.append(
                self.processor.decoders[index].decode(output.concatenate_logits(), logit_indices[:, index])
            )
        probabilities = average_members(member_probabilities, self.config.weights, self.processor.decoders)
        # A forbidden label has probability 0, whose logarithm has no finite gradient.
        limits = torch.finfo(probabilities.dtype)
        logits = objective.compute_logits(probabilities.clamp(limits.tiny, 1 - limits.eps))
        return RelationOutput.from_logits(logits, labels, num_items_in_batch, objective=objective)

    def save_assets(self, directory: Path) -> None:
        for index, (member, _) in enumerate(self.get_weighted_members()):
            member.save_assets(directory / f"{MEMBER_DIRECTORY_PREFIX}{index}")

    def load_assets(self, name_or_path: PathLike, options: dict[str, Any]) -> None:
        members = [member for member, _ in self.get_weighted_members()]
        for index, member in enumerate(members):
            member.load_assets(name_or_path, get_member_options(options, index))
        self.processor = EnsembleProcessor([member.processor for member in members])

    @classmethod
    def _load_weights(cls, name_or_path: PathLike, *args: Any, **options: Any) -> tuple[Self, dict[str, Any]]:
        if cls._resolve_config(name_or_path, options).has_only_exports:
            return cls._load_without_weights(name_or_path, *args, **options)
        return super()._load_weights(name_or_path, *args, **options)

    def _write_weights(self, directory: Path, state_dict: StateDict | None, max_shard_size: int | str) -> None:
        self.config.member_configs = _serialize_configs([member for member, _ in self.get_weighted_members()])
        base_class = RelationModel if self.config.has_only_exports else PreTrainedRelationModel
        base_class._write_weights(self, directory, state_dict, max_shard_size)


def _serialize_configs(members: Sequence[RelationModel]) -> list[dict]:
    return [member.config.to_dict() | {"_name_or_path": ""} for member in members]  # Local paths are not published.


def _normalize_weights(weights: Sequence[float] | None, member_count: int) -> list[float]:
    weights = [1.0] * member_count if weights is None else [float(weight) for weight in weights]
    if member_count < 2:
        raise BertreError(f"an ensemble needs two members or more, got {member_count}")
    if len(weights) != member_count:
        raise BertreError(f"`weights` must have {member_count} values, one for each member, got {len(weights)}")
    if min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise BertreError(f"`weights` must be finite, non-negative and not all 0, got {weights}")
    return [weight / sum(weights) for weight in weights]
