"""Tokenizing word by word, from the cache, gives the tokens of the whole text."""

import pickle
import random

import pytest
from support import FAMILIES, WORDS
from tokenizers import normalizers
from transformers import AutoTokenizer

from bertre.processing import word_cache
from bertre.processing.normalization import normalize_text
from bertre.processing.tokenization import SegmentTokenizer

PIECES = [*WORDS, *"  \t\n\x00\x01\x1f\xa0\u200b\u0301'-.,<>αĐ中😀", "'s", "[SEP]", "hòa", "x" * 120]


def tokenize_whole_text(tokenizer, text):
    normalized = normalize_text(text, vietnamese=True)
    return tokenizer(f" {normalized}", add_special_tokens=False, split_special_tokens=True).input_ids * bool(normalized)


@pytest.mark.parametrize("family", [*FAMILIES, "phobert"])
def test_cached_words_give_the_ids_of_the_whole_text(encoder, monkeypatch, family):
    monkeypatch.setattr(word_cache, "_MAX_CACHED_CHARACTERS", 8000)
    tokenizer, generator = AutoTokenizer.from_pretrained(encoder(family)), random.Random(0)
    segment_tokenizer = SegmentTokenizer(tokenizer, normalize_vietnamese=True)
    for _ in range(3):
        texts = ["".join(generator.choices([*PIECES, *" " * 20], k=generator.randrange(12))) for _ in range(150)]
        expected = {text: tokenize_whole_text(tokenizer, text) for text in texts}
        assert segment_tokenizer.tokenize_segments(texts) == expected


@pytest.mark.parametrize("token", ["aspirins", "aspirins inhibits"])
def test_tokens_that_are_added_after_use_take_effect(encoder, token):
    tokenizer, text = AutoTokenizer.from_pretrained(encoder()), "aspirins inhibits cox1"
    segment_tokenizer = SegmentTokenizer(tokenizer, normalize_vietnamese=False)
    segment_tokenizer.tokenize_segments([text])
    tokenizer.add_tokens([token])
    assert segment_tokenizer.tokenize_segments([text])[text][0] == tokenizer.convert_tokens_to_ids(token)


def test_normalizer_that_joins_words_disables_the_cache(encoder):
    tokenizer, text = AutoTokenizer.from_pretrained(encoder()), "a b c"
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace(" ", "")
    token_ids = SegmentTokenizer(tokenizer, normalize_vietnamese=False).tokenize_segments([text])[text]
    assert tokenizer.convert_ids_to_tokens(token_ids) == ["a", "##b", "##c"]


def test_pickle_does_not_contain_the_cached_words(encoder):
    segment_tokenizer = SegmentTokenizer(AutoTokenizer.from_pretrained(encoder()), normalize_vietnamese=False)
    segment_tokenizer.tokenize_segments(["confidential"])
    assert b"confidential" not in pickle.dumps(segment_tokenizer)
