"""Decoding of span probabilities into entities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bertre.data.documents import Entity
from bertre.data.fields import Span
from bertre.decoding.decoder import average_probabilities
from bertre.tasks.entities import EntityTask

_SCORE_DECIMALS = 7


class ScoredSpans(NamedTuple):
    """One document's spans. `offsets` is [spans, 2], in characters, and `probabilities` [spans, 1 + types]."""

    offsets: np.ndarray
    probabilities: np.ndarray


def align_spans(members: Sequence[ScoredSpans]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the union of the members' spans, and each member's probabilities. A span that it lacks is negative."""
    offsets, indices = np.unique(np.concatenate([member.offsets for member in members]), axis=0, return_inverse=True)
    member_indices = np.split(indices.ravel(), np.cumsum([len(member.offsets) for member in members[:-1]]))
    tables = []
    for member, rows in zip(members, member_indices, strict=True):
        probabilities = np.zeros((len(offsets), member.probabilities.shape[1]))
        probabilities[:, 0] = 1
        probabilities[rows] = member.probabilities
        tables.append(probabilities)
    return offsets, tables


def average_spans(members: Sequence[ScoredSpans], weights: Sequence[float]) -> ScoredSpans:
    if len(members) == 1:
        return members[0]
    offsets, tables = align_spans(members)
    return ScoredSpans(offsets, average_probabilities(tables, weights))


def decode_entities(spans: ScoredSpans, task: EntityTask) -> list[Entity]:
    """Return the positive spans in text order. Of two whose overlap `task` excludes, the more probable is kept."""
    class_ids, scores = spans.probabilities.argmax(-1), spans.probabilities.max(-1)
    positive = np.flatnonzero(class_ids)
    positive = positive[np.lexsort((-spans.offsets[positive, 1], spans.offsets[positive, 0]))]
    offsets: list[Span] = [(start, end) for start, end in spans.offsets[positive].tolist()]
    positive_scores = scores[positive].round(_SCORE_DECIMALS).tolist()
    indices = _resolve_overlaps(offsets, positive_scores, task)
    return [
        Entity(f"T{number}", *offsets[index], task.types[class_ids[positive[index]] - 1], score=positive_scores[index])
        for number, index in enumerate(indices, 1)
    ]


def _resolve_overlaps(spans: list[Span], scores: list[float], task: EntityTask) -> list[int]:
    """Return the indices to keep of `spans`, which are sorted by start."""
    conflicts: list[list[int]] = [[] for _ in spans]
    for index, span in enumerate(spans):
        other = index + 1
        while other < len(spans) and spans[other][0] < span[1]:
            if not task.allows_overlap(span, spans[other]):
                conflicts[index].append(other)
                conflicts[other].append(index)
            other += 1
    kept: set[int] = set()
    for index in sorted(range(len(spans)), key=lambda index: -scores[index]):
        if kept.isdisjoint(conflicts[index]):
            kept.add(index)
    return sorted(kept)
