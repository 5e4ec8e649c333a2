"""Types for given entities that have none, from the model's own tagger."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bertre.backends.base import Backend
from bertre.data.documents import Document
from bertre.inference.chunking import create_blocks, get_block_characters
from bertre.inference.scorer import run_batches, validate_logits


def add_entity_types(documents: Iterable[Document], backend: Backend, batch_size: int | None) -> Iterator[Document]:
    """Give each untyped entity its most probable type, so that a model with typed markers can score it."""
    for block, _ in create_blocks(documents, get_block_characters(backend.device.type)):
        typed = iter(_add_types(list(filter(_has_untyped_entity, block)), backend, batch_size))
        yield from (next(typed) if _has_untyped_entity(document) else document for document in block)


def _has_untyped_entity(document: Document) -> bool:
    return any(entity.type is None for entity in document.entities)


def _add_types(documents: Sequence[Document], backend: Backend, batch_size: int | None) -> list[Document]:
    builder = backend.model.processor.create_entity_feature_builder()
    entities = [list(document.entities) for document in documents]
    for batch, output in run_batches(backend, builder.encode_untyped_entities(documents), batch_size):
        spans, logits = output["spans"], output["logits"]
        validate_logits(logits)
        for (row, first, last), type_index in zip(spans.tolist(), logits[:, 1:].argmax(-1).tolist(), strict=True):
            items = entities[batch[row].document_index]
            for index in batch[row].entity_indices.get((first, last), ()):
                items[index] = replace(items[index], type=builder.task.types[type_index])
    return [replace(document, entities=items) for document, items in zip(documents, entities, strict=True)]
