"""CSV and TSV: any table layout as input, and tables of relations as output."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from bertre.data.documents import Document
from bertre.data.limits import MAX_DOCUMENT_CHARACTERS, validate_text_length
from bertre.formats import marked, pairs, sheets, table
from bertre.formats.base import Format, PendingDocument, ReadContext, Row
from bertre.formats.files import (
    FileSample,
    Line,
    get_data_suffix,
    read_lines,
    read_terminated_lines,
    validate_line,
    validate_utf8,
)
from bertre.formats.options import WriteOptions
from bertre.utils.errors import BertreError, InputError

_MAX_ROW_LINE_COUNT = 1_000
_DELIMITERS_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_NO_DELIMITER = "\x1f"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    names: list[str]
    is_padded: bool
    """Whether a space follows each delimiter."""


def _find_header(lines: Iterable[Line], column_map: dict[str, str]) -> _Header | None:
    """Return the first row that has a text column. Title rows may precede it."""
    for line_number, line in islice(lines, sheets.MAX_HEADER_ROW_NUMBER):
        for delimiter in "\t,;|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if sheets.is_header(cells, column_map):
                return _Header(line_number, delimiter, [cell.strip() for cell in cells], f"{delimiter} " in line)
    return None


def _detect_delimiter(sample: FileSample) -> str | None:
    """Return a tab for TSV, another delimiter for CSV, and None for a file that is neither."""
    if sample.suffix in _DELIMITERS_BY_SUFFIX:
        return _DELIMITERS_BY_SUFFIX[sample.suffix]
    if marked.has_markers(sample.text) and (header := _find_header(enumerate(sample.text.split("\n")), {})):
        return header.delimiter
    # Excel saves a tab-delimited table as .txt, and standard input has no suffix.
    if (header := _find_header([(1, sample.first_line)], {})) and (
        pairs.find_columns(tuple(header.names)) or sheets.has_offset_columns(header.names, {})
    ):
        return header.delimiter
    return "\t" if marked.has_markers(sample.first_line) and "\t" in sample.first_line else None


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    column_map = context.options.column_map
    if (header := _find_header(read_lines(path), column_map)) is None:
        raise InputError(f"{path}:1", sheets.describe_missing_header(column_map))
    if len(header.names) == 1 and get_data_suffix(path) == ".csv":  # A tab is then part of the text.
        header = header._replace(delimiter=_NO_DELIMITER)
    is_verbatim = sheets.has_offset_columns(header.names, column_map)
    lines = read_terminated_lines(path, newline="" if is_verbatim else None)
    for line_number, line in islice(lines, header.line_number):
        if line_number < header.line_number and line.strip(f" \r\n{header.delimiter}"):
            context.report.add_skipped("line", "before the header row", f"{path}:{line_number}")
    rows = _RowReader(lines, header, skips_spaces=header.is_padded or not is_verbatim).read_rows()
    located_rows = ((f"{path}:{line_number}", cells) for line_number, cells in rows)
    yield from sheets.read_sheet(f"{path}:{header.line_number}", header.names, located_rows, context)


class _RowReader:
    """Splits lines into rows. After a quoting error it resumes at the next line, so that only one row is lost."""

    def __init__(self, lines: Iterator[Line], header: _Header, *, skips_spaces: bool) -> None:
        self._lines, self._header, self._skips_spaces = lines, header, skips_spaces
        self._lookahead: deque[Line] = deque()

    def read_rows(self) -> Iterator[tuple[int, list[str] | BertreError]]:
        """Yield the line number and the cells, or the error, of each data row."""
        while line := self._lookahead.popleft() if self._lookahead else next(self._lines, None):
            line_number, text = line
            try:
                cells = self._split_row(validate_line(text))
                validate_utf8("".join(cells))
            except BertreError as error:
                yield line_number, error
                continue
            stripped = [cell.strip() for cell in cells]
            if any(stripped) and stripped != self._header.names:  # Concatenated files repeat the header.
                yield line_number, cells

    def _split_row(self, line: str) -> list[str]:
        validate_text_length(len(line))
        try:
            return self._parse_lines([line])[0]
        except csv.Error as error:
            cells = line.rstrip("\r\n").split(self._header.delimiter)
            # Scripts write TSV without quoting, so a quotation mark there may be part of the text.
            is_complete = "end of data" not in str(error) or marked.has_markers(line)
            if (
                self._header.delimiter in ("\t", _NO_DELIMITER)
                and len(cells) == len(self._header.names)
                and is_complete
            ):
                return cells
        try:
            cells, line_count = self._parse_lines(self._peek_row_lines(line))
        except csv.Error as error:
            raise BertreError(f'bad quoting ({error}); close the quote, and write a " inside quotes as ""') from None
        for _ in range(line_count - 1):
            self._lookahead.popleft()
        return cells

    def _peek_row_lines(self, first_line: str) -> Iterator[str]:
        """Yield the lines that a quoted cell may span. A second marked pair shows that a quote was left open."""
        yield first_line
        has_pair, character_count = marked.has_pair(first_line), len(first_line)
        for index in range(_MAX_ROW_LINE_COUNT - 1):
            if index == len(self._lookahead):
                if (next_line := next(self._lines, None)) is None:
                    return
                self._lookahead.append(next_line)
            line = self._lookahead[index][1]
            is_row = marked.has_pair(line) and line.count(self._header.delimiter) >= len(self._header.names) - 1
            character_count += len(line)
            if (has_pair and is_row) or character_count > MAX_DOCUMENT_CHARACTERS:
                return
            has_pair = has_pair or marked.has_pair(line)
            yield line

    def _parse_lines(self, lines: Iterable[str]) -> tuple[list[str], int]:
        """Return the cells of the first row, and the number of lines that it spans."""
        reader = csv.reader(lines, delimiter=self._header.delimiter, strict=True, skipinitialspace=self._skips_spaces)
        previous_limit = csv.field_size_limit(MAX_DOCUMENT_CHARACTERS)  # The limit is global, so it is restored.
        try:
            return next(reader, []), reader.line_num
        finally:
            csv.field_size_limit(previous_limit)


def _write_rows(rows: Iterable[Row], columns: Iterable[str], stream: TextIO, *, delimiter: str) -> None:
    names, cell_rows = sheets.arrange_cells(rows, columns)
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\r\n" if delimiter == "," else "\n")
    writer.writerow(names)
    writer.writerows(map(_escape_formula, cells) for cells in cell_rows)


def _write_documents(documents: Iterable[Document], stream: TextIO, options: WriteOptions, *, delimiter: str) -> None:
    rows = table.build_relation_rows(documents, options.language)
    _write_rows(rows, table.RELATION_COLUMNS, stream, delimiter=delimiter)


def _escape_formula(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from evaluating text as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


CSV_FORMAT = Format(
    name="csv",
    suffixes=(".csv",),
    detect=lambda sample: _detect_delimiter(sample) not in (None, "\t"),
    read=_read_file,
    has_columns=True,
    output_suffixes=(".csv",),
    write=partial(_write_documents, delimiter=","),
    write_rows=partial(_write_rows, delimiter=","),
)
TSV_FORMAT = Format(
    name="tsv",
    suffixes=(".tsv", ".tab"),
    detect=lambda sample: _detect_delimiter(sample) == "\t",
    read=_read_file,
    has_columns=True,
    output_suffixes=(".tsv",),
    write=partial(_write_documents, delimiter="\t"),
    write_rows=partial(_write_rows, delimiter="\t"),
)
