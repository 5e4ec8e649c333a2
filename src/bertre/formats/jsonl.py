"""JSON Lines and JSON files, with records in any record format."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import msgspec

from bertre.data.documents import Document
from bertre.formats import bioc, doccano, label_studio
from bertre.formats.base import Format, PendingDocument, ReadContext, RecordFormat
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import FileSample, open_text, read_lines, validate_line
from bertre.formats.json_stream import JsonStream, validate_json_size
from bertre.formats.records import RECORD_FORMATS, detect_record_format, parse_record
from bertre.utils.errors import BertreError, InputError

_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)
_JSON_START = re.compile(r'\{\s*"|\[\s*[{\]]')


def write_jsonl(documents: Iterable[Document], stream: TextIO) -> None:
    _write_objects((document.to_dict() for document in documents), stream)


def _write_objects(objects: Iterable[Mapping[str, object]], stream: TextIO) -> None:
    stream.writelines(_ENCODER.encode(item) + "\n" for item in objects)


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    def parse(decode: Callable[[], object], default_id: str) -> Document | None:
        return parse_record(decode(), default_id, context)

    for index, (location, decode) in enumerate(_locate_records(path), 1):
        yield location, partial(parse, decode, str(index))


def _scan_records(path: Path) -> Iterator[object]:
    for location, decode in _locate_records(path):
        with suppress(InputError), ErrorLocation(location):
            yield decode()


def _locate_records(path: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the location of each record, and a function that decodes it."""
    sample = FileSample(path)
    container_keys = bioc.find_container_keys(sample.text)
    if container_keys or sample.text.startswith("[") or sample.first_line.strip() == "{":
        with open_text(path) as stream, ErrorLocation(path) as location:
            json_stream = JsonStream(stream)
            try:
                for index, record in enumerate(json_stream.read_records(container_keys), 1):
                    yield f"{path}, record {index}", partial(_return_record, record)
            finally:
                location.line_number = json_stream.line_number
    else:
        for line_number, line in read_lines(path):
            yield f"{path}:{line_number}", partial(_decode_line, line)


def _return_record(record: object) -> object:
    return record


def _decode_line(line: str) -> object:
    validate_json_size(validate_line(line))
    # The standard decoder is slower, but accepts NaN and gives the column of an error.
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(line)
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise BertreError(f"not valid JSON ({error.msg}, column {error.colno}); write one object per line") from None


def _has_record_format(record_format: RecordFormat, sample: FileSample) -> bool:
    """Return True if the first valid record of the file has `record_format`."""
    with suppress(InputError):
        for record in islice(_scan_records(sample.path), 1):
            return isinstance(record, dict) and detect_record_format(record) is record_format
    return False


def create_file_format(record_format: RecordFormat) -> Format:
    """Return the format of JSON files whose records have `record_format`."""
    detect = partial(_has_record_format, record_format)
    return replace(FORMAT, name=record_format.name, detect=detect, variant_of=(FORMAT.name,), output_suffixes=())


FORMAT = Format(
    name="jsonl",
    suffixes=_SUFFIXES,
    detect=lambda sample: sample.suffix in _SUFFIXES or _JSON_START.match(sample.text),
    read=_read_file,
    scan_records=_scan_records,
    select_files=partial(doccano.select_member_files, _scan_records),
    has_columns=True,
    output_suffixes=_SUFFIXES,
    write=lambda documents, stream, options: write_jsonl(documents, stream),
    write_rows=lambda rows, columns, stream: _write_objects(rows, stream),
)
LABEL_STUDIO_FORMAT = replace(
    create_file_format(label_studio.RECORD_FORMAT),
    output_suffixes=(".json",),
    write=label_studio.write_tasks,
    write_rows=None,
)
RECORD_FILE_FORMATS = [
    create_file_format(item)
    for item in RECORD_FORMATS.values()
    if item not in (bioc.RECORD_FORMAT, label_studio.RECORD_FORMAT)
]
"""The formats that are only read. The `bioc_xml` module registers BioC, because its name also covers XML."""
