"""Detection of documents that repeat held-out text, in any format, tokenization or letter case."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from bertre.data.documents import Document

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_SHINGLE_WORD_COUNT = 5
# Corpora transliterate the same abstract differently, and one changed word changes five shingles.
_MIN_SHARED_FRACTION = 0.6


class DuplicateIndex:
    """Finds a document that has the "source_id" of one of `documents`, or contains or is contained in one."""

    def __init__(self, documents: Iterable[Document]) -> None:
        documents = list(documents)
        self._source_ids = {document.source for document in documents if document.extra.get("source_id")}
        self._sizes: list[int] = []
        self._indices_by_shingle: dict[int, list[int]] = defaultdict(list)
        for index, shingles in enumerate(map(_hash_shingles, {document.text for document in documents})):
            self._sizes.append(len(shingles))
            for shingle in shingles:
                self._indices_by_shingle[shingle].append(index)

    def has_duplicate(self, document: Document) -> bool:
        shingles = _hash_shingles(document.text)
        shared_counts = Counter(index for shingle in shingles for index in self._indices_by_shingle.get(shingle, ()))
        return document.source in self._source_ids or any(
            count >= _MIN_SHARED_FRACTION * min(len(shingles), self._sizes[index])
            for index, count in shared_counts.items()
        )


def _hash_shingles(text: str) -> set[int]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    starts = range(max(1, len(words) - _SHINGLE_WORD_COUNT + 1))
    return {hash(tuple(words[start : start + _SHINGLE_WORD_COUNT])) for start in starts}
