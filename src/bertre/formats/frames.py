"""The rows of tables in memory: pandas, Arrow, `datasets`, and dicts of columns."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from bertre.formats.base import Record
from bertre.formats.columns import TableRow
from bertre.utils.errors import BertreError

if TYPE_CHECKING:
    import pandas
    import pyarrow

BATCH_ROW_COUNT = 256
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def iterate_table_rows(source: Any) -> Iterator[TableRow] | None:
    """Return the rows of `source`, or None if it is not a table."""
    if hasattr(source, "itertuples"):
        return _iterate_frame_rows(source)
    if hasattr(source, "with_format") and hasattr(source, "features"):
        return _decode_rows(source.with_format(None), source.features.to_dict() if source.features else {})
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        import pyarrow

        reader = pyarrow.RecordBatchReader.from_stream(source)
        return iterate_arrow_rows(reader, reader.schema)
    return None


def iterate_column_rows(columns: Mapping[str, Iterable[object]]) -> Iterator[TableRow]:
    """Yield the rows of a dict of lists or arrays."""
    names = list(columns)
    for values in zip(*(columns[name] for name in names), strict=True):
        yield TableRow(zip(names, map(_convert_arrays, values), strict=True))


def iterate_arrow_rows(batches: Iterable[pyarrow.RecordBatch], schema: pyarrow.Schema) -> Iterator[TableRow]:
    """Yield the rows of `batches`. `datasets` stores the names of its class labels in the metadata of `schema`."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    rows = (
        row
        for batch in batches
        for offset in range(0, len(batch), BATCH_ROW_COUNT)
        for row in batch.slice(offset, BATCH_ROW_COUNT).to_pylist()
    )
    json_names = [field.name for field in schema if getattr(field.type, "extension_name", None) == "arrow.json"]
    for row in _decode_rows(rows, features):
        row.update({name: json.loads(row[name]) for name in json_names if row[name] is not None})
        yield row


def _iterate_frame_rows(frame: pandas.DataFrame) -> Iterator[TableRow]:
    from pandas import NaT

    if not frame.columns.is_unique:
        raise BertreError(
            f"the DataFrame has the column {frame.columns[frame.columns.duplicated()][0]} twice; drop one"
        )
    index_names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    for offset in range(0, len(frame), BATCH_ROW_COUNT):
        batch = frame.iloc[offset : offset + BATCH_ROW_COUNT]
        for row in (batch.reset_index(index_names) if index_names else batch).to_dict("records"):
            yield TableRow({str(name): None if value is NaT else _convert_arrays(value) for name, value in row.items()})


def _convert_arrays(value: Any) -> Any:
    """Return `value` with built-in types in place of NumPy's, which pandas uses in nested cells."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, dict):
        return {key: item if type(item) in _SCALAR_TYPES else _convert_arrays(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_convert_arrays, value))
    return _convert_arrays(value.tolist()) if hasattr(value, "tolist") else value


def _decode_rows(rows: Iterable[Record], features: Record) -> Iterator[TableRow]:
    label_features = {name: feature for name, feature in features.items() if "'ClassLabel'" in repr(feature)}
    for row in map(TableRow, rows):
        for name in label_features.keys() & row.keys():
            row[name] = _decode_class_labels(row[name], label_features[name])
        yield row


def _decode_class_labels(value: Any, feature: Any) -> Any:
    """Replace the indices of each `ClassLabel` in the serialized `feature` with names. -1 means unlabelled."""
    feature = feature[0] if isinstance(feature, list) else feature
    if isinstance(feature.get("_type"), str) and "feature" in feature:
        return _decode_class_labels(value, feature["feature"])
    if isinstance(value, list):
        return [_decode_class_labels(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _decode_class_labels(item, feature.get(key, {})) for key, item in value.items()}
    if feature.get("_type") != "ClassLabel" or not isinstance(value, int):
        return value
    return None if value < 0 else feature["names"][value]
