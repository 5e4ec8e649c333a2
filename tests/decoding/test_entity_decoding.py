"""Span probabilities to entities, and their evaluation."""

import numpy as np
import pytest
from support import build_document

from bertre import Entity, Protocol, Schema
from bertre.decoding.entities import ScoredSpans, average_spans, decode_entities
from bertre.decoding.scored import ScoredDocument
from bertre.evaluation.end_to_end import EndToEndEvaluation, match_candidates
from bertre.tasks.entities import EntityTask


def build_spans(scores):
    return ScoredSpans(
        np.array(list(scores)).reshape(-1, 2), np.array([[1 - p, p] for p in scores.values()]).reshape(-1, 2)
    )


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [("none", [(0, 4)]), ("nested", [(0, 4), (0, 2)]), ("crossing", [(0, 4), (0, 2), (3, 6)])],
)
def test_overlaps_are_resolved_by_score(overlap, expected):
    spans = build_spans({(3, 6): 0.7, (0, 2): 0.8, (0, 4): 0.9, (8, 9): 0.4})
    assert [(entity.start, entity.end) for entity in decode_entities(spans, EntityTask(["X"], overlap))] == expected


def test_span_that_a_member_lacks_is_negative_for_it():
    members = [build_spans({(0, 2): 0.9, (3, 5): 0.9}), build_spans({(3, 5): 0.7}), build_spans({})]
    [entity] = decode_entities(average_spans(members, [0.5, 0.4, 0.1]), EntityTask(["X"]))
    assert (entity.start, entity.score) == (3, pytest.approx(0.73))


def test_strict_boundary_and_entity_scores():
    relations = [(1, 2, "r"), (1, 3, "r"), (1, 4, "r")]
    gold = build_document("{a|X} {b|Y} {c|Y} {d|Y}", relations)
    # c has the wrong type, and d is not found.
    predicted = [Entity(f"P{i}", 2 * i, 2 * i + 1, type, score=0.8) for i, type in enumerate("XYX")]
    schema, protocol = Schema(["r"], "none"), Protocol()
    candidates = match_candidates(predicted, gold, schema, protocol)
    probabilities = np.array([[0.0, 1.0] if pair.head.id == "P0" else [1.0, 0.0] for pair in candidates.pairs])
    scored = ScoredDocument(candidates, probabilities)
    scores = EndToEndEvaluation([gold], [scored], schema, protocol, {}).scores
    assert (scores["micro"]["precision"], scores["micro"]["recall"]) == pytest.approx((1 / 2, 1 / 3))
    assert (scores["boundary"]["precision"], scores["boundary"]["recall"]) == pytest.approx((1, 2 / 3))
    assert (scores["entities"]["precision"], scores["entities"]["recall"]) == pytest.approx((2 / 3, 2 / 4))
    assert scores["missed_by_cause"] == {"entity_not_found": 2}
    assert [relation.score for relation in scored.to_document(schema).relations] == [0.64, 0.64]
