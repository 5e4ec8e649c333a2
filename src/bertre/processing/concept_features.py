"""Conversion of concept pairs to sequences that contain a whole document, with markers on every mention."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bertre.data.fields import Span
from bertre.data.sentences import Sentences
from bertre.processing.features import Encoding, FeatureBuilder
from bertre.processing.windows import TokenSpans
from bertre.tasks.concepts import find_concepts
from bertre.tasks.pairs import Candidates, ConceptPair, Pair
from bertre.tasks.schema import Schema

CONCEPT_PAIR_SPANS = (0, 0, 0, 0)
"""The slot of a concept pair. The model fills it with the pooled logits of the slots that precede it."""

# The model divides a sequence into windows, so the builder must not.
_UNLIMITED_LENGTH = 2**24
# A document with more slots times tokens is encoded repeatedly, which bounds memory and changes no score.
_MAX_SLOT_TOKEN_PRODUCT = 2**25
_CONCEPT_KEYS = range(2, 256)


def encode_concept_candidates(builder: FeatureBuilder, batch: Sequence[Candidates]) -> list[Encoding]:
    """Return the sequences of `batch`. In `marker_mask`, the mentions of a concept start with the same key above 1."""
    builder = replace(builder, max_length=_UNLIMITED_LENGTH, mark_all_entities=True)
    encodings: list[Encoding] = []
    first_pair_id = 0
    for candidates in batch:
        if candidates.pairs:
            encodings += _encode_document(builder, candidates, first_pair_id)
        first_pair_id += len(candidates.pairs)
    return encodings


def _encode_document(builder: FeatureBuilder, candidates: Candidates, first_pair_id: int) -> Iterator[Encoding]:
    document = candidates.document
    # Pairing each mention with itself, in one sentence that covers the text, gives the token span of each.
    whole_text = Sentences(replace(document, sentences=[(0, len(document.text))]))
    self_pairs = [Pair(entity, entity) for entity in document.entities]
    marked = builder.encode_candidates([Candidates(document, whole_text, self_pairs, [], False)])
    spans = {
        document.entities[index].id: (start, end)
        for item in marked
        for index, (start, end, _, _) in zip(item.pair_ids, item.pair_spans, strict=True)
    }
    input_ids, marker_mask = marked[0].input_ids, bytearray(marked[0].marker_mask)
    for concept in find_concepts(document).values():
        for mention in concept.mentions:
            marker_mask[spans[mention.id][0]] = _CONCEPT_KEYS[concept.rank % len(_CONCEPT_KEYS)]

    encoding = Encoding(input_ids, bytes(marker_mask))
    for row, pair in enumerate(candidates.pairs, first_pair_id):
        if isinstance(pair, ConceptPair):
            if len(encoding.pair_ids) * len(input_ids) > _MAX_SLOT_TOKEN_PRODUCT:
                yield encoding
                encoding = Encoding(input_ids, encoding.marker_mask)
            encoding.pair_spans += *_list_evidence_spans(pair, spans, builder.schema), CONCEPT_PAIR_SPANS
            encoding.pair_ids += range(row - len(pair.evidence), row + 1)
    yield encoding


def _list_evidence_spans(pair: ConceptPair, spans: dict[str, Span], schema: Schema) -> Iterator[TokenSpans]:
    """If no allowed label has a direction, each mention pair is read in text order."""
    is_undirected = pair.is_undirected(schema)
    for evidence in pair.evidence:
        head, tail = spans[evidence.head.id], spans[evidence.tail.id]
        yield (*tail, *head) if is_undirected and tail < head else (*head, *tail)
