"""The processor of a model that was created from its labels alone, before any training data was seen."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID, uuid4

from bertre.data.documents import Document
from bertre.formats import Source, read_documents
from bertre.processing.examples import Example
from bertre.processing.processor import RelationProcessor
from bertre.tasks.definition import merge_schema_fields
from bertre.tasks.protocol import is_labelled
from bertre.tasks.schema import find_negative_label
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike

# The model's weights and config depend on these fields, so they are never inferred later.
_STRUCTURAL_DEFAULTS = {
    "entity_types": [],
    "argument_types": {},
    "level": "mention",
    "multi_label": False,
    "attributes": [],
}


@dataclass(frozen=True)
class _PendingTask:
    """The arguments of `from_encoder`. `nonce` keeps `Dataset.map` from reading its result from the cache."""

    encoder: PathLike
    options: dict[str, Any]
    process_id: int = field(default_factory=os.getpid)
    nonce: UUID = field(default_factory=uuid4)


class ProvisionalProcessor(RelationProcessor):
    """Infers its protocol from the first labelled documents that `examples` receives."""

    _pending_task: _PendingTask | None = None

    @classmethod
    def from_labels(cls, encoder: PathLike, labels: list[str], **options: Any) -> RelationProcessor:
        """Create a processor. `options` are those of `from_encoder`, `negative_label` and `symmetric`."""
        overrides = {name: options.pop(name, None) for name in ("negative_label", "symmetric")}
        declared = merge_schema_fields(options.get("schema"), **overrides)
        options["schema"] = _STRUCTURAL_DEFAULTS | declared | {"labels": labels}
        candidates = options.pop("candidates", None)
        has_negative_label = declared.get("negative_label") or find_negative_label(labels)
        processor = cls.from_encoder(
            encoder, [], candidates=candidates or ("all" if has_negative_label else "annotated"), **options
        )
        _validate_labels(processor, labels)
        if candidates is None and processor.schema.level == "mention" and isinstance(processor, cls):
            processor._pending_task = _PendingTask(encoder, options)
        return processor

    def examples(self, documents: Source, **options: Any) -> list[Example]:
        documents = list(read_documents(documents))
        if self._pending_task is not None and any(map(is_labelled, documents)):
            self._define_task(self._pending_task, documents)
        return super().examples(documents, **options)

    def finalize_protocol(self) -> None:
        """Called when training starts. Labels that did not come from `examples` belong to given pairs."""
        if self._pending_task is not None:
            self.protocol, self._pending_task = replace(self.protocol, candidates="annotated"), None

    def _define_task(self, task: _PendingTask, documents: Sequence[Document]) -> None:
        if task.process_id != os.getpid():
            raise BertreError(
                "a worker process cannot pass the inferred protocol back to the model; omit `num_proc`, or pass "
                '`candidates="all"` or `candidates="annotated"` to from_pretrained'
            )
        processor = RelationProcessor.from_encoder(task.encoder, documents, **task.options)
        _validate_labels(processor, self.schema.labels)
        processor = processor.bind_to_model(mark_all_entities=self.mark_all_entities, max_positions=self.max_length)
        vars(self).update(vars(processor), _pending_task=None)


def _validate_labels(processor: RelationProcessor, labels: list[str]) -> None:
    if processor.schema.labels != labels:
        raise BertreError(
            f"`id2label` ({format_names(labels)}) has no label for unrelated pairs; add "
            f'"{processor.schema.negative_label}", name one with `negative_label`, or pass `candidates="annotated"`'
        )
