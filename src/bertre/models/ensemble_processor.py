"""The schema and protocol that an ensemble's members share, and the inputs of the ensemble's `forward`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers import AutoConfig

from bertre.decoding.decoder import Decoder
from bertre.formats import Source, read_documents
from bertre.models.checkpoints import get_member_options
from bertre.processing.collation import pad
from bertre.processing.processor import RelationProcessor
from bertre.tasks.candidates import Candidates, find_candidates
from bertre.tasks.entities import merge_entity_tasks
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike
from bertre.utils.pretrained import select_hub_options


class EnsembleProcessor:
    """The processors of an ensemble's members.

    Args:
        members: The processors, whose schemas and protocols must be compatible.
    """

    def __init__(self, members: Sequence[RelationProcessor]) -> None:
        _validate_compatibility(members)
        self.members = list(members)
        self.protocol, self.schema = members[0].protocol, _merge_schemas([member.schema for member in members])
        self.entity_task = merge_entity_tasks([member.entity_task for member in members if member.entity_task])
        self.decoders = [Decoder(self.schema, member.schema, member.protocol) for member in members]

    @classmethod
    def from_pretrained(cls, name_or_path: PathLike, **options: Any) -> Self:
        """Load the processors of a saved ensemble. `options` are Hub options, such as `revision`."""
        options = select_hub_options(options)
        member_count = len(AutoConfig.from_pretrained(name_or_path, **options).member_configs)
        members = (get_member_options(options, index) for index in range(member_count))
        return cls([RelationProcessor.from_pretrained(name_or_path, **member) for member in members])

    def __call__(self, documents: Source) -> dict[str, Tensor]:
        """Return one batch of inputs, in which each tensor is [pairs, members, ...]."""
        if self.schema.level == "concept":
            raise BertreError("a concept-level ensemble has no single batch of inputs; use Predictor or the pipeline")
        batch = [find_candidates(document, self.schema, self.protocol) for document in read_documents(documents)]
        if not any(candidates.pairs for candidates in batch):
            raise BertreError("`documents` contains no pair to classify")
        inputs = [self._collate_member(*item, batch) for item in zip(self.members, self.decoders, strict=True)]
        return {name: torch.from_numpy(pad([item[name] for item in inputs], 0)).transpose(0, 1) for name in inputs[0]}

    def _collate_member(
        self, member: RelationProcessor, decoder: Decoder, batch: list[Candidates]
    ) -> dict[str, Tensor | np.ndarray]:
        """Return one member's inputs with one sequence for each pair, so that rows align across the members."""
        examples = {
            pair_id: {"input_ids": encoding.input_ids, "pair_spans": [spans]}
            for encoding in member.encode(batch)
            for pair_id, spans in zip(encoding.pair_ids, encoding.pair_spans, strict=True)
        }
        logit_indices = decoder.build_logit_indices(pair for candidates in batch for pair in candidates.pairs)
        inputs = member.collate([examples[pair_id] for pair_id in range(len(examples))])
        return {**inputs, "logit_indices": logit_indices[:, None]}


def _validate_compatibility(members: Sequence[RelationProcessor]) -> None:
    first, *others = map(_get_shared_settings, members)
    for number, settings in enumerate(others, 2):
        for name, value in settings.items():
            if value != first[name]:
                raise BertreError(
                    f"incompatible schemas: the {name} of member 1 ({format_names(first[name], 100)}) and "
                    f"member {number} ({format_names(value, 100)}) differ; train the members with the same settings"
                )
    type_sets = [set(member.schema.entity_types) for member in members if member.schema.entity_types]
    if type_sets and not set.intersection(*type_sets):
        names = "; ".join(map(format_names, type_sets))
        raise BertreError(f"incompatible schemas: no entity type is known to all members ({names})")


def _get_shared_settings(member: RelationProcessor) -> dict[str, set[object]]:
    schema, protocol = member.schema, member.protocol
    return {
        "labels": set(schema.labels),
        "negative label": {schema.negative_label},
        "symmetric labels": set(schema.symmetric),
        "label groups": {f"{label}={group}" for label, group in schema.label_to_group.items()},
        "level": {schema.level},
        "argument order": {schema.argument_order},
        "protocol": {protocol.candidates},
        "sentence distance": {protocol.max_sentence_distance},
        "sentence splitter": {protocol.language},
    }


def _merge_schemas(schemas: Sequence[Schema]) -> Schema:
    """Return the first schema with all types and attributes. A label is constrained only if every member does so."""
    argument_types = {
        label: sorted(map(list, {tuple(pair) for schema in schemas for pair in schema.argument_types[label]}))
        for label in schemas[0].labels
        if all(schema.argument_types.get(label) for schema in schemas)
    }
    entity_types = sorted({type for schema in schemas for type in schema.entity_types})
    return replace(
        schemas[0],
        argument_types=argument_types,
        entity_types=entity_types,
        multi_label=any(schema.multi_label for schema in schemas),
        attributes=list(dict.fromkeys(name for schema in schemas for name in schema.attributes)),
    )
