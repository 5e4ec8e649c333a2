"""Plain text: one marked sentence per line, or one raw document per file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bertre.data.documents import Document
from bertre.formats import marked
from bertre.formats.base import Format, PendingDocument, ReadContext
from bertre.formats.files import FileSample, read_lines, read_text, strip_gzip_suffix, validate_line

_DETECTION_LINE_COUNT = 20


def parse_raw_file(path: Path) -> Document:
    return Document(strip_gzip_suffix(path).stem, read_text(path), raw=True)


def _read_raw_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    yield str(path), partial(parse_raw_file, path)


def _read_marked_lines(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    for index, (line_number, line) in enumerate(read_lines(path), 1):
        yield f"{path}:{line_number}", partial(_parse_marked_line, line, str(index))


def _parse_marked_line(line: str, id: str) -> Document:
    return marked.parse_sentence(validate_line(line), id)


def _detect_marked_lines(sample: FileSample) -> bool:
    """A file whose first line lacks markers is still not raw text if most of its lines are marked."""
    lines = [line for line in sample.text.split("\n", _DETECTION_LINE_COUNT)[:_DETECTION_LINE_COUNT] if line.strip()]
    return marked.has_markers(sample.first_line) or 2 * sum(map(marked.has_pair, lines)) > len(lines)


MARKED_LINES_FORMAT = Format(
    name="marked-lines", suffixes=(".txt",), detect=_detect_marked_lines, read=_read_marked_lines
)
RAW_FORMAT = Format(
    name="text",
    suffixes=(".txt",),
    detect=lambda sample: sample.suffix == ".txt",
    read=_read_raw_file,
    is_unannotated=True,
)
