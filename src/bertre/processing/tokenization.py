"""Loading of tokenizers, and tokenization of the text between markers."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from bertre.data.fields import Span
from bertre.processing.encoder_files import MULTILINGUAL_ENCODER, load_encoder_config
from bertre.processing.normalization import depends_on_accents, normalize_text, strip_accents
from bertre.processing.word_cache import WordCache, splits_at_spaces
from bertre.utils.errors import BertreError
from bertre.utils.files import PathLike, read_json
from bertre.utils.locks import create_fork_safe_lock
from bertre.utils.pretrained import find_file, select_hub_options, wrap_library_errors

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Item = TypeVar("Item")

_TEXTS_PER_CALL = 2048
# Half of the time that a fast tokenizer takes for a single word is overhead.
_WORDS_PER_TEXT = 64
_MIN_CAPITALIZED_FRACTION = 0.05
# SentencePiece vocabularies also have these as ordinary pieces, which `split_special_tokens` does not affect.
_CONTROL_TOKEN = re.compile("<(?=(?:/?s|pad|mask|unk)>)")
# A fast tokenizer stores each call's options in its shared backend. A module-level lock keeps instances picklable.
_TOKENIZER_LOCK = create_fork_safe_lock()


class SegmentTokenizer:
    """Thread-safe tokenization of text segments.

    Tokenizing between the markers needs no offset mapping, and leaves literal marker strings as ordinary text.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, *, normalize_vietnamese: bool) -> None:
        self.tokenizer, self.normalize_vietnamese = tokenizer, normalize_vietnamese
        self._marker_ids: dict[str, list[int]] = {}
        self._id_cache: WordCache[Sequence[int]] = WordCache(tokenizer)
        self.offset_cache: WordCache[bytes] = WordCache(tokenizer)

    def tokenize_segments(self, segments: Iterable[str]) -> dict[str, list[int]]:
        """Return the token ids of each distinct segment, without special tokens."""
        if not self._has_independent_words():
            return self._tokenize_texts(segments)
        segment_words = {segment: segment.split() for segment in segments}
        distinct_words = set(chain.from_iterable(segment_words.values()))
        word_ids = self._id_cache.get_tokens(distinct_words, self._tokenize_words)
        segment_ids: dict[str, list[int]] = {}
        for segment, words in segment_words.items():
            token_ids: list[int] = []
            for word in words:
                token_ids += word_ids[word]
            segment_ids[segment] = token_ids
        return segment_ids

    def tokenize_with_offsets(self, words: Iterable[str]) -> Iterator[tuple[str, list[int], list[Span], int]]:
        """Yield a word, its token ids, their offsets, and the offset of the word's first character.

        Words that normalization changes have no offsets, and are omitted. A token may begin at the preceding space.
        """
        if not self.tokenizer.is_fast:
            return
        can_join = self._has_independent_words()
        joinable_words, groups = [], []
        for word in words:
            if "<" in word and _CONTROL_TOKEN.search(word):
                continue
            # Offsets assign the tokens to their words, and a normalizer may misalign those of other characters.
            if can_join and word.isascii() and word.isprintable():
                joinable_words.append(word)
            elif normalize_text(word, vietnamese=self.normalize_vietnamese) == word:
                groups.append([word])
        groups += _split_list(joinable_words, _WORDS_PER_TEXT)
        for chunk in _split_list(groups, _TEXTS_PER_CALL):
            texts = [" " + " ".join(group) for group in chunk]
            output = self._call_tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True)
            for group, token_ids, offsets in zip(chunk, output["input_ids"], output["offset_mapping"], strict=True):
                token_ends = [end for _, end in offsets]
                first, word_start = 0, 1
                for word in group:
                    last = bisect_right(token_ends, word_start + len(word), first)
                    yield word, token_ids[first:last], offsets[first:last], word_start
                    first, word_start = last, word_start + len(word) + 1

    def tokenize_marker(self, marker: str, *, is_added_token: bool) -> list[int]:
        if is_added_token:
            return [self.tokenizer.convert_tokens_to_ids(marker)]
        if marker not in self._marker_ids:
            self._marker_ids |= self.tokenize_segments([marker])
        return self._marker_ids[marker]

    @cached_property
    def special_token_ids(self) -> tuple[list[int], list[int]]:
        """The ids that open and that close a sequence, such as [CLS] and [SEP]."""
        output = self._call_tokenizer("a", return_special_tokens_mask=True)
        token_ids, is_special = output["input_ids"], output["special_tokens_mask"]
        return token_ids[: is_special.index(0)], token_ids[len(token_ids) - is_special[::-1].index(0) :]

    @cached_property
    def _normalizes_words_independently(self) -> bool:
        joined_ids, first_ids, second_ids = self._tokenize_texts(["a b", "a", "b"]).values()
        return joined_ids == first_ids + second_ids

    def _has_independent_words(self) -> bool:
        """Return True if the tokens of a text are those of each of its words alone, with a leading space."""
        return splits_at_spaces(self.tokenizer) and self._normalizes_words_independently

    def _tokenize_words(self, words: list[str]) -> dict[str, Sequence[int]]:
        # The garbage collector does not traverse tuples of integers.
        word_ids = {word: tuple(token_ids) for word, token_ids, _, _ in self.tokenize_with_offsets(words)}
        return {**word_ids, **self._tokenize_texts(word for word in words if word not in word_ids)}

    def _tokenize_texts(self, texts: Iterable[str]) -> dict[str, list[int]]:
        token_ids: dict[str, list[int]] = {text: [] for text in texts}
        normalized_texts = [
            (text, " " + _CONTROL_TOKEN.sub("< ", normalized))
            for text in token_ids
            if (normalized := normalize_text(text, vietnamese=self.normalize_vietnamese))
        ]
        for chunk in map(dict, _split_list(normalized_texts, _TEXTS_PER_CALL)):
            output = self._call_tokenizer(list(chunk.values()), add_special_tokens=False)
            token_ids.update(zip(chunk, output["input_ids"], strict=True))
        return token_ids

    def _call_tokenizer(self, text: str | list[str], **options: bool) -> Mapping[str, Any]:
        tokenizer = self.tokenizer
        with _TOKENIZER_LOCK:
            # Set as an attribute, because LUKE's tokenizer fails on the keyword argument.
            previous_value, tokenizer.split_special_tokens = tokenizer.split_special_tokens, True
            try:
                return tokenizer(
                    text, return_attention_mask=False, return_token_type_ids=False, verbose=False, **options
                )
            finally:
                tokenizer.split_special_tokens = previous_value


