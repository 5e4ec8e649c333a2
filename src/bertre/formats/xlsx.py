"""Excel workbooks: any table layout as input, and tables of relations as output."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile

from bertre.data.documents import Document
from bertre.data.fields import parse_name
from bertre.formats import sheets, table
from bertre.formats.archives import ARCHIVE_ERRORS, get_extracted_size
from bertre.formats.base import Format, PendingDocument, ReadContext, Row
from bertre.formats.columns import normalize_column_name
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import open_binary
from bertre.formats.options import WriteOptions
from bertre.utils.errors import BertreError, InputError

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

_MAX_EXTRACTED_SIZE = 250_000_000
# openpyxl builds a whole row at once, so a small file of one endless row could exhaust the memory.
_MAX_COMPRESSION_RATIO = 400
_MIN_SIZE_LIMIT = 20_000_000
_MAX_ROW_COUNT = 1_048_576
_MAX_CELL_LENGTH = 32_767
# XML cannot hold most control characters, so a workbook escapes them. openpyxl leaves that to its caller.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_UNSAFE_CHARACTER = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_NumberedRow = tuple[int, list[str]]


@contextmanager
def _open_workbook(path: Path) -> Iterator[Workbook]:
    from openpyxl import load_workbook

    remedy = "save it again as .xlsx, without a password"
    with open_binary(path) as stream, ErrorLocation(path, remedy):
        try:
            size_limit = min(max(_MAX_COMPRESSION_RATIO * path.stat().st_size, _MIN_SIZE_LIMIT), _MAX_EXTRACTED_SIZE)
            if get_extracted_size(ZipFile(stream)) > size_limit:
                raise BertreError(f"the workbook expands beyond the limit of {size_limit:,} bytes; save it as CSV")
            with warnings.catch_warnings(action="ignore"):  # They concern styles and other unused parts.
                workbook = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            with closing(workbook):
                yield workbook
        except (*ARCHIVE_ERRORS, ParseError, OSError) as error:
            raise BertreError(f"not a valid workbook ({error!s:.100}); {remedy}") from None


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    column_map, has_table = context.options.column_map, False
    with _open_workbook(path) as workbook:
        codebook_titles = _find_codebooks(workbook, column_map)
        for sheet in workbook.worksheets:
            location = f"{path}, sheet {sheet.title}"
            if sheet.sheet_state != "visible":
                context.report.add_skipped("sheet", "hidden", location)
                continue
            if sheet.title in codebook_titles:
                context.report.add_skipped("sheet", "describes the columns of another sheet", location)
                continue
            rows = _read_rows(sheet)
            if preamble := _read_preamble(rows, column_map):
                has_table = True
                *titles, (header_number, names) = preamble
                for number, _ in titles:
                    context.report.add_skipped("row", "before the header row", f"{location}, row {number}")
                data_rows = ((f"{location}, row {number}", cells) for number, cells in rows if cells != names)
                names = [name.strip() for name in names]
                yield from sheets.read_sheet(f"{location}, row {header_number}", names, data_rows, context)
            else:
                context.report.add_skipped("sheet", "no text column", location)
    if not has_table:
        raise InputError(str(path), sheets.describe_missing_header(column_map))


def _find_codebooks(workbook: Workbook, column_map: dict[str, str]) -> set[str]:
    """Return the titles of the sheets whose "text" cell is in a column that lists another sheet's column names."""
    headers, text_columns = {}, {}
    for sheet in workbook.worksheets if len(workbook.worksheets) > 1 else ():
        rows = list(islice(_read_rows(sheet), sheets.MAX_HEADER_ROW_NUMBER))
        if preamble := _read_preamble(iter(rows), column_map):
            names = preamble[-1][1]
            index = next(index for index, name in enumerate(names) if sheets.is_header([name], column_map))
            headers[sheet.title] = set(map(normalize_column_name, names)) - {""}
            text_columns[sheet.title] = {normalize_column_name(row[index]) for _, row in rows if index < len(row)}
    return {
        title
        for title, cells in text_columns.items()
        if any(names != headers[title] and len(names & cells) > max(1, len(names) / 2) for names in headers.values())
    }


def _read_preamble(rows: Iterator[_NumberedRow], column_map: dict[str, str]) -> list[_NumberedRow]:
    """Return the rows up to and including the header, or none if there is no header."""
    preamble = []
    for row in islice(rows, sheets.MAX_HEADER_ROW_NUMBER):
        preamble.append(row)
        if sheets.is_header(row[1], column_map):
            return preamble
    return []


def _read_rows(sheet: ReadOnlyWorksheet) -> Iterator[_NumberedRow]:
    sheet.reset_dimensions()  # Some programs store wrong ones, which would cut off rows.
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _MAX_ROW_COUNT:
            raise BertreError(f"sheet {sheet.title} is over the limit of {_MAX_ROW_COUNT:,} rows; save it as CSV")
        if any(map(str.strip, cells := list(map(_format_value, values)))):
            yield number, cells


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, date | time | timedelta):
        return str(value)
    return "" if value is None else parse_name(value, "cell")


def _find_skip_cause(path: Path, column_map: dict[str, str]) -> str | None:
    """A corpus directory often has workbooks of notes or statistics."""
    try:
        with _open_workbook(path) as workbook:
            has_table = any(_read_preamble(_read_rows(sheet), column_map) for sheet in workbook.worksheets)
    except InputError:
        return "not a valid workbook"
    return None if has_table else "no text column"


def _write_rows(rows: Iterable[Row], columns: Iterable[str], stream: TextIO) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    def create_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = _UNSAFE_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(text) > _MAX_CELL_LENGTH:
            raise BertreError(f"{value!r:.40} is over the {_MAX_CELL_LENGTH:,} characters of a cell; write .parquet")
        if not text.startswith(("=", "+", "-", "@", "#")):
            return text
        # The type makes it text in the file, and the prefix keeps it text when the cell is edited.
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.quotePrefix = "s", True
        return cell

    names, cell_rows = sheets.arrange_cells(rows, columns)
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("relations")
    sheet.freeze_panes = "A2"
    try:
        sheet.append(list(map(create_cell, names)))
        for number, values in enumerate(cell_rows, 2):
            if number > _MAX_ROW_COUNT:
                raise BertreError(f"a sheet holds {_MAX_ROW_COUNT:,} rows, and there are more; write .parquet or .csv")
            sheet.append(list(map(create_cell, values)))
    finally:
        workbook.save(stream.buffer)  # Only saving removes openpyxl's temporary file.


def _write_documents(documents: Iterable[Document], stream: TextIO, options: WriteOptions) -> None:
    _write_rows(table.build_relation_rows(documents, options.language), table.RELATION_COLUMNS, stream)


FORMAT = Format(
    name="xlsx",
    suffixes=(".xlsx",),
    detect=lambda sample: sample.suffix == ".xlsx",
    read=_read_file,
    find_skip_cause=_find_skip_cause,
    has_columns=True,
    is_binary=True,
    output_suffixes=(".xlsx",),
    write=_write_documents,
    write_rows=_write_rows,
)
