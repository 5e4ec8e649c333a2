"""Writing documents to a file, a directory or standard output."""

import sys
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bertre.data.report import InputReport
from bertre.formats import table
from bertre.formats.files import get_data_suffix, open_output
from bertre.formats.graph import open_output_graph
from bertre.formats.options import ReadOptions, WriteOptions
from bertre.formats.reading import Source, is_path, read_documents
from bertre.formats.registry import OUTPUT_FORMATS
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError, format_names
from bertre.utils.files import PathLike, is_stream
from bertre.utils.manifest import OutputDirectory
from bertre.utils.outputs import validate_disjoint_paths, validate_exclusive_output, validate_output_path

if TYPE_CHECKING:
    import pandas

_STREAM_SUFFIX = ".jsonl"


def write_documents(
    documents: Source,
    path: PathLike | None,
    *,
    format: str | None = None,
    aggregate: str | None = None,
    schema: Schema | None = None,
    negative_label: str | None = None,
    language: str = "en",
    overwrite: bool = False,
    report: InputReport | None = None,
) -> None:
    """Write documents. The output appears only when it is complete.

    Args:
        documents: Anything that `read_documents` accepts.
        path: A file such as .jsonl, .parquet, .csv, .xlsx or .html, or a directory for brat. None is stdout.
        format: The output format, if `path` does not determine it.
        aggregate: "concept" writes one row for each edge between concepts.
        schema: The labels and types for brat's configuration, and the negative and symmetric labels for `aggregate`.
        negative_label: The label that `aggregate` excludes. It defaults to the schema's, or is inferred by name.
        language: The language of the sentence splitter, for tables and HTML.
        overwrite: Whether to replace an existing file, or a brat collection that bertre wrote.
        report: Counts the annotations that the format cannot represent. By default they are logged.

    Example:
        >>> from bertre import read_documents, write_documents
        >>> write_documents(read_documents("annotations"), "relations.csv")
    """
    path = None if path is None else Path(path)
    output_format = OUTPUT_FORMATS[resolve_output_format(path, format, aggregate)]
    if negative_label is not None and not aggregate and not output_format.is_graph:
        raise BertreError("`negative_label` applies only with `aggregate` or a graph format")
    sources = documents if isinstance(documents, list | tuple) else [documents]
    source_paths: list[Any] = list(filter(is_path, sources))
    validate_disjoint_paths(source_paths, path=path)
    validate_exclusive_output(path, source_paths)
    validate_output(path, output_format.name, overwrite=overwrite)
    documents = read_documents(documents)
    options = WriteOptions(schema, language, negative_label, report or ReadOptions().report)
    if path and output_format.write_directory and output_format.output_kind:
        with OutputDirectory(path, output_format.output_kind).publish() as staging_directory:
            output_format.write_directory(documents, staging_directory, options)
        return
    with open_output(path) if path else nullcontext(sys.stdout) as stream:
        if aggregate and output_format.write_rows:
            with open_output_graph(documents, options) as graph:
                output_format.write_rows(table.build_edge_rows(graph), table.EDGE_COLUMN_TYPES, stream)
        elif output_format.write:
            output_format.write(documents, stream, options)


def to_dataframe(documents: Source, *, language: str = "en") -> "pandas.DataFrame":
    """Tabulate the relations of documents.

    Args:
        documents: Anything that `read_documents` accepts, such as the pipeline's result.
        language: The language of the sentence splitter.

    Returns:
        A DataFrame with one row for each relation, in the columns of the CSV output.

    Example:
        >>> from bertre import to_dataframe
        >>> pair = {"text": "Aspirin inhibits COX-1.", "head": "Aspirin", "tail": "COX-1", "label": "INHIBITS"}
        >>> to_dataframe([pair]).loc[0, ["head", "label", "tail"]].tolist()
        ['Aspirin', 'INHIBITS', 'COX-1']
    """
    import pandas

    rows = list(table.build_relation_rows(read_documents(documents), language))
    frame = pandas.DataFrame(rows, columns=list(dict.fromkeys(chain(table.RELATION_COLUMNS, *rows))))
    # Without a type, a column of offsets with a missing value would hold floats.
    dtypes = {int: "Int64", float: "float64", bool: "bool"}
    return frame.astype({name: dtypes[type] for name, type in table.RELATION_COLUMN_TYPES.items() if type in dtypes})


def resolve_output_format(path: Path | None, format: str | None = None, aggregate: str | None = None) -> str:
    """Return `format` or else the format that `path` implies, after checking that it supports `aggregate`."""
    suffix = _STREAM_SUFFIX if path is None or is_stream(path) else "" if path.is_dir() else get_data_suffix(path)
    if format is None:
        format = next((name for name, item in OUTPUT_FORMATS.items() if suffix in item.output_suffixes), None)
    elif format not in OUTPUT_FORMATS:
        raise BertreError(f"the output format must be one of {format_names(OUTPUT_FORMATS)}, got {format}")
    if format is None:
        suffixes = format_names(item.output_suffixes[0] for item in OUTPUT_FORMATS.values() if not item.output_kind)
        raise BertreError(f"cannot write {path}; use one of the suffixes {suffixes}, or a directory for brat")
    if aggregate not in (None, "concept"):
        raise BertreError(f'`aggregate` must be "concept", got {aggregate}')
    if aggregate and not (OUTPUT_FORMATS[format].write_rows or OUTPUT_FORMATS[format].is_graph):
        raise BertreError(
            "`aggregate` needs a .csv, .tsv, .xlsx, .parquet, .jsonl or .graphml output, or the output format neo4j"
        )
    return format


def validate_output(path: Path | None, format: str, *, overwrite: bool = False) -> None:
    """Raise an error if `write_documents` would refuse to write `format` to `path`. Writes nothing."""
    kind = OUTPUT_FORMATS[format].output_kind
    if path is None:
        if kind:
            raise BertreError(f"the {format} format is a directory of files; name it with `output`")
        if OUTPUT_FORMATS[format].is_binary:
            raise BertreError(f"the {format} format is binary; name a file with `output`")
        return
    if kind:
        OutputDirectory(path, kind, "overwrite").validate(overwrite=overwrite)
    elif path.is_dir():
        raise BertreError(f"{path} is a directory; the {format} format is written to a file")
    validate_output_path(path, overwrite=overwrite)
