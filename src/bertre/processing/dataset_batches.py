"""A batch of columns, as `Dataset.map(batched=True)` passes it and as a slice of a dataset gives it."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any, TypeGuard

from bertre.tasks.schema import Schema

if TYPE_CHECKING:
    from datasets import Dataset

Columns = MutableMapping[str, list[Any]]


def is_column_batch(source: object) -> TypeGuard[Columns]:
    """Return True for a batch, and False for one record or any other source of documents."""
    if not isinstance(source, MutableMapping):
        return False
    has_text_column = any(isinstance(source.get(name), list) for name in ("text", "sentence"))
    is_table = has_text_column and all(isinstance(values, list) for values in source.values())
    return is_table or type(source).__name__ == "LazyBatch"


def convert_to_dataset(columns: Columns, schema: Schema) -> Dataset:
    """Restore a batch's features. An integer "label" that names no label is an index of the schema's."""
    from datasets import ClassLabel, Dataset, Features

    table, labels = getattr(columns, "pa_table", None), columns.get("label", [None])
    features = Features() if table is None else Features.from_arrow_schema(table.schema)
    has_label_names = isinstance(features.get("label"), ClassLabel) and schema.labels[0] != "LABEL_0"
    are_indices = all(type(label) is int for label in labels) and not any(map(str.isdigit, schema.labels))
    dataset = Dataset.from_dict(dict(columns), features if features.keys() == columns.keys() else None)
    if are_indices and not has_label_names:
        return dataset.cast_column("label", ClassLabel(names=schema.labels))
    return dataset
