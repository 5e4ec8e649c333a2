"""The formats, in the order in which they are detected."""

from bertre.formats import (
    bioc_xml,
    biocreative,
    brat,
    delimited,
    graph,
    html,
    jsonl,
    parquet,
    pubtator,
    semeval,
    text,
    webanno,
    xlsx,
)
from bertre.formats.base import Format

_FORMATS = (
    parquet.FORMAT,
    xlsx.FORMAT,
    brat.FORMAT,
    webanno.FORMAT,
    bioc_xml.FORMAT,
    pubtator.FORMAT,
    jsonl.FORMAT,
    biocreative.FORMAT,
    semeval.FORMAT,
    delimited.CSV_FORMAT,
    delimited.TSV_FORMAT,
    text.MARKED_LINES_FORMAT,
    text.RAW_FORMAT,
    html.FORMAT,
    graph.GRAPHML_FORMAT,
    graph.NEO4J_FORMAT,
    jsonl.LABEL_STUDIO_FORMAT,
    *jsonl.RECORD_FILE_FORMATS,
    bioc_xml.XML_OR_JSON_FORMAT,
)

INPUT_FORMATS: dict[str, Format] = {format.name: format for format in _FORMATS if format.suffixes}
OUTPUT_FORMATS: dict[str, Format] = {format.name: format for format in _FORMATS if format.output_suffixes}
