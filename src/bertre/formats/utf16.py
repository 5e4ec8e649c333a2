"""Offsets in UTF-16 code units, as tools written in Java or JavaScript count them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable

from bertre.data.fields import Span
from bertre.utils.errors import BertreError

SpanConverter = Callable[[Span], Span]

_SUPPLEMENTARY_CHARACTER = re.compile("[\U00010000-\U0010ffff]")


def create_span_converter(text: str) -> SpanConverter:
    """Return a function that converts a span of `text` from UTF-16 code units to code points."""
    if text.isascii() or not (starts := [match.start() for match in _SUPPLEMENTARY_CHARACTER.finditer(text)]):
        return _keep_span
    pair_offsets = [start + index for index, start in enumerate(starts)]

    def convert_offset(offset: int) -> int:
        pair_count = bisect_left(pair_offsets, offset)
        if pair_count and pair_offsets[pair_count - 1] == offset - 1:
            character = text[starts[pair_count - 1]]
            raise BertreError(f"offset {offset} splits {character}; count UTF-16 code units, as the tool does")
        return offset - pair_count

    return lambda span: (convert_offset(span[0]), convert_offset(span[1]))


def infer_span_converter(text: str, mentions: Iterable[tuple[Span, str]]) -> SpanConverter:
    """Return a converter from UTF-16 if more of the spans select their `mentions` in it than in code points."""
    if (convert := create_span_converter(text)) is _keep_span:
        return convert
    utf16_text, match_count_difference = text.encode("utf-16-le", "surrogatepass"), 0
    for (start, end), mention in mentions:
        end = min(end, start + 2 * len(mention) + 1)  # Bounds the time that a wrong offset takes.
        match_count_difference += (
            utf16_text[2 * start : 2 * end].decode("utf-16-le", "replace").split() == mention.split()
        )
        match_count_difference -= text[start:end].split() == mention.split()
    return convert if match_count_difference > 0 else _keep_span


def _keep_span(span: Span) -> Span:
    return span
