"""BioC XML, converted to the structure of BioC JSON."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from bertre.data.limits import MAX_NESTING_DEPTH, MAX_RECORD_CHARACTERS, MAX_RECORD_ITEMS, NESTING_ERROR, validate_limit
from bertre.formats import bioc, jsonl
from bertre.formats.base import Format, PendingDocument, ReadContext, Record
from bertre.formats.errors import ErrorLocation
from bertre.formats.files import FileSample, get_chunk_size, open_binary
from bertre.utils.errors import BertreError, InputError

_XML_START = re.compile(r"<(\?xml|!DOCTYPE|!--|collection)")


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    for index, record in enumerate(_read_records(path), 1):
        yield f"{path}, record {index}", partial(bioc.parse_record, record, str(index), context)


def _read_records(path: Path) -> Iterator[Record]:
    with open_binary(path) as stream, ErrorLocation(path, "export it again"):
        try:
            yield from map(_convert_element, _iterate_document_elements(stream))
        except ParseError as error:
            raise InputError(f"{path}:{error.position[0]}", f"not valid XML ({error}); export it again") from None


def _iterate_document_elements(stream: IO[bytes]) -> Iterator[Element]:
    """Yield each <document>, keeping only the current one in memory and checking the limits as it grows."""
    parser: XMLPullParser[Any] = XMLPullParser(events=("start", "end"))
    root, prolog = None, b""
    depth = element_count = byte_count = 0
    while chunk := stream.read(get_chunk_size(byte_count)):
        validate_limit(byte_count, MAX_RECORD_CHARACTERS, "bytes of XML")
        byte_count += len(chunk)
        if root is None and b"<!ENTITY" in (prolog := prolog[-8:] + chunk):  # Entity expansion evades the size limit.
            raise BertreError("XML entity declarations are not supported; export the file with its entities expanded")
        parser.feed(chunk)
        for event, element in cast(Iterator[tuple[str, Element]], parser.read_events()):
            if event == "start":
                root = _validate_root(element) if root is None else root
                depth, element_count = depth + 1, element_count + 1
                if depth > MAX_NESTING_DEPTH:
                    raise BertreError(NESTING_ERROR)
                continue
            depth -= 1
            if element.tag == "document" and root is not None:
                yield element
                root.clear()
                element_count = byte_count = 0
        validate_limit(element_count, MAX_RECORD_ITEMS, "XML elements")
    parser.close()


def _validate_root(element: Element) -> Element:
    if element.tag not in ("collection", "document"):
        raise BertreError(f"expected BioC, which starts with <collection>, got <{element.tag:.40}>")
    return element


def _convert_element(element: Element) -> dict[str, Any]:
    record: dict[str, Any] = {**element.attrib, "infons": {}}
    for child in element:
        if child.tag == "infon":
            record["infons"][child.get("key", "")] = child.text
        elif child.tag in ("id", "offset", "text"):
            record[child.tag] = child.text or ""
        else:
            record.setdefault(f"{child.tag}s", []).append(_convert_element(child))
    return record


FORMAT = Format(
    name="bioc-xml",
    suffixes=(".xml", ".bioc"),
    detect=lambda sample: _XML_START.match(sample.text),
    read=_read_file,
    scan_records=_read_records,
)
_JSON_FORMAT = jsonl.create_file_format(bioc.RECORD_FORMAT)


def _select_format(path: Path) -> Format:
    return FORMAT if FileSample(path).text.startswith("<") else _JSON_FORMAT


XML_OR_JSON_FORMAT = Format(
    name=_JSON_FORMAT.name,
    suffixes=(*FORMAT.suffixes, *_JSON_FORMAT.suffixes),
    detect=lambda sample: _select_format(sample.path).detect(sample),
    variant_of=(FORMAT.name, jsonl.FORMAT.name),
    read=lambda path, context: _select_format(path).read(path, context),
    scan_records=lambda path: _select_format(path).scan_records(path),
)
