"""The token rows of a WebAnno TSV file, and the escapes in their cells."""

import re
from dataclasses import dataclass
from functools import lru_cache

from bertre.data.fields import Span

_CONTROL_CHARACTERS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}
# Old versions escape every non-ASCII character as Java does, in UTF-16 units.
_ESCAPE = re.compile(r"((?:\\u[0-9a-fA-F]{4})++)|\\(.)", re.DOTALL)
_STACKED_VALUE = re.compile(r"(?:\\.|[^\\|])++")
_NUMBERED_VALUE = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)


@dataclass(slots=True)
class TokenRow:
    line_number: int
    span: Span
    cells: list[str]

    @property
    def token_id(self) -> str:
        return self.cells[0]

    def get_values(self, column: int) -> list[str]:
        """Return the escaped values in `column`, one for each stacked annotation."""
        cell = self.cells[column] if column < len(self.cells) else "_"
        return [] if cell == "_" else _STACKED_VALUE.findall(cell)


@lru_cache(maxsize=4096)
def parse_value(cell: str) -> tuple[str | None, str | None]:
    """Return a feature's value, which is None for "*", and the number of its annotation."""
    match = _NUMBERED_VALUE.fullmatch(cell)  # A bracket in the value is escaped, so it cannot match.
    value, number = match.groups() if match else (cell, None)
    return None if value == "*" else unescape_text(value), number


def unescape_text(text: str) -> str:
    return _ESCAPE.sub(_decode_escape, text) if "\\" in text else text


def _decode_escape(match: re.Match[str]) -> str:
    if match[1]:
        return bytes.fromhex(match[1].replace("\\u", "")).decode("utf-16-be")
    return _CONTROL_CHARACTERS.get(match[2], match[2])
