"""Sentence boundaries that never split an entity."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable

from sentencex import segment

from bertre.data.documents import Document
from bertre.data.fields import Span
from bertre.utils.errors import BertreError

# sentencex splits after these. Units such as "min." are not listed, because they often do end a sentence.
_SCIENTIFIC_ABBREVIATION = re.compile(
    r"(?<![\w.])(?:i\.(?:p|v|m|t|c\.v)|s\.c|p\.o|[bt]\.i\.d|q\.d|approx|ca|cf|resp|spp?|var|viz|wt|Figs|Eqs?|Refs?)\.$"
)
_VIETNAMESE_ABBREVIATION = re.compile(
    r"(?:(?<!\w)(?:T[Pp]|tp|TX|TT|PGS|GS|TS|TSKH|Th[Ss]|BS|Bs|KS|KTS|LS|DS|NCS|NSND|NSƯT|CN|Q|P|H|Tr|St)|v\.v)\.$"
)
_MAX_ABBREVIATION_LENGTH = 12
_VIETNAMESE_LETTER = re.compile("[ĂăĐđƠơƯư\u1ea0-\u1ef9\u0309\u031b\u0323]")
_INITIAL = re.compile(r"(?<![\w.-])[A-Z]\.$")
_LOWERCASE_WORD = re.compile(r"[a-z]+[ ,.;)]")
_LINE = re.compile(r"[^\n]+")


def split_sentences(text: str, language: str = "en") -> list[Span]:
    """Return the sentence spans, without surrounding whitespace. With `language="lines"`, each line is a sentence."""
    if language == "lines":
        return [match.span() for match in _LINE.finditer(text) if not match[0].isspace()]
    is_vietnamese = language == "vi" or (not text.isascii() and _VIETNAMESE_LETTER.search(text) is not None)
    spans: list[Span] = []
    end = 0
    for segment_text in segment(language, text):
        if not (sentence := segment_text.strip()):
            continue
        start = text.index(sentence, end)
        end = start + len(sentence)
        if spans and _is_false_boundary(text, spans[-1][1], start, is_vietnamese):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def validate_language(language: str) -> None:
    """Raise an error unless `language` is "lines" or a language's shortest ISO 639 code.

    sentencex matches the code exactly, and applies the English rules to any other string.
    """
    if language in ("en", "lines"):
        return
    from langcodes import Language, tag_is_valid

    if not tag_is_valid(language) or not (code := Language.get(language).language):
        raise BertreError(f"`language` must be a language code such as en or vi, or lines, got {language!r}")
    # langcodes replaces a few two-letter codes, such as tl, with longer ones.
    if language != code and not re.fullmatch("[a-z]{2}", language):
        raise BertreError(f'the sentence splitter does not recognise {language!r}; set `language="{code}"`')


class Sentences:
    """The sentences of a document, its own or the splitter's, merged or extended where an entity crosses a boundary."""

    def __init__(self, document: Document, language: str = "en") -> None:
        spans = document.sentences or split_sentences(document.text, language)
        self.spans = _merge_spans([*spans, *((entity.start, entity.end) for entity in document.entities)])
        self._starts = [start for start, _ in self.spans]

    def find_index(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def get_covering_span(self, *offsets: int) -> Span:
        """Return the span from the first to the last sentence that contains one of `offsets`."""
        span, last_offset = self.spans[bisect_right(self._starts, min(offsets)) - 1], max(offsets)
        return span if last_offset < span[1] else (span[0], self.spans[self.find_index(last_offset)][1])


def _is_false_boundary(text: str, end: int, next_start: int, is_vietnamese: bool) -> bool:
    """Return True if the sentence that ends at `end` ends in an abbreviation, and no blank line follows."""
    if text.count("\n", end, next_start) > 1:
        return False
    ending = text[max(0, end - _MAX_ABBREVIATION_LENGTH) : end]
    if is_vietnamese and _VIETNAMESE_ABBREVIATION.search(unicodedata.normalize("NFC", ending)):
        return True
    if _SCIENTIFIC_ABBREVIATION.search(ending):
        return True
    return bool(_INITIAL.search(ending) and _LOWERCASE_WORD.match(text, next_start))  # E. coli


def _merge_spans(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and (start < merged[-1][1] or start == merged[-1][0] or end == merged[-1][1]):
            if end > merged[-1][1]:
                merged[-1] = merged[-1][0], end
        else:
            merged.append((start, end))
    return merged
