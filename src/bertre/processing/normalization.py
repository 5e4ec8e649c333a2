"""Text normalization before tokenization, and detection of the text that needs special handling."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from bertre.data.documents import Document

# Vietnamese writes the tone of a final oa, oe or uy on either vowel. Pham moves it to the second.
_TONE_ON_FIRST_VOWEL = re.compile(
    "(o)([\u0300\u0301\u0303\u0309\u0323])([ae])(?![\\w\u0300-\u036f])|(u)([\u0300\u0301\u0303\u0309\u0323])(y)(?!\\w)",
    re.IGNORECASE,
)
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b\u00ad"))
_VIETNAMESE_ONLY_LETTER = re.compile("[ƠơƯư\u1ea0-\u1ef9]")

_SAMPLE_DOCUMENT_COUNT, _SAMPLE_CHARACTER_COUNT = 500, 1000
# Fractions of all words. Foreign names in English text stay far below both.
_MIN_VIETNAMESE_FRACTION = 0.1
_MIN_ACCENTED_FRACTION = 0.25


def normalize_text(text: str, *, vietnamese: bool) -> str:
    """Give equivalent spellings one form. It is applied between markers, so it moves no entity."""
    if not text.isascii():
        text = text.translate(_INVISIBLE_CHARACTERS)
        if vietnamese:
            text = unicodedata.normalize("NFD", text.replace("\u00d0", "\u0110"))  # Eth is typed for D with stroke.
            text = _TONE_ON_FIRST_VOWEL.sub(r"\1\3\2\4\6\5", text)
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def strip_accents(text: str) -> str:
    """Remove nonspacing marks, as uncased BERT tokenizers do."""
    characters = unicodedata.normalize("NFD", text)
    return unicodedata.normalize("NFC", "".join(c for c in characters if unicodedata.category(c) != "Mn"))


def sample_words(documents: Sequence[Document]) -> list[str]:
    """Return a bounded number of words, in NFC, from evenly spaced documents."""
    sample = documents[:: len(documents) // _SAMPLE_DOCUMENT_COUNT + 1]
    text = " ".join(document.text[:_SAMPLE_CHARACTER_COUNT] for document in sample)
    return [word for word in unicodedata.normalize("NFC", text).split() if any(map(str.isalpha, word))]


def is_vietnamese(words: Sequence[str]) -> bool:
    return sum(bool(_VIETNAMESE_ONLY_LETTER.search(word)) for word in words) > _MIN_VIETNAMESE_FRACTION * len(words)


def depends_on_accents(words: Sequence[str], is_lost: Callable[[str], bool] = lambda word: True) -> bool:
    """Return True if a large fraction of `words` have accents for which `is_lost(word)` holds."""
    accented_words = [word for word in words if not word.isascii() and strip_accents(word) != word]
    lost_words = set(filter(is_lost, set(accented_words)))
    return sum(word in lost_words for word in accented_words) > _MIN_ACCENTED_FRACTION * len(words)
