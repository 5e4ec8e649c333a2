"""JSON objects and Python mappings, whose keys determine their format."""

from collections.abc import Mapping

from bertre.data.documents import Document
from bertre.formats import (
    bigbio,
    bioc,
    doccano,
    docred,
    dygie,
    fewrel,
    label_studio,
    marked,
    native,
    opennre,
    pairs,
    prodigy,
    spert,
    tacred,
)
from bertre.formats.base import ReadContext, Record, RecordFormat
from bertre.formats.columns import (
    TableRow,
    apply_column_map,
    convert_row_to_record,
    normalize_column_name,
    rename_native_columns,
)
from bertre.utils.errors import BertreError, format_names

_MODULES = (
    tacred,
    docred,
    opennre,
    bigbio,
    bioc,
    spert,
    fewrel,
    label_studio,
    doccano,
    pairs,
    marked,
    prodigy,
    native,
    dygie,
)
RECORD_FORMATS = {module.RECORD_FORMAT.name: module.RECORD_FORMAT for module in _MODULES}


def detect_record_format(record: Record) -> RecordFormat | None:
    if record.get("entities") is not None and "text" in record:  # The other keys of a native document are arbitrary.
        return doccano.RECORD_FORMAT if doccano.RECORD_FORMAT.detect(record) else native.RECORD_FORMAT
    for format in RECORD_FORMATS.values():
        if format.detect(record):
            return format
    return None


def parse_record(record: object, default_id: str, context: ReadContext) -> Document | None:
    """Parse a mapping in the requested or detected format. A string is a marked sentence or raw text."""
    if isinstance(record, str):
        return _parse_mapped_record({"text": record}, default_id, context)
    if not isinstance(record, (dict, Mapping)):
        raise BertreError(f'expected a document (an object with "text" and "entities"), got {record!r:.40}')
    is_row = isinstance(record, TableRow)
    # The columns of a Label Studio task are the keys of its data.
    if (column_map := context.options.column_map) and not label_studio.RECORD_FORMAT.detect(record):
        record = apply_column_map(record, column_map)
    return (parse_mapped_row if is_row else _parse_mapped_record)(record, default_id, context)


def parse_mapped_row(row: Record, default_id: str, context: ReadContext) -> Document | None:
    """Parse a row of a table to which `column_map` has been applied."""
    row = rename_native_columns(row)
    if not (record := convert_row_to_record(row)):
        # Skipping it would misalign the pipeline's results with the rows.
        raise BertreError('the row is empty; fill in the text, or remove the row, in pandas with dropna(how="all")')
    if "entities" not in record:  # A pair with a missing argument is an error, and not raw text.
        record |= {name: "" for name in pairs.find_columns(tuple(row)).values() if name not in record}
    return _parse_mapped_record(record, default_id, context)


def _parse_mapped_record(record: Record, default_id: str, context: ReadContext) -> Document | None:
    """Parse a record to which `column_map` has been applied."""
    if pairs.has_mapped_argument(context.options.column_map) and not label_studio.RECORD_FORMAT.detect(record):
        return pairs.RECORD_FORMAT.parse(record, default_id, context)
    if not context.options.format and doccano.is_empty_example(record, context):
        return doccano.RECORD_FORMAT.parse(record, default_id, context)
    if format := RECORD_FORMATS.get(context.options.format or "") or detect_record_format(record):
        return format.parse(record, default_id, context)
    if names := [name for name in record if normalize_column_name(name) in marked.TEXT_KEYS]:
        return native.RECORD_FORMAT.parse(apply_column_map(record, {"text": names[0]}), default_id, context)
    raise BertreError(
        f'expected a document with "text" and "entities", got the keys {format_names(record)}; '
        "fill in the text, or name its column with `column_map=text=COLUMN`"
    )
