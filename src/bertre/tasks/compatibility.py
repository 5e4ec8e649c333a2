"""Checks that input suits a model, so that a mismatch is an error and not an empty result."""

import logging
from collections import Counter
from collections.abc import Sequence

import msgspec

from bertre.data.report import InputReport
from bertre.tasks.candidates import Candidates
from bertre.tasks.schema import Schema
from bertre.utils.errors import BertreError, InputError, format_names

logger = logging.getLogger(__name__)

VALIDATION_DOCUMENT_COUNT = 1000
"""A long stream is validated once it has this many documents, and every stream at its end."""

GIVEN_PAIRS_EXPLANATION = (
    'A model trained on given pairs (`candidates="annotated"`) has seen no unrelated pair, so it cannot extract. '
    'Pass it pairs, as marked sentences or as "relations" without labels, or train one with `candidates="all"`'
)


class CandidateCounts(msgspec.Struct, omit_defaults=True):
    """What a part of the input offers to score."""

    document_count: int = 0
    raw_document_count: int = 0
    skipped_document_count: int = 0
    pair_count: int = 0
    type_counts: dict[str, int] = {}


def validate_candidates(candidates: Candidates, schema: Schema, *, requires_entity_types: bool) -> None:
    """Raise an `InputError` if a model cannot score this document."""
    document = candidates.document
    if candidates.is_given and document.relations is None and len(document.entities) > 1:
        raise InputError(document.location, f"no pair is given to classify. {GIVEN_PAIRS_EXPLANATION}")
    if requires_entity_types:
        for pair in candidates.pairs:
            for entity in (pair.head, pair.tail):
                if entity.type is None:
                    raise InputError(
                        document.location,
                        f'entity {entity.id} has no "type", and this model was trained only on typed entities '
                        f"({format_names(schema.entity_types)}); add types, or train a model with "
                        '`entities="predicted"`, which infers them',
                    )


def count_candidates(batch: Sequence[Candidates], report: InputReport) -> CandidateCounts:
    """Count the documents, pairs and entity types. `report` receives the documents that cannot be scored."""
    type_counts = Counter(entity.type for item in batch for entity in item.document.entities if entity.type)
    counts = CandidateCounts(len(batch), type_counts=dict(type_counts))
    for candidates in batch:
        document = candidates.document
        counts.pair_count += len(candidates.pairs)
        if document.raw:
            counts.raw_document_count += 1
            report.add_skipped("document", "not scored: no entities; `ner` finds them", document.location)
        elif candidates.is_given and len(document.entities) > 1 and not candidates.pairs:
            counts.skipped_document_count += 1
            report.add_skipped("document", "not scored: no pair is given", document.location)
    return counts


class CompatibilityCheck:
    """Validates a stream of documents as a whole against a model's schema.

    Args:
        schema: The model's schema.
        is_partial: Whether the stream is only a part of the input, which cannot prove a mismatch.
    """

    def __init__(self, schema: Schema, *, is_partial: bool = False) -> None:
        self.known_types, self.counts = set(schema.entity_types), CandidateCounts()
        self._is_partial = is_partial

    @property
    def is_undecided(self) -> bool:
        """Whether the stream so far does not suit the model, but is too short for an error."""
        return self.counts.document_count < VALIDATION_DOCUMENT_COUNT and self._find_mismatch() is not None

    def add(self, counts: CandidateCounts, *, is_last: bool) -> None:
        """Add the next part of the stream, and raise an error if the stream is known not to suit the model."""
        total, was_short = self.counts, self.counts.document_count < VALIDATION_DOCUMENT_COUNT
        total.document_count += counts.document_count
        total.raw_document_count += counts.raw_document_count
        total.skipped_document_count += counts.skipped_document_count
        total.pair_count += counts.pair_count
        for type, count in counts.type_counts.items():
            total.type_counts[type] = total.type_counts.get(type, 0) + count
        should_validate = is_last or (was_short and total.document_count >= VALIDATION_DOCUMENT_COUNT)
        if should_validate and (mismatch := self._find_mismatch()):
            raise BertreError(mismatch)
        if is_last and self.known_types:
            unknown_types = [f"{type} ({n})" for type, n in total.type_counts.items() if type not in self.known_types]
            if unknown_types:
                logger.warning(
                    f"Entity types unknown to the model: {format_names(unknown_types)}. `type_map` renames them."
                )

    def _find_mismatch(self) -> str | None:
        counts = self.counts
        if self._is_partial:
            return None
        if counts.document_count and counts.raw_document_count == counts.document_count:
            return (
                "the input has text but no entities; mark a pair with <e1>…</e1> and <e2>…</e2>, "
                'list "entities", find them with `ner=MODEL`, or train a model with `entities="predicted"`'
            )
        if self.known_types and counts.type_counts and self.known_types.isdisjoint(counts.type_counts):
            return (
                f"none of the input's entity types ({format_names(counts.type_counts)}) is known to the model "
                f"({format_names(self.known_types)}); rename them with `type_map`"
            )
        if counts.skipped_document_count and not counts.pair_count:
            return f"the input has no pair to classify. {GIVEN_PAIRS_EXPLANATION}"
        return None