def load_encoder_tokenizer(encoder: PathLike, options: Mapping[str, Any]) -> PreTrainedTokenizerBase:
    """Load a pretrained encoder's tokenizer. `options` go to `AutoTokenizer.from_pretrained`."""
    from transformers import AutoTokenizer

    options = {"trust_remote_code": False, "config": load_encoder_config(encoder, options), **options}
    with wrap_library_errors(f"cannot load a tokenizer from {encoder}"):
        tokenizer = AutoTokenizer.from_pretrained(encoder, **options)
        if _has_unintended_lowercasing(tokenizer, encoder, options):
            return AutoTokenizer.from_pretrained(encoder, do_lower_case=False, **options)
    return tokenizer


def load_saved_tokenizer(name_or_path: PathLike, hub_options: Mapping[str, Any]) -> PreTrainedTokenizerBase:
    """Load the tokenizer of a bertre checkpoint."""
    from transformers import AutoTokenizer, PreTrainedConfig

    # With an empty config, the tokenizer's own files determine its class.
    return AutoTokenizer.from_pretrained(
        name_or_path, config=PreTrainedConfig(), trust_remote_code=False, **hub_options
    )


def validate_accents_kept(tokenizer: SegmentTokenizer, words: Sequence[str], encoder: PathLike) -> None:
    """Raise an error if many of the training `words` get the same tokens with and without their accents."""

    def is_stripped(word: str) -> bool:
        accented_ids, stripped_ids = tokenizer.tokenize_segments([word, strip_accents(word)]).values()
        return accented_ids == stripped_ids

    if depends_on_accents(words, is_stripped):
        raise BertreError(
            f"the tokenizer of {encoder} strips accents, and many words of the training text have them, so different "
            f"words would get the same tokens; use a cased encoder for this language, such as {MULTILINGUAL_ENCODER}, "
            "or pass `allow_accent_stripping=True` if the encoder was pretrained on this language without accents"
        )


def _split_list(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _has_unintended_lowercasing(
    tokenizer: PreTrainedTokenizerBase, encoder: PathLike, options: Mapping[str, Any]
) -> bool:
    """BERT tokenizers default to `do_lower_case=True`, and some encoders with a cased vocabulary omit the setting."""
    if not getattr(tokenizer, "do_lower_case", False) or "do_lower_case" in options:
        return False
    path = find_file(encoder, "tokenizer_config.json", **select_hub_options(options))
    if path is not None and "do_lower_case" in read_json(path):
        return False
    return sum(token[:1].isupper() for token in tokenizer.get_vocab()) > _MIN_CAPITALIZED_FRACTION * len(tokenizer)
