"""Tokenization of whitespace-separated words, with each token's offsets in the word as it was written."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from bertre.data.fields import Span
from bertre.processing.tokenization import SegmentTokenizer

CAN_START, CAN_END = 1, 2
"""The bits of a boundary mask: whether a token can be the first, and the last, of an entity."""

_WORD = re.compile(r"\S+")
_TOKEN_RECORD = np.dtype((np.intc, 4))


class SentenceTokens(NamedTuple):
    token_ids: list[int]
    starts: list[int]
    ends: list[int]
    boundaries: list[int]


def tokenize_sentences(tokenizer: SegmentTokenizer, sentences: Iterable[tuple[str, Span]]) -> list[SentenceTokens]:
    """Tokenize each (text, span) word by word. The offsets of the tokens are into the text."""
    words: list[str] = []
    word_starts: list[int] = []
    word_bounds = [0]
    for text, (start, end) in sentences:
        words += text[start:end].split()
        word_starts += map(re.Match.start, _WORD.finditer(text, start, end))
        word_bounds.append(len(words))
    records_by_word = tokenizer.offset_cache.get_tokens(set(words), partial(_tokenize_words, tokenizer))
    records = [records_by_word[word] for word in words]
    token_counts = np.fromiter(map(len, records), np.int64, len(records)) // _TOKEN_RECORD.itemsize
    token_ids, starts, ends, boundaries = np.frombuffer(b"".join(records), _TOKEN_RECORD).T
    shifts = np.repeat(np.array(word_starts, np.int64), token_counts)
    columns = [column.tolist() for column in (token_ids, starts + shifts, ends + shifts, boundaries)]
    token_bounds = np.append(0, token_counts.cumsum())[word_bounds].tolist()
    return [SentenceTokens(*[column[first:last] for column in columns]) for first, last in pairwise(token_bounds)]


def _tokenize_words(tokenizer: SegmentTokenizer, words: list[str]) -> dict[str, bytes]:
    """Where the tokenizer has no offsets for a word, its pieces are tokenized separately."""
    records = {
        word: _pack_tokens(token_ids, offsets, word_start)
        for word, token_ids, offsets, word_start in tokenizer.tokenize_with_offsets(words)
    }
    pieces = {word: list(_split_word(word)) for word in words if word not in records}
    piece_ids = tokenizer.tokenize_segments(word[start:end] for word, spans in pieces.items() for start, end in spans)
    for word, spans in pieces.items():
        tokens = [(token_id, span) for span in spans for token_id in piece_ids[word[slice(*span)]]]
        records[word] = _pack_tokens([token_id for token_id, _ in tokens], [span for _, span in tokens], 0)
    return records


def _split_word(word: str) -> Iterator[Span]:
    """Yield each run of letters, digits and combining marks, and each other character. Ideographs stand alone."""

    def get_run_key(index: int) -> int:
        character = word[index]
        is_joined = unicodedata.category(character)[0] in "LMN" and unicodedata.east_asian_width(character) != "W"
        return -1 if is_joined else index

    for _, run in groupby(range(len(word)), get_run_key):
        indices = list(run)
        yield indices[0], indices[-1] + 1


def _pack_tokens(token_ids: Sequence[int], offsets: Sequence[Span], word_start: int) -> bytes:
    """Return one `_TOKEN_RECORD` for each token, with the fields of `SentenceTokens` and offsets into the word.

    Tokens that share characters, such as the bytes of one character, cannot be separated by an entity boundary.
    """
    fields: list[int] = []
    previous_end = 0
    for token_id, (start, end) in zip(token_ids, offsets, strict=True):
        start, end, bits = start - word_start if start > word_start else 0, end - word_start, 0
        if start < end:
            bits = CAN_END if start < previous_end else CAN_END | CAN_START
            if start < previous_end:
                fields[-1] &= ~CAN_END
        if end > previous_end:
            previous_end = end
        fields += token_id, start, previous_end, bits
    return array("i", fields).tobytes()
