"""The names of columns, and `column_map`."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from bertre.data.fields import is_missing
from bertre.formats.arrow import EXTRA_COLUMN
from bertre.formats.base import Record, Row
from bertre.formats.json_stream import validate_json_size
from bertre.utils.errors import BertreError, format_names

NESTED_COLUMNS = ("entities", "relations", "concept_relations", "sentences", "subject_entity", "object_entity")
_NATIVE_COLUMNS = frozenset({"id", "text", "source_id", *NESTED_COLUMNS})
_MAX_LITERAL_LENGTH = 1_000_000
_SEPARATORS = re.compile(r"[\s_-]+")


class TableRow(Row):
    """A row of a table, in which a missing value stands for a key that the record does not have."""


@lru_cache(maxsize=1024)
def normalize_column_name(name: object) -> str:
    """Return "head_start" for " Head start"."""
    return _SEPARATORS.sub("_", str(name).strip().lower())


def resolve_column_map(names: Iterable[str], column_map: Mapping[str, str]) -> dict[str, str]:
    """Return the one of `names` that holds each field of `column_map`."""
    names = list(names)
    names_by_key = {normalize_column_name(name): name for name in names}
    resolved = {}
    for field, column in column_map.items():
        if (name := column if column in names else names_by_key.get(normalize_column_name(column))) is not None:
            resolved[field] = name
        else:
            raise BertreError(
                f'`column_map` reads {field} from "{column}", but the columns are {format_names(names)}; '
                "name one of them"
            )
    return resolved


def apply_column_map(record: Record, column_map: Mapping[str, str]) -> Row:
    """Rename the columns. One that had the name of a mapped field is kept as "original_NAME"."""
    resolved = resolve_column_map(record, column_map)
    return {
        f"original_{name}" if normalize_column_name(name) in resolved else name: value
        for name, value in record.items()
        if name not in resolved.values()
    } | {field: record[name] for field, name in resolved.items()}


def rename_native_columns(row: Record) -> Row:
    """Give the native columns their standard names, such as "source_id" for "Source ID"."""
    return dict(zip(_get_standard_names(tuple(row)), row.values(), strict=True))


@lru_cache(maxsize=64)
def _get_standard_names(names: tuple[str, ...]) -> list[str]:
    keys = list(map(normalize_column_name, names))
    return [
        key if key in _NATIVE_COLUMNS and keys.count(key) == 1 else name for name, key in zip(names, keys, strict=True)
    ]


def convert_row_to_record(row: Record) -> Row:
    """Drop missing values, and restore the nested values that a table stores in another form."""
    record = {name: value for name, value in row.items() if not is_missing(value)}
    if record.get(EXTRA_COLUMN) == "":
        del record[EXTRA_COLUMN]
    for name in record.keys() & NESTED_COLUMNS:
        value = record[name]
        if isinstance(value, str) and not value.strip():
            del record[name]
        elif isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            record[name] = _decode_nested_cell(name, value.strip())
        elif isinstance(value, dict) and all(isinstance(item, list) for item in value.values()):
            # `datasets` stores a `Sequence` of dicts as a dict of lists.
            record[name] = [dict(zip(value, items, strict=True)) for items in zip(*value.values(), strict=True)]
    return record


def _decode_nested_cell(name: str, cell: str) -> object:
    """Decode JSON, or the Python literal that pandas writes for a list or a dict."""
    validate_json_size(cell)
    try:
        # Without quotation marks or escapes, most literals differ from JSON only in their quotes, and JSON is faster.
        return json.loads(cell if '"' in cell or "\\" in cell else cell.replace("'", '"'))
    except json.JSONDecodeError:
        try:
            if len(cell) <= _MAX_LITERAL_LENGTH:
                return ast.literal_eval(cell)
        except (SyntaxError, ValueError, MemoryError):
            pass
    raise BertreError(f'"{name}" is not valid JSON ({cell!r:.60}); write it with json.dumps, or save as Parquet')
