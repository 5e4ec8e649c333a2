"""Access to plain or gzipped files. Input is read within the size limits."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from io import TextIOWrapper
from itertools import groupby
from pathlib import Path
from typing import IO, TextIO, cast

from bertre.data.limits import (
    MAX_DOCUMENT_CHARACTERS,
    MAX_RECORD_CHARACTERS,
    MAX_RECORD_FIELDS,
    MAX_RECORD_ITEMS,
    validate_limit,
    validate_text_length,
)
from bertre.formats.errors import ErrorLocation
from bertre.utils.errors import BertreError, InputError
from bertre.utils.outputs import open_atomic_text, write_output_path

CHUNK_SIZE = 65_536
_MAX_CHUNK_SIZE = 4_000_000

Line = tuple[int, str]
"""A line number and the line, without its line ending."""


def is_gzipped(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def strip_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if is_gzipped(path) else path


def get_data_suffix(path: Path) -> str:
    """Return ".csv" for "a.CSV" and for "a.csv.gz"."""
    return strip_gzip_suffix(path).suffix.lower()


def get_chunk_size(pending_size: int) -> int:
    """Return how much to read next. A parser scans an incomplete record again, so the size grows with the record."""
    return min(max(pending_size, CHUNK_SIZE), _MAX_CHUNK_SIZE)


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(str(path), f"damaged gzip file ({error}); compress or download it again") from None
    except PermissionError:
        raise InputError(str(path), "permission denied; make the file readable") from None


@contextmanager
def open_text(path: Path, *, encoding: str = "utf-8-sig", newline: str | None = None) -> Iterator[IO[str]]:
    """Open a text stream. Invalid bytes are left to `validate_utf8`, so that they affect one record only."""
    with open_binary(path) as stream:
        yield TextIOWrapper(stream, encoding=encoding, errors="surrogateescape", newline=newline)


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """Open a text stream whose content replaces `path` on success."""
    if is_gzipped(path):
        with write_output_path(path) as file, gzip.open(file, "wt", encoding="utf-8", newline="") as stream:
            yield stream
    else:
        with open_atomic_text(path) as plain_stream:
            yield plain_stream


def validate_utf8(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BertreError(f"not UTF-8 text after {text[: error.start][-20:]!r}; save it as UTF-8") from None
    return text


def validate_line(line: str) -> str:
    """Return a line from `read_lines` unless it was truncated or is not UTF-8."""
    if len(line) > MAX_RECORD_CHARACTERS:
        raise BertreError(f"the line is over the limit of {MAX_RECORD_CHARACTERS:,} characters; split it")
    return validate_utf8(line)


def read_text(path: Path, *, encoding: str = "utf-8-sig") -> str:
    """Return the text of one document, with its line endings unchanged because offsets count them."""
    with open_text(path, encoding=encoding, newline="") as stream, ErrorLocation(path):
        text = stream.read(MAX_DOCUMENT_CHARACTERS + 1)
        validate_text_length(len(text))
        return validate_utf8(text)


def read_lines(path: Path) -> Iterator[Line]:
    """Yield the nonblank lines. The caller passes each to `validate_line` or `collect_lines`."""
    for line_number, line in read_terminated_lines(path):
        if (line and not line.isspace()) or len(line) > MAX_RECORD_CHARACTERS:
            yield line_number, line.removesuffix("\n")


def read_terminated_lines(path: Path, *, newline: str | None = None) -> Iterator[Line]:
    """Yield the lines, split at CR and LF only, with their line endings. `newline` is as for `open`."""
    with open_text(path, newline=newline) as stream:
        read_line = partial(stream.readline, MAX_RECORD_CHARACTERS + 2)
        for line_number, line in enumerate(iter(read_line, ""), 1):
            yield line_number, line.removeprefix("\ufeff")  # Concatenated files repeat the BOM.
            while line and line[-1] not in "\r\n":  # Discard the remainder of a truncated line.
                line = read_line()


def collect_lines(lines: Iterable[Line]) -> list[Line]:
    """Return the lines of one document, stopping as soon as they exceed a size limit."""
    collected, character_count = [], 0
    for line in lines:
        collected.append(line)
        character_count += len(line[1])
        if character_count > MAX_RECORD_CHARACTERS or len(collected) > MAX_RECORD_ITEMS:
            validate_limit(character_count, MAX_RECORD_CHARACTERS, "characters of text and annotation")
            validate_limit(len(collected), MAX_RECORD_ITEMS, "lines")
    if character_count > MAX_RECORD_FIELDS:
        field_count = sum(line.count(separator) for _, line in collected for separator in "\t ;|")
        validate_limit(field_count, MAX_RECORD_FIELDS, "fields")
    return collected


def validate_lines(path: Path, lines: list[Line]) -> list[Line]:
    """Return the lines from `collect_lines` unless one is not UTF-8."""
    for line_number, line in lines:
        if not line.isascii():
            with ErrorLocation(f"{path}:{line_number}"):
                validate_utf8(line)
    return lines


def read_document_lines(path: Path) -> list[Line]:
    """Return the validated lines of a file that holds one document."""
    with ErrorLocation(path):
        return validate_lines(path, collect_lines(read_lines(path)))


def read_blocks(path: Path, starts_block: Callable[[str, str], object]) -> Iterator[tuple[int, Iterator[Line]]]:
    """Yield the first line number and the nonblank lines of each block. Lines that are not consumed are discarded.

    `starts_block` receives a line and the first line of the current block.
    """
    block_start: Line | None = None

    def get_block_line_number(line: Line) -> int:
        nonlocal block_start
        if block_start is None or starts_block(line[1], block_start[1]):
            block_start = line
        return block_start[0]

    return groupby(read_lines(path), get_block_line_number)


class FileSample:
    """The name and, read on demand, the beginning of a file, from which its format is detected."""

    def __init__(self, path: Path) -> None:
        self.path, self.suffix = path, get_data_suffix(path)

    @cached_property
    def text(self) -> str:
        with open_text(self.path) as stream:
            return stream.read(CHUNK_SIZE).lstrip()

    @property
    def has_zero_bytes(self) -> bool:
        """Whether `text` has been read and is binary or UTF-16. A format detected by name alone does not read it."""
        return "\0" in vars(self).get("text", "")

    @property
    def first_line(self) -> str:
        return self.text.partition("\n")[0]


def contains_keyword(path: Path, keyword: str) -> bool:
    pattern, window = keyword.encode(), b""
    with open_binary(path) as stream:
        while chunk := stream.read(CHUNK_SIZE):
            if pattern in (window := window[-len(pattern) :] + chunk):
                return True
    return False
