"""Reading documents from files, directories and Python objects."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from io import IOBase
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from bertre.data.documents import Document, validate_offsets
from bertre.data.report import InputReport, format_count
from bertre.formats.archives import extract_archives
from bertre.formats.base import ReadContext, Record
from bertre.formats.discovery import NO_DOCUMENT_ERROR, InputFile, find_input_files
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import contains_keyword
from bertre.formats.frames import iterate_column_rows, iterate_table_rows
from bertre.formats.marked import has_markers
from bertre.formats.options import ReadOptions
from bertre.formats.records import parse_record
from bertre.formats.streams import SpooledInput, spool_streams
from bertre.utils.errors import BertreError, InputError
from bertre.utils.files import PathLike
from bertre.visualization.html import Html, render_documents

if TYPE_CHECKING:
    import pandas
    import pyarrow
    from datasets import Dataset

Source = PathLike | Document | Record | Iterable[Any]
"""A path, a document, a marked sentence, or an iterable of those, such as a `Dataset` or a `DataFrame`."""
DocumentParser = Callable[[], Document | None]

_Error = TypeVar("_Error", bound=BertreError)
_NON_WHITESPACE = re.compile(r"\S")


def read_documents(source: Source, options: ReadOptions | None = None) -> Iterator[Document]:
    """Read validated documents one at a time.

    Args:
        source: A file, a directory, "-" for standard input, a document, a record in any JSON layout, a marked
            sentence, a list of any of those, a `datasets.Dataset`, a `pandas.DataFrame`, an Arrow table or the
            pipeline's result. A string without markers is a path; pass raw text as `{"text": …}`.
        options: The format, the error handler and other reading options.

    Returns:
        An iterator over the documents, in input order.

    Example:
        >>> from bertre import read_documents
        >>> [document] = read_documents(["<e1>Aspirin</e1> inhibits <e2>COX-1</e2>."])
        >>> [entity.get_text(document.text) for entity in document.entities]
        ['Aspirin', 'COX-1']
    """
    return _read_items(source, options or ReadOptions(), allows_paths=True)


def read_records(records: Source, options: ReadOptions | None = None) -> Iterator[Document]:
    """Like `read_documents`, but never open a file: a string without markers is raw text."""
    return _read_items(records, options or ReadOptions(), allows_paths=False)


def load_documents(source: Source, **options: Any) -> Dataset:
    """Read documents into a dataset.

    Args:
        source: Anything that `read_documents` accepts.
        **options: The fields of `ReadOptions`.

    Returns:
        A `datasets.Dataset` with one native document per row.

    Example:
        >>> from bertre import load_documents
        >>> load_documents(["train.jsonl", "dev.jsonl"]).column_names[:4]
        ['id', 'text', 'entities', 'relations']
    """
    from datasets import Dataset, Features, Json, Value

    rows = [document.to_dict() for document in read_documents(source, ReadOptions(**options))]
    # Annotations and unknown keys vary in structure between rows, which only JSON columns preserve.
    string_columns = {key: [row[key] for row in rows] for key in ("id", "text")}
    keys = dict.fromkeys(key for row in rows for key in row if key not in string_columns)
    json_columns = {key: [json.dumps(row[key], default=str) if key in row else None for row in rows] for key in keys}
    features = Features({key: Value("string") for key in string_columns} | {key: Json() for key in keys})
    return Dataset.from_dict(string_columns | json_columns, features)


def render(documents: Source) -> Html:
    """Draw documents with their entities and relations.

    Args:
        documents: Anything that `read_documents` accepts.

    Returns:
        An HTML fragment, as a string that a notebook displays.

    Example:
        >>> from bertre import render
        >>> "<svg" in render("annotations")
        True
    """
    return render_documents(read_documents(documents))


def is_path(item: object) -> TypeGuard[PathLike]:
    return not has_markers(item) if isinstance(item, str) else isinstance(item, os.PathLike)


def read_batch(
    batch: Mapping[str, Iterable[object]] | pyarrow.Table | pandas.DataFrame, options: ReadOptions | None = None
) -> Iterator[Document]:
    """Like `read_records`, for a batch of `datasets.map` or Ray Data, in which a mapping is a dict of columns."""
    return read_records(list(iterate_column_rows(batch)) if isinstance(batch, Mapping) else batch, options)


def _read_items(source: Source, options: ReadOptions, *, allows_paths: bool) -> Iterator[Document]:
    items = _iterate_items(source)
    is_consumed = isinstance(source, Iterator) or hasattr(source, "read_next_batch")
    context = ReadContext(options, None if is_consumed else lambda _: _iterate_items(source))

    def is_path_entry(entry: tuple[int, object]) -> bool:
        return allows_paths and not isinstance(entry[1], (dict, Document)) and is_path(entry[1])

    for are_paths, entries in groupby(enumerate(items, 1), is_path_entry):
        if are_paths:
            with closing(locate_documents([path for _, path in entries], options)) as parsers:
                yield from filter(None, (parse() for parse in parsers))
            continue
        for index, item in entries:
            location = f"record {index}"
            if isinstance(document := getattr(item, "document", item), Document):
                yield from _revalidate_document(document, location, options)
            elif document := _parse_or_reject(location, partial(parse_record, item, str(index), context), options):
                yield document


def _iterate_items(source: Any) -> Iterable[Any]:
    if (rows := iterate_table_rows(source)) is not None:
        return rows
    # The pipeline's result for one input is a list of relations, which has the document as an attribute.
    if isinstance(source, str | os.PathLike | Mapping) or isinstance(getattr(source, "document", source), Document):
        return [source]
    if isinstance(source, IOBase | bytes) or not isinstance(source, Iterable):
        raise BertreError(f"`source` must be a path, a document or a list of those, got {type(source).__name__}")
    return source


def locate_documents(paths: list[PathLike], options: ReadOptions) -> Generator[DocumentParser, None, None]:
    """Yield a function for each record at `paths`, so that a caller can skip records without parsing them.

    A function returns None for a rejected or skipped record. It must be called before the iterator advances, or never.
    """
    with spool_streams(paths) as files, extract_archives(files) as sources:
        roots = list(map(Path, sources))
        if copies := [source for source in sources if isinstance(source, SpooledInput)]:
            yield from _locate_in_copies(roots, copies, options)
        else:
            yield from _locate_in_files(roots, options)


def _locate_in_copies(roots: list[Path], copies: list[SpooledInput], options: ReadOptions) -> Iterator[DocumentParser]:
    """Read `roots`, which include temporary `copies`, with the name of the original in every location."""

    def restore_names(message: str) -> str:
        for copy in copies:
            message = copy.restore_name(message)
        return message

    def rename_error(error: _Error) -> _Error:
        return type(error)(*map(restore_names, error.args))

    def parse_and_rename(parse: DocumentParser) -> Document | None:
        try:
            if document := parse():
                document.source_location = restore_names(document.source_location)
        except InputError as error:
            raise rename_error(error) from None
        return document

    on_error = options.on_error
    renaming_options = replace(options, on_error=on_error and (lambda error: on_error(rename_error(error))))
    try:
        for parse in _locate_in_files(roots, renaming_options):
            yield partial(parse_and_rename, parse)
    except BertreError as error:
        raise rename_error(error) from None
    finally:
        for locations in options.report.examples.values():
            locations[:] = map(restore_names, locations)


def _locate_in_files(roots: list[Path], options: ReadOptions) -> Iterator[DocumentParser]:
    """Read `roots` as one source, whose files share the conventions that are inferred for their format."""
    groups = find_input_files(roots, options)
    all_files = [file for _, files in groups for file in files]
    format_names = {file.format.name for file in all_files}
    if options.column_map and all_files and not any(file.format.has_columns for file in all_files):
        raise InputError(str(roots[0]), f"the {all_files[0].format.name} format has no columns; omit `column_map`")
    contexts = {
        name: _create_context([file for file in all_files if file.format.name == name], options)
        for name in format_names
    }
    for root, files in groups:
        total_count = 0
        for file in files:
            context = contexts[file.format.name]
            if len(all_files) > 1:
                context.start_file(partial(_scan_files, [file]))
            record_count = yield from _locate_in_file(file, context)
            if record_count:
                options.report.file_count += len(file.related_files) or 1
            elif file.path != root:
                options.report.add_skipped("file", "contains no document", file.path)
            total_count += record_count
        if not total_count:
            options.reject(InputError(str(root), NO_DOCUMENT_ERROR), "file")


def _locate_in_file(file: InputFile, context: ReadContext) -> Generator[DocumentParser, None, int]:
    """Yield a parser for each record of `file`, and return the number of records and errors."""
    options, record_count = context.options, 0
    try:
        for location, parse in file.format.read(file.path, context):
            record_count += 1
            yield partial(_parse_or_reject, location, parse, options)
    except InputError as error:
        if options.on_error and record_count:
            remainder = f"; the file was not read beyond its first {format_count(record_count, 'record')}"
            error = InputError(error.location, error.cause + remainder)
        options.reject(error, "file")
        record_count += 1
    return record_count


def _create_context(files: list[InputFile], options: ReadOptions) -> ReadContext:
    """Return the context of `files`, which have one format."""
    context = ReadContext(options, partial(_scan_files, files))
    probe_context = ReadContext(
        replace(options, report=InputReport(), on_error=lambda error: None), partial(_scan_files, files)
    )
    probe_context.first_values = context.first_values
    context.probe = (parse() for file in files for parse in _locate_in_file(file, probe_context))
    return context


def _scan_files(files: list[InputFile], keyword: str) -> Iterator[object]:
    for file in files:
        with suppress(InputError):  # The error is reported when the file is read.
            if file.format.is_binary or contains_keyword(file.path, keyword):
                yield from file.format.scan_records(file.path)


def _parse_or_reject(location: str, parse: DocumentParser, options: ReadOptions) -> Document | None:
    try:
        with ErrorLocation(location):
            if (document := parse()) is None:
                return None
            document.source_location = location
            _remove_empty_entities(document, options.report)
            document.validate()
    except InputError as error:
        options.reject(error)
        return None
    options.report.document_count += 1
    return _apply_type_map(document, options.type_map)


def _revalidate_document(document: Document, default_location: str, options: ReadOptions) -> Iterator[Document]:
    location = document.source_location or default_location
    try:
        with ErrorLocation(location):
            document.validate()
    except InputError as error:
        options.reject(error)
    else:
        document.source_location = location
        yield _apply_type_map(document, options.type_map)


def _remove_empty_entities(document: Document, report: InputReport) -> None:
    """Remove the entities that cover no text, which would be paired like any other. A relation to one is an error."""
    text, remaining = document.text, []
    argument_ids: set[str] | None = None
    for entity in document.entities:
        if _NON_WHITESPACE.search(text, entity.start, entity.end):
            remaining.append(entity)
            continue
        validate_offsets(entity, len(text))
        argument_ids = argument_ids or {id for item in document.relations or () for id in (item.head, item.tail)}
        if entity.id in argument_ids:
            raise BertreError(
                f"entity {entity.id} at {entity.start}-{entity.end} is empty but has a relation; correct its offsets"
            )
        report.add_skipped("entity", "empty mention", document.location)
    document.entities = remaining


def _apply_type_map(document: Document, type_map: dict[str, str]) -> Document:
    if not type_map:
        return document
    entities = [replace(entity, type=type_map.get(entity.type or "", entity.type)) for entity in document.entities]
    return replace(document, entities=entities)
