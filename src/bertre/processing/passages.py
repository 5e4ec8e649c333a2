"""The text around candidate pairs, split at the offsets where markers are inserted."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bertre.data.documents import Entity, Span
from bertre.tasks.pairs import Candidates, Pair, get_text_order_key

IndexedPair = tuple[int, Pair]

Marker = tuple[int, bool, int, int, int]
"""A marker to insert: its offset, whether it opens, two keys that make the markers at one offset nest, and the index
of its entity in the passage."""


class Passage(NamedTuple):
    """`segments` is the text before, between and after the `markers`.

    Each of `pairs` is a pair's id, and the indices of its head and tail in `entities`.
    """

    entities: list[Entity]
    segments: list[str]
    markers: list[Marker]
    pairs: list[tuple[int, int, int]]


def build_pair_passages(
    candidates: Candidates, pairs: Iterable[IndexedPair], max_context_characters: int
) -> list[Passage]:
    """Return one passage for each pair: its sentences, with head and tail marked."""
    passages = []
    for index, pair in pairs:
        context = candidates.sentences.get_covering_span(pair.head.start, pair.tail.start)
        entities = [pair.head, pair.tail]
        segments, markers = _split_at_markers(candidates.document.text, context, entities, max_context_characters)
        passages.append(Passage(entities, segments, markers, [(index, 0, 1)]))
    return passages


def build_shared_passages(
    candidates: Candidates, pairs: Iterable[IndexedPair], max_context_characters: int
) -> list[Passage]:
    """Return one passage for all pairs of the same sentences. Every entity is marked, whether in a pair or not."""
    pairs_by_context: dict[Span, list[IndexedPair]] = defaultdict(list)
    for index, pair in pairs:
        pairs_by_context[candidates.sentences.get_covering_span(pair.head.start, pair.tail.start)].append((index, pair))
    all_entities = sorted(candidates.document.entities, key=get_text_order_key)
    starts = [entity.start for entity in all_entities]
    passages = []
    for (start, end), context_pairs in pairs_by_context.items():
        starting_entities = all_entities[bisect_left(starts, start) : bisect_left(starts, end + 1)]
        entities = [entity for entity in starting_entities if entity.end <= end]
        segments, markers = _split_at_markers(candidates.document.text, (start, end), entities, max_context_characters)
        indices = {entity.id: index for index, entity in enumerate(entities)}
        arguments = [(index, indices[pair.head.id], indices[pair.tail.id]) for index, pair in context_pairs]
        passages.append(Passage(entities, segments, markers, arguments))
    return passages


def _split_at_markers(
    text: str, context: Span, entities: list[Entity], max_context_characters: int
) -> tuple[list[str], list[Marker]]:
    """The middle of a segment is dropped beyond `max_context_characters` per side."""
    markers: list[Marker] = []
    for index, entity in enumerate(entities):
        for start, end in entity.spans:
            markers += (start, True, -end, index, index), (end, False, -start, -index, index)
    markers.sort()
    segments, start = [], context[0]
    for marker in markers:
        segments.append(text[start : marker[0]])
        start = marker[0]
    segments.append(text[start : context[1]])
    if context[1] - context[0] > 2 * max_context_characters:
        segments = [
            segment
            if len(segment) <= 2 * max_context_characters
            else f"{segment[:max_context_characters]} {segment[-max_context_characters:]}"
            for segment in segments
        ]
    return segments, markers
