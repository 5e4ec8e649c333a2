"""One pair per record, in columns beside the text: offsets, mention strings, or KLUE's objects."""

import re
from collections.abc import Mapping
from functools import lru_cache

from bertre.data.documents import Document, Entity, validate_mention
from bertre.data.fields import parse_name, parse_optional_name, parse_span
from bertre.formats import marked
from bertre.formats.base import ReadContext, Record, RecordFormat, Row
from bertre.formats.columns import normalize_column_name
from bertre.utils.errors import BertreError

_ROLE_NAMES = {
    "head": ("head", "subject_entity", "subject", "e1", "entity1", "entity_1"),
    "tail": ("tail", "object_entity", "object", "e2", "entity2", "entity_2"),
}
_SUFFIXES = {"": ("", "_text"), "_start": ("_start", "_offset"), "_end": ("_end",)}
_SUFFIXES |= {"_type": ("_type",), "_concept": ("_concept",)}
_COLUMN_NAMES = {"text": marked.TEXT_KEYS, "label": marked.LABEL_KEYS, "id": ("id", "guid")} | {
    role + field: tuple(name + suffix for name in names for suffix in suffixes)
    for role, names in _ROLE_NAMES.items()
    for field, suffixes in _SUFFIXES.items()
}
"""The names that the column of each field may have, in order of precedence."""
_OFFSET_FIELDS = frozenset({"head_start", "head_end", "tail_start", "tail_end"})
_OUTPUT_COLUMNS = _OFFSET_FIELDS | {"document", "sentence", "head", "tail"}
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+\-@])")


@lru_cache(maxsize=64)
def find_columns(names: tuple[str, ...]) -> dict[str, str]:
    """Return the one of `names` that holds each field, or an empty dict unless they hold a text and a pair."""
    names_by_key = {normalize_column_name(name): name for name in names}
    columns = {
        field: names_by_key[key] for field, keys in _COLUMN_NAMES.items() for key in keys[::-1] if key in names_by_key
    }
    has_pair = ("head" in columns and "tail" in columns) or not _OFFSET_FIELDS.isdisjoint(columns)
    return columns if has_pair and "text" in columns else {}


def has_mapped_argument(column_map: Mapping[str, str]) -> bool:
    return any(field.startswith(tuple(_ROLE_NAMES)) for field in column_map)


def _detect_record(record: Record) -> bool:
    columns = find_columns(tuple(record))
    return bool(columns) and not marked.has_pair(str(record[columns["text"]]))


def _parse_record(record: Record, default_id: str, context: ReadContext) -> Document:
    if not (columns := find_columns(tuple(record))):
        raise BertreError(
            "expected the columns text, head and tail, or text, head_start, head_end, tail_start and tail_end; "
            "name them with `column_map`"
        )
    extra = dict(record)
    values = {field: value for field, name in columns.items() if (value := extra.pop(name)) not in (None, "")}
    if not isinstance(text := values.get("text"), str):
        raise BertreError(f'"text" must be a string, got {text or ""!r:.40}; fill it in, or remove the row')
    if marked.has_pair(text):
        raise BertreError("the text already marks a pair; remove the markers, or the head and tail from `column_map`")
    if record.keys() >= _OUTPUT_COLUMNS and columns["text"] == "sentence":
        values = _restore_output_row(values)
        text, extra = values["text"], {"source_id": record["document"]} | extra
    if "label" not in columns:
        marked.report_missing_label(record, extra, context)
    head, tail = _parse_argument("e1", "head", values, text), _parse_argument("e2", "tail", values, text)
    id = parse_optional_name(values.get("id"), "id") or default_id
    return Document.from_pair(id, text, head, tail, values.get("label"), extra)


def _restore_output_row(values: Record) -> Row:
    """Undo the formula escapes of bertre's own table, and count its document offsets from the start of the sentence."""
    row = {key: _FORMULA_ESCAPE.sub("", value) if isinstance(value, str) else value for key, value in values.items()}
    text, head, tail = row["text"], parse_name(row.get("head", ""), "head"), parse_name(row.get("tail", ""), "tail")
    head_start, tail_start = parse_span((row.get("head_start"), row.get("tail_start")), "the pair")
    if text.startswith(head, head_start) and text.startswith(tail, tail_start):
        return row
    distance = tail_start - head_start
    starts = [
        start
        for start in range(max(-distance, 0), min(head_start + 1, len(text)))
        if text.startswith(head, start) and text.startswith(tail, start + distance)
    ]
    # Collapsed whitespace or omitted sentences change the distance, and each mention must then be unique.
    if len(starts) != 1 and (repeated := [item for item in (head, tail) if item and text.count(item) > 1]):
        raise BertreError(
            f"{repeated[0]!r:.60} occurs more than once in the sentence, and the offsets count from the start of its "
            "document; replace all four with offsets into the sentence"
        )
    offsets = {"head_start": starts[0], "tail_start": starts[0] + distance} if len(starts) == 1 else {}
    return {key: value for key, value in row.items() if key not in _OFFSET_FIELDS} | offsets


def _parse_argument(id: str, role: str, values: Record, text: str) -> Entity:
    if isinstance(values.get(role), dict):
        values = {**values, **_flatten_argument(role, values[role])}
    mention = parse_optional_name(values.get(role), role)
    start, end = values.get(f"{role}_start"), values.get(f"{role}_end")
    if not mention and start is None and end is None:
        raise BertreError(f"the {role} is missing; fill it in, name its column with `column_map`, or remove the row")
    if mention and end is None:
        start = _find_unique_mention(role, mention, text) if start is None else parse_span((start, 0), role)[0]
        end = start + len(mention)
    type = parse_optional_name(values.get(f"{role}_type"), f"{role}_type")
    concept = parse_optional_name(values.get(f"{role}_concept"), f"{role}_concept")
    entity = Entity(id, *parse_span((start, end), f"the {role}"), type, concept=concept)
    validate_mention(entity, text, mention)
    return entity


def _flatten_argument(role: str, argument: Record) -> Row:
    """Return the fields of an entity object. KLUE's "end_idx" is inclusive."""
    if "start_idx" in argument:
        start, last = parse_span((argument["start_idx"], argument["end_idx"]), f"the {role}")
        argument = {**argument, "start": start, "end": last + 1}
    fields = {f"{role}_{key}": argument[key] for key in ("start", "end", "type", "concept") if key in argument}
    return fields | {role: argument.get("text") or argument.get("word") or argument.get("name")}


def _find_unique_mention(role: str, mention: str, text: str) -> int:
    start = text.find(mention)
    if start < 0:
        raise BertreError(f"the {role} {mention!r:.60} is not in the text; spell it as the text does")
    if text.find(mention, start + 1) >= 0:
        raise BertreError(f"the {role} {mention!r:.60} occurs more than once in the text; add a {role}_start column")
    return start


RECORD_FORMAT = RecordFormat("pairs", _detect_record, _parse_record)
