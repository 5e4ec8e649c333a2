"""Tables of untyped cells under a header row, as in CSV files and spreadsheets."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat

from bertre.data.documents import Document
from bertre.formats import marked, pairs
from bertre.formats.base import PendingDocument, ReadContext, Row
from bertre.formats.columns import (
    NESTED_COLUMNS,
    apply_column_map,
    normalize_column_name,
    resolve_column_map,
)
from bertre.formats.errors import ErrorLocation
from bertre.formats.records import parse_mapped_row
from bertre.utils.errors import BertreError

MAX_HEADER_ROW_NUMBER = 50
_DETECTION_ROW_COUNT = 20
# pandas writes the label 1 as 1.0 if its column has an empty cell.
_INTEGRAL_FLOAT = re.compile(r"\s*(-?\d+)\.0\s*")

SheetRow = tuple[str, Sequence[str] | BertreError]
"""The location of a data row, and its cells or the reason why they cannot be read."""


def is_header(cells: Iterable[str], column_map: dict[str, str]) -> bool:
    """Return True if one of `cells` names the text column."""
    text_names = [normalize_column_name(column_map["text"])] if "text" in column_map else marked.TEXT_KEYS
    return any(normalize_column_name(cell) in text_names for cell in cells)


def describe_missing_header(column_map: dict[str, str]) -> str:
    return (
        f'found no header row with a "{column_map.get("text", "text")}" column; add one, such as text,label, '
        "or name the column with `column_map=text=COLUMN`"
    )


def has_offset_columns(names: list[str], column_map: dict[str, str]) -> bool:
    """Return True if other columns count the characters of the text, which must then be read verbatim."""
    fields = (*column_map, *map(normalize_column_name, names))
    return any(field in NESTED_COLUMNS or field.endswith(("_start", "_offset")) for field in fields)


def read_sheet(
    location: str, names: list[str], rows: Iterator[SheetRow], context: ReadContext
) -> Iterator[PendingDocument]:
    """Yield a document for each of `rows`. `location` is that of the header, whose cells are `names`."""
    with ErrorLocation(location):
        keys = [name.lower() for name in names if name]
        if len(set(keys)) < len(keys):
            raise BertreError(f"the header names a column twice ({', '.join(names)}); rename one")
        resolve_column_map(names, context.options.column_map)
    first_rows = list(islice(rows, _DETECTION_ROW_COUNT))
    # Among marked sentences, a row without markers is an error, and not raw text.
    is_marked = any(not isinstance(cells, BertreError) and any(map(marked.has_pair, cells)) for _, cells in first_rows)
    for index, (row_location, cells) in enumerate(chain(first_rows, rows), 1):
        yield row_location, partial(_parse_row, names, cells, str(index), context, is_marked=is_marked)


def arrange_cells(rows: Iterable[Row], columns: Iterable[str]) -> tuple[list[str], Iterator[list[object]]]:
    """Return the header, which has `columns` and any additional key of the first row, and the cells of each row."""
    rows = iter(rows)
    first_rows = list(islice(rows, 1))
    names = list(dict.fromkeys(chain(columns, *first_rows)))
    return names, (list(map(row.get, names)) for row in chain(first_rows, rows))


def _parse_row(
    names: list[str], cells: Sequence[str] | BertreError, default_id: str, context: ReadContext, *, is_marked: bool
) -> Document | None:
    if isinstance(cells, BertreError):
        raise cells
    if any(cell.strip() for cell in cells[len(names) :]):
        raise BertreError(
            f"the row has {len(cells)} cells and the header {len(names)}; quote text that contains the delimiter"
        )
    column_map = context.options.column_map
    if len(cells) < len(names) and not is_header(names[: len(cells)], column_map):
        raise BertreError('the row ends before its "text" column; remove it, or quote text that contains a line break')
    record = dict(zip(names, chain(cells, repeat("")), strict=False))
    record.pop("", None)
    if column_map:
        record = apply_column_map(record, column_map)
    for name in record:
        if normalize_column_name(name) in marked.LABEL_KEYS and (match := _INTEGRAL_FLOAT.fullmatch(record[name])):
            record[name] = match[1]
    if is_marked and not pairs.has_mapped_argument(column_map):
        return marked.parse_record(record, default_id, context)
    return parse_mapped_row(record, default_id, context)
