"""Parsing of the fields of an untyped record."""

import math
import re
from collections.abc import Mapping
from typing import Any

from bertre.utils.errors import BertreError

Span = tuple[int, int]

_SEQUENCE_TYPES = (list, tuple)
# A column of integers with an empty cell becomes one of floats. "1.000" may have a thousands separator.
_NUMBER = re.compile(r"\s*\d{1,15}(\.0{1,2}|(\.\d+)?[eE]\+?\d\d?)?\s*")


def parse_name(value: object, key: str) -> str:
    """Return an id, type or label as a string. Spreadsheets and data frames turn these into numbers."""
    if isinstance(value, str):
        return value.strip()
    if not isinstance(value, int | float):
        raise BertreError(f'"{key}" must be a string, got {value!r:.40}')
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def parse_optional_name(value: object, key: str) -> str | None:
    if type(value) is str:
        return value.strip() or None
    return None if is_missing(value) else parse_name(value, key) or None


def parse_score(value: Any) -> float | None:
    if is_missing(value):
        return None
    if not math.isfinite(score := float(value)):
        raise BertreError(f'"score" must be a finite number, got {value!r:.40}')
    return score


def parse_span(value: object, owner: str) -> Span:
    """Parse `[start, end]` or `{"start": …, "end": …}`. `owner` names the span in the error message."""
    if not isinstance(value, _SEQUENCE_TYPES) and isinstance(value, Mapping):
        value = value.get("start"), value.get("end")
    if isinstance(value, _SEQUENCE_TYPES) and len(value) == 2:
        start, end = value
        if type(start) is int and type(end) is int:
            return start, end
        if _is_integer(start) and _is_integer(end):
            return int(float(start)), int(float(end))
    raise BertreError(f"{owner} must have an integer start and end, got {value!r:.40}")


def parse_list(value: object, key: str, item_type: type) -> list[Any] | None:
    """Return `value` if it is None or a list of `item_type`, which is `dict` or `str`."""
    if value is None or (isinstance(value, list) and all(isinstance(item, item_type) for item in value)):
        return value
    raise BertreError(f'"{key}" must be a list of {"objects" if item_type is dict else "strings"}, got {value!r:.60}')


def is_missing(value: object) -> bool:
    """Return True for None and for NaN, which pandas uses for an empty cell."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_integer(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value)) and float(value).is_integer()
    return not isinstance(value, bool) and hasattr(value, "__float__") and float(value).is_integer()
