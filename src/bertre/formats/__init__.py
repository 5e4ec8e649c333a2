"""Reading and writing documents. docs/formats.md describes each format."""

from bertre.formats.arrow import build_document_table, get_document_schema
from bertre.formats.discovery import list_input_files
from bertre.formats.jsonl import write_jsonl
from bertre.formats.options import ReadOptions
from bertre.formats.reading import (
    Source,
    load_documents,
    locate_documents,
    read_batch,
    read_documents,
    read_records,
    render,
)
from bertre.formats.registry import OUTPUT_FORMATS
from bertre.formats.rejects import RejectOptions, record_rejected_documents
from bertre.formats.streams import convert_to_paths, is_stream_input, spool_streams
from bertre.formats.writing import resolve_output_format, to_dataframe, validate_output, write_documents

__all__ = [
    "OUTPUT_FORMATS",
    "ReadOptions",
    "RejectOptions",
    "Source",
    "build_document_table",
    "convert_to_paths",
    "get_document_schema",
    "is_stream_input",
    "list_input_files",
    "load_documents",
    "locate_documents",
    "read_batch",
    "read_documents",
    "read_records",
    "record_rejected_documents",
    "render",
    "resolve_output_format",
    "spool_streams",
    "to_dataframe",
    "validate_output",
    "write_documents",
    "write_jsonl",
]
