"""Decision thresholds: how they select labels, how they are fitted, and which models keep them."""

from dataclasses import replace

import numpy as np
import pytest
from support import build_document, build_extraction_documents, write_jsonl
from transformers import pipeline

from bertre import (
    AutoModelForRelationClassification,
    Comparison,
    EnsembleForRelationClassification,
    Evaluation,
    Predictor,
    Protocol,
    Schema,
    TrainingJob,
    export_model,
)
from bertre.decoding.scored import ScoredDocument
from bertre.evaluation.threshold_fitting import fit_threshold
from bertre.tasks.candidates import find_candidates

SCHEMA = Schema(["A", "B"], "none", symmetric=["A", "B"])


def build_scored_pair(probabilities, label=None, entity_score=None, schema=SCHEMA):
    document = build_document("{a} {b}", [(1, 2, label)] if label else [])
    document.entities = [replace(entity, score=entity_score) for entity in document.entities]
    return ScoredDocument(find_candidates(document, schema, Protocol()), np.array([probabilities]))


def build_evaluation(samples):
    """Return one document for each (probability of A, whether A is the gold label)."""
    pairs = [build_scored_pair([1 - value, value, 0], "A" if is_related else None) for value, is_related in samples]
    return Evaluation(pairs, SCHEMA)


def count_relations(model, documents):
    return sum(len(document.relations) for document in Predictor(model, precision="fp32").predict(documents))


@pytest.mark.parametrize(
    ("thresholds", "entity_score", "multi_label", "expected"),
    [
        (None, None, False, []),
        ({"given": 0.2}, None, False, ["A"]),
        ({"given": 0.2}, None, True, ["A", "B"]),
        ({"given": 0.35}, None, False, []),
        ({"given": 0.2}, 0.5, False, ["A"]),
        ({"given": 0.2, "predicted": 0.1}, 0.5, False, []),
        ({"predicted": 0.07}, 0.5, True, ["A"]),
        ({"predicted": 0.07}, None, False, []),
    ],
)
def test_a_label_is_selected_if_it_reaches_its_threshold(thresholds, entity_score, multi_label, expected):
    schema = replace(SCHEMA, multi_label=multi_label)
    scored = replace(build_scored_pair([0.45, 0.3, 0.25], None, entity_score, schema), thresholds=thresholds)
    assert [relation.label for relation in scored.to_document(schema).relations] == expected


def test_the_fitted_threshold_separates_an_underconfident_models_relations():
    evaluation = build_evaluation([(0.9, True), (0.32, True), (0.17, False)] * 60)
    threshold = fit_threshold(evaluation, "given")
    assert threshold == 0.25
    assert (evaluation.scores["f1"], evaluation.with_thresholds({"given": threshold}).scores["f1"]) == (2 / 3, 1)


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param([(0.9, True), (0.1, False)] * 100, id="no gain"),
        pytest.param([(0.9, True), (0.32, True), (0.17, False)] * 40, id="too few relations"),
        pytest.param([(0.3, True)] * 40 + ([(0.9, True)] * 39 + [(0.3, False)]) * 4, id="one fold"),
    ],
)
def test_a_threshold_without_a_held_out_gain_is_rejected(samples):
    assert fit_threshold(build_evaluation(samples), "given") is None


def test_saved_models_ensembles_exports_and_the_pipeline_apply_the_threshold(build_model, tmp_path):
    documents, model = build_extraction_documents(10), build_model("one-pass")
    model.classifier.bias.data[model.processor.schema.negative_id] += 5
    assert count_relations(model, documents) == 0
    model.config.decision_thresholds = {"given": 1e-6}
    model.save_pretrained(tmp_path)
    pair_count = Predictor(model).evaluate(documents).scores["candidates"]
    ensemble = EnsembleForRelationClassification.from_members([tmp_path, tmp_path])
    for variant in (tmp_path, ensemble, export_model(model)):
        assert count_relations(variant, documents) == pair_count
    extract = pipeline("relation-classification", model=model)
    assert [item["label"] for item in extract(documents[0], top_k=1)] == [
        item["label"] for item in extract(documents[0])
    ]
    ensemble.members[1].config.decision_thresholds = None
    assert count_relations(ensemble, documents) == 0


def test_training_stores_the_thresholds_that_its_scores_use(encoder, data, tmp_path, monkeypatch):
    thresholds = {"given": 0.01, "predicted": 0.001}
    monkeypatch.setattr("bertre.training.calibration.fit_threshold", lambda _, mode: thresholds[mode])
    test_file = write_jsonl(tmp_path / "test.jsonl", build_extraction_documents(10, seed=2))
    files = {"train_file": [data / "train.jsonl"], "validation_file": [data / "dev.jsonl"], "test_file": [test_file]}
    job = TrainingJob(tmp_path / "model", encoder(), **files, training={"max_steps": 2, "seed": 1, "bf16": False})
    scores = job.run()["validation"]
    model = AutoModelForRelationClassification.from_pretrained(tmp_path / "model")
    assert model.config.decision_thresholds == thresholds
    for entities, expected in (("given", scores), ("predicted", scores["end_to_end"])):
        actual = Predictor(model, entities=entities, precision="fp32").evaluate(data / "dev.jsonl").scores
        assert actual["per_label"] == expected["per_label"]

    comparison = Comparison(replace(job, output_dir=tmp_path / "comparison"), architectures=["one-pass"], seeds=1)
    comparison.run()
    [[evaluation]] = comparison.evaluations.values()
    assert evaluation.scored[0].thresholds == {"given": 0.01}

    replace(job, overwrite_output_dir=True, training=job.training | {"disable_threshold_fitting": True}).run()
    assert not AutoModelForRelationClassification.from_pretrained(tmp_path / "model").get_decision_thresholds()
