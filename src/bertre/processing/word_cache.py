"""A cache of the tokens of words, and the test of whether a tokenizer allows one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokens = TypeVar("Tokens")

_MAX_CACHED_CHARACTERS = 1_000_000


class WordCache(Generic[Tokens]):
    """Thread-safe. It is emptied when it is full, when tokens are added to `tokenizer`, and when it is pickled."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        self._tokens: dict[str, Tokens] = {}
        self._character_count = self._added_token_count = 0

    def __reduce__(self) -> tuple[type, tuple[PreTrainedTokenizerBase]]:
        return type(self), (self._tokenizer,)

    def get_tokens(
        self, words: set[str], tokenize: Callable[[list[str]], Mapping[str, Tokens]]
    ) -> Mapping[str, Tokens]:
        """Return a mapping that has all of `words`, after calling `tokenize` on those that are new."""
        added_token_count = len(self._tokenizer.added_tokens_decoder)
        if self._character_count > _MAX_CACHED_CHARACTERS or added_token_count != self._added_token_count:
            # Another thread may be reading the previous dict.
            self._tokens, self._character_count, self._added_token_count = {}, 0, added_token_count
        tokens = self._tokens
        if new_words := list(words.difference(tokens)):
            tokens.update(tokenize(new_words))
            self._character_count += sum(map(len, new_words))
        return tokens


def splits_at_spaces(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Return True if no token, and no decision about one, can extend over a single space between two words."""
    from tokenizers import pre_tokenizers

    splitter = tokenizer.backend_tokenizer.pre_tokenizer if tokenizer.is_fast else None
    if isinstance(splitter, pre_tokenizers.Sequence):
        splitter = splitter[0]
    if not isinstance(splitter, pre_tokenizers.BertPreTokenizer | pre_tokenizers.WhitespaceSplit) and not (
        isinstance(splitter, pre_tokenizers.ByteLevel) and splitter.use_regex
    ):
        return False
    # ModernBERT has tokens for runs of spaces, which normalized text does not contain.
    return not any(
        token.rstrip or (" " in token.content and "  " not in token.content)
        for token in tokenizer.added_tokens_decoder.values()
        if not token.special
    )
