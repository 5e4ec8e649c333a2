"""The protocol: which pairs of a document are candidates, and which of those are annotated."""

from dataclasses import dataclass
from typing import Literal

from bertre.data.documents import Document
from bertre.utils.errors import BertreError
from bertre.utils.validation import NonNegativeInt, validate_fields

CandidateMode = Literal["all", "annotated"]


@dataclass
class Protocol:
    """How candidate pairs are chosen. A checkpoint stores its protocol.

    Args:
        candidates: `"all"` generates every pair that the schema allows. `"annotated"` classifies the given pairs.
        max_sentence_distance: The maximum number of sentence boundaries between the entities of a generated pair.
        language: The language code for the sentence splitter, or `"lines"` for one sentence per line.
    """

    candidates: CandidateMode = "all"
    max_sentence_distance: NonNegativeInt = 0
    language: str = "en"

    def __post_init__(self) -> None:
        validate_fields(self)

    def has_given_pairs(self, document: Document) -> bool:
        """Decide whether only the pairs in `document.relations` are annotated, so that no other is a negative.

        Training, evaluation, inspection and prediction all use this rule.

        Args:
            document: The document.

        Returns:
            True if `candidates == "annotated"`, `document.given_pairs` is set, or it has relations without any label.
        """
        return self.candidates == "annotated" or declares_given_pairs(document)


def validate_sentence_distance(candidates: CandidateMode, max_sentence_distance: int | None) -> None:
    """Raise an error if a requested `max_sentence_distance` would have no effect."""
    if max_sentence_distance and candidates == "annotated":
        raise BertreError("`max_sentence_distance` limits generated pairs; given pairs may be any distance apart")


def declares_given_pairs(document: Document) -> bool:
    """Return True if `document` has given pairs under every protocol."""
    relations = document.relations or ()
    return document.given_pairs or (bool(relations) and all(relation.label is None for relation in relations))


def is_labelled(document: Document) -> bool:
    """Return True if `document` has a labelled relation, or states that it has no relation."""
    if document.concept_level:
        return True
    relations = document.relations
    return relations is not None and (not relations or any(relation.label is not None for relation in relations))
