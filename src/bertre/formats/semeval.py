"""SemEval-2010 Task 8: a numbered, quoted sentence, then its label and a comment if the split has them."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from bertre.data.documents import Document
from bertre.formats import marked
from bertre.formats.base import Format, PendingDocument, ReadContext
from bertre.formats.files import Line, collect_lines, read_blocks, validate_lines
from bertre.utils.errors import BertreError

_SENTENCE_START = re.compile(r'\s*\d+\s+"')
_SENTENCE = re.compile(r'\s*(\d+)\s+"(.*)"\s*$')


def _read_file(path: Path, context: ReadContext) -> Iterator[PendingDocument]:
    for line_number, lines in read_blocks(path, _starts_block):
        yield f"{path}:{line_number}", partial(_parse_block, path, lines)


def _starts_block(line: str, first_line: str) -> bool:
    """A malformed sentence line also starts a block, so that it is not read as the previous sentence's label."""
    return bool(_SENTENCE_START.match(line)) or ("<" in line and not _is_comment(line) and marked.has_markers(line))


def _is_comment(line: str) -> bool:
    return line.lstrip()[:7].lower() == "comment"


def _parse_block(path: Path, lines: Iterable[Line]) -> Document:
    (_, first_line), *other_lines = validate_lines(path, collect_lines(lines))
    labels = [line for _, line in other_lines if not _is_comment(line)]
    if not (match := _SENTENCE.match(first_line)) or len(labels) > 1:
        raise BertreError('expected NUMBER<tab>"SENTENCE", then at most a label line and a Comment: line')
    return marked.parse_sentence(match[2], match[1], labels[0] if labels else None)


FORMAT = Format(
    name="semeval",
    suffixes=(".txt",),
    detect=lambda sample: _SENTENCE.match(sample.first_line) and marked.has_markers(sample.text),
    read=_read_file,
)
