"""Named benchmark corpora and their downloads."""

from bertre.corpora.loading import load_corpus
from bertre.corpora.registry import CORPORA, Corpus

__all__ = ["CORPORA", "Corpus", "load_corpus"]
