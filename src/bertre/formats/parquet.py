"""Parquet: any table layout as input, and documents or concept edges as output."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from bertre.data.documents import Document
from bertre.data.limits import MAX_RECORD_CHARACTERS, validate_limit
from bertre.formats.arrow import build_document_table, get_document_schema
from bertre.formats.base import Format, PendingDocument, ReadContext, Row
from bertre.formats.columns import TableRow
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import open_binary
from bertre.formats.frames import iterate_arrow_rows
from bertre.formats.options import WriteOptions
from bertre.formats.records import parse_record
from bertre.utils.errors import InputError

_SUFFIXES = (".parquet", ".pq")
# Dictionary encoding hides the size of a repeated text, so a batch of the longest texts must fit in memory.
_READ_ROW_COUNT = 32
_BUFFER_SIZE = 1 << 20
_ROW_GROUP_SIZE = 4_000_000
_ITEM_SIZE = 100
_EDGE_GROUP_ROW_COUNT = 10_000


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    for index, row in enumerate(_read_rows(path), 1):
        yield f"{path}, row {index}", partial(parse_record, row, str(index), context)


def _read_rows(path: Path) -> Iterator[TableRow]:
    import pyarrow.parquet

    with open_binary(path) as stream, ErrorLocation(path):
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_SIZE, pre_buffer=False)
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                validate_limit(group.total_byte_size // max(group.num_rows, 1), MAX_RECORD_CHARACTERS, "bytes")
            yield from iterate_arrow_rows(file.iter_batches(_READ_ROW_COUNT, use_threads=False), file.schema_arrow)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(str(path), f"not a valid Parquet file ({error!s:.100}); export it again") from None


def _write_documents(documents: Iterable[Document], stream: TextIO, options: WriteOptions) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(stream.buffer, get_document_schema(), compression="zstd") as writer:
        for group in _split_row_groups(documents):
            writer.write_table(build_document_table(group))


def _write_rows(rows: Iterable[Row], column_types: Mapping[str, type], stream: TextIO) -> None:
    import pyarrow.parquet

    types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema, rows = pyarrow.schema({name: types[type] for name, type in column_types.items()}), iter(rows)
    with pyarrow.parquet.ParquetWriter(stream.buffer, schema, compression="zstd") as writer:
        while group := list(islice(rows, _EDGE_GROUP_ROW_COUNT)):
            writer.write_table(pyarrow.Table.from_pylist(group, schema))


def _split_row_groups(documents: Iterable[Document]) -> Iterator[list[Document]]:
    group, size = [], 0
    for document in documents:
        group.append(document)
        size += len(document.text) + _ITEM_SIZE * (1 + len(document.entities) + len(document.relations or ()))
        if size >= _ROW_GROUP_SIZE:
            yield group
            group, size = [], 0
    if group:
        yield group


FORMAT = Format(
    name="parquet",
    suffixes=_SUFFIXES,
    detect=lambda sample: sample.suffix in _SUFFIXES,
    read=_read_file,
    scan_records=_read_rows,
    output_suffixes=_SUFFIXES,
    has_columns=True,
    is_binary=True,
    write=_write_documents,
    write_rows=_write_rows,
)
