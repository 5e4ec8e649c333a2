"""Incremental JSON decoding within the size and nesting limits.

Each record is decoded whole by the standard decoder. Only the arrays and objects around the records are scanned here.
"""

import json
import re
from collections.abc import Collection, Iterator
from typing import IO

from bertre.data.limits import MAX_JSON_VALUES, MAX_RECORD_CHARACTERS, validate_limit
from bertre.formats.files import get_chunk_size
from bertre.utils.errors import BertreError, format_names

_DECODER = json.JSONDecoder()
_NON_WHITESPACE = re.compile(r"[^ \t\r\n\ufeff]")
# A literal, number or escape that the end of the buffer cuts off ends or fails within this distance of it.
_MAX_TOKEN_LENGTH = 16


def validate_json_size(text: str) -> None:
    """Raise an error if decoding `text` could take too much memory."""
    if len(text) > MAX_JSON_VALUES:
        validate_limit(len(text), MAX_RECORD_CHARACTERS, "characters of text and annotation")
        validate_limit(sum(map(text.count, ",[{")), MAX_JSON_VALUES, "JSON values")


class JsonStream:
    """The records in a sequence of JSON values. An array at the top level holds records."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._buffer, self._position = stream, "", 0
        self._discarded_line_count = 0

    @property
    def line_number(self) -> int:
        return self._discarded_line_count + self._buffer.count("\n", 0, self._position) + 1

    def read_records(self, container_keys: Collection[str] = ()) -> Iterator[object]:
        """Yield the records. With `container_keys`, a top-level object holds an array of them under one such key."""
        while character := self._peek_character():
            if character == "[":
                yield from self._read_array()
            elif container_keys:
                yield from self._read_container(container_keys)
            else:
                yield self._read_value()

    def _read_array(self) -> Iterator[object]:
        return (self._read_value() for _ in self._iterate_members("[", "]"))

    def _read_container(self, keys: Collection[str]) -> Iterator[object]:
        has_records = False
        for _ in self._iterate_members("{", "}"):
            key = self._read_value()
            self._consume_character(":")
            if key in keys:
                has_records = True
                yield from self._read_array()
            else:
                self._read_value()
        if not has_records:
            raise BertreError(f"expected an object with one of the keys {format_names(keys)}; export it again")

    def _iterate_members(self, opening: str, closing: str) -> Iterator[None]:
        """Consume the punctuation of an array or object, yielding where each member starts."""
        self._consume_character(opening)
        if self._peek_character() == closing:
            self._consume_character(closing)
            return
        yield
        while self._consume_character(f",{closing}") == ",":
            yield

    def _read_value(self) -> object:
        self._peek_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_cut_off = error.msg.startswith("Unterminated string") or self._is_near_end(error.pos)
                if is_cut_off and self._extend_buffer():
                    continue
                self._position = error.pos
                raise BertreError(f"not valid JSON ({error.msg}); export it again") from None
            if not (self._is_near_end(end) and self._extend_buffer()):
                self._position = end
                return value

    def _peek_character(self) -> str:
        """Skip whitespace, and return the next character or "" at the end of the stream."""
        while (match := _NON_WHITESPACE.search(self._buffer, self._position)) is None:
            self._position = len(self._buffer)
            if not self._extend_buffer():
                return ""
        self._position = match.start()
        return match[0]

    def _consume_character(self, expected: str) -> str:
        character = self._peek_character()
        if not character or character not in expected:
            raise BertreError(f"not valid JSON (expected {' or '.join(map(repr, expected))}); export it again")
        self._position += 1
        return character

    def _is_near_end(self, position: int) -> bool:
        return position > len(self._buffer) - _MAX_TOKEN_LENGTH

    def _extend_buffer(self) -> bool:
        """Read more of the stream and discard what is consumed. At the end, return False and change nothing."""
        pending = self._buffer[self._position :]
        validate_json_size(pending)
        if chunk := self._stream.read(get_chunk_size(len(pending))):
            self._discarded_line_count = self.line_number - 1
            self._buffer, self._position = pending + chunk, 0
        return bool(chunk)
