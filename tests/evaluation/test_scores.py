"""Scores, calibration, significance and reports of an `Evaluation`."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from support import build_document, build_extraction_documents, run_cli

from bertre import BertreError, Protocol, Schema
from bertre.decoding.scored import ScoredDocument
from bertre.evaluation.evaluation import Evaluation
from bertre.evaluation.report import write_report
from bertre.evaluation.significance import compute_p_value
from bertre.tasks.candidates import find_candidates

SCHEMA = Schema(["none", "a", "b"], "none", symmetric=["a", "b"])


def build_evaluation(documents, probabilities, schema=SCHEMA, **options):
    scored = [
        ScoredDocument(find_candidates(document, schema, Protocol(), **options), np.array(rows).reshape(-1, 3))
        for document, rows in zip(documents, probabilities, strict=True)
    ]
    return Evaluation(scored, schema)


def build_pair_documents(labels):
    return [build_document(f"{{x}} {{y}} {index}", [(1, 2, label)]) for index, label in enumerate(labels)]


def test_unreachable_relations_and_second_labels_are_false_negatives():
    documents = [build_document("{x} {y} is here. Then {z}.", [(1, 2, "a"), (1, 2, "b"), (1, 3, "a")])]
    scores = build_evaluation(documents, [[0.1, 0.2, 0.7]]).scores
    assert (scores["gold"], scores["unreachable"]) == (3, 1)
    assert scores["missed_by_cause"] == {"cross_sentence": 1, "second_label": 1}
    assert scores["micro"] == pytest.approx({"precision": 1, "recall": 1 / 3, "f1": 0.5})
    assert scores["reachable"]["micro"]["recall"] == 0.5
    assert [row["recall"] for row in scores["thresholds"] if row["threshold"] in (0.7, 0.8)] == [1 / 3, 0]


def test_unannotated_pairs_are_not_scored():
    documents = [build_document("{x} {y} {z}", [(1, 2, "a")], given_pairs=True), build_document("{x} {y} {z}", None)]
    evaluation = build_evaluation(documents, [[[0.1, 0.8, 0.1]] * 3] * 2, generate=True)
    assert (evaluation.scores["pairs"], evaluation.scores["f1"]) == (1, 1)
    assert evaluation.scores["calibration_error"] == pytest.approx(0.2)
    assert evaluation.compute_loss() == pytest.approx(-math.log(0.8))


def test_f1_counts_only_scored_labels():
    documents, probabilities = build_pair_documents("aabb"), [[0, 1, 0], [0, 0, 1], [0, 0, 1], [1, 0, 0]]
    scores = build_evaluation(documents, probabilities, replace(SCHEMA, scored_labels=["a"])).scores
    assert (list(scores["per_label"]), scores["gold"]) == (["a"], 2)
    assert scores["micro"] == pytest.approx({"precision": 1, "recall": 0.5, "f1": 2 / 3})


def test_input_without_any_model_label_is_rejected():
    with pytest.raises(BertreError, match=r"none of the input's labels \(A\)"):
        build_evaluation(build_pair_documents("A"), [[1, 0, 0]])


@pytest.mark.parametrize("negative_count", [0, 90])
def test_calibration_error_covers_only_extracted_relations(negative_count):
    documents = build_pair_documents(["a"] * 5 + ["b"] * 2 + ["none"] * (3 + negative_count))
    probabilities = [[0.05, 0.9, 0.05]] * 10 + [[1, 0, 0]] * negative_count
    assert build_evaluation(documents, probabilities).scores["calibration_error"] == pytest.approx(0.9 - 0.5)


def test_loss_propagates_nan():
    assert math.isnan(build_evaluation(build_pair_documents("aa"), [[0, 1, 0], [math.nan] * 3]).compute_loss())


def test_fitted_temperature_corrects_overconfidence():
    generator = np.random.default_rng(0)
    calibrated = generator.dirichlet([1, 1, 1], 3000)
    labels = [generator.choice(SCHEMA.labels, p=row) for row in calibrated]
    overconfident = calibrated**3 / (calibrated**3).sum(1, keepdims=True)
    evaluation = build_evaluation(build_pair_documents(labels), overconfident)
    assert evaluation.fit_temperature() == pytest.approx(3, rel=0.1)
    assert evaluation.scores["calibration_error"] > 0.15
    assert evaluation.with_temperature(3).scores["calibration_error"] < 0.04


def test_fitted_weights_maximize_the_likelihood():
    documents = build_pair_documents("a" * 7 + "b" * 3)
    members = [build_evaluation(documents, [row] * 10) for row in ([0, 1, 0], [0, 0, 1])]
    assert Evaluation.fit_weights(members) == pytest.approx([0.7, 0.3])


def test_p_value_accounts_for_variance_between_seeds():
    documents = build_pair_documents("a" * 200)

    def build_runs(*correct_counts):
        tables = ([[0, index < count, index >= count] for index in range(200)] for count in correct_counts)
        return [build_evaluation(documents, table) for table in tables]

    assert compute_p_value(build_runs(180, 182, 178), build_runs(140, 142, 138), "micro") < 0.01
    assert compute_p_value(build_runs(180), build_runs(180), "micro") == 1
    assert compute_p_value(build_runs(190, 130, 175), build_runs(180, 120, 165), "micro") > 0.2


def test_report_lists_errors_by_confidence_and_escapes_labels(tmp_path):
    documents = [
        *build_pair_documents(["a", "a", "<script>", SCHEMA.negative_label]),
        build_document("{x} is here. Then {y}.", [(1, 2, "a")]),
    ]
    evaluation = build_evaluation(documents, [[0.3, 0.1, 0.6], [0, 1, 0], [0.1, 0, 0.9], [0.2, 0, 0.8], []])
    write_report(tmp_path / "report.html", "model", evaluation)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    _, *sections = page.split("<h2 id=")
    assert [section.count('class="statement"') for section in sections] == [1, 1, 2]
    assert "b</b> 0.80" in sections[0] and "not a candidate" in sections[1]
    assert page.index("b</b> 0.90") < page.index("b</b> 0.60") and "4 scored pairs" in page
    assert "<script" not in page and "&lt;script" in page
    assert "1 gold relation cannot be predicted" in page and "no prediction" in page


def test_evaluate_command_reproduces_the_validation_scores(extractor, data, tmp_path):
    report_path = tmp_path / "report.html"
    scores = json.loads(run_cli("evaluate", extractor, data / "dev.jsonl", "--json", "--report", report_path))
    expected = json.loads((extractor / "all_results.json").read_text())["validation"]
    assert scores["per_label"] == expected["per_label"] and scores["f1"] > 0.9
    assert scores["calibration_error"] == pytest.approx(expected["calibration_error"], abs=1e-3)
    assert scores["gold"] == sum(len(document.relations) for document in build_extraction_documents(30, seed=1))
    assert "Confusion matrix" in report_path.read_text(encoding="utf-8")
    assert "calibration error" in run_cli("evaluate", extractor, data / "dev.jsonl")
