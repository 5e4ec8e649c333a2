"""`RelationMetric`."""

import re

import evaluate
import numpy as np
import pytest
import torch

from bertre import BertreError, RelationMetric
from bertre.evaluation import metric

BINARY_PREDICTIONS, BINARY_REFERENCES = [0, 0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 1, 0, 1]


def test_f1_excludes_the_negative_label():
    scores = RelationMetric().compute(predictions=["no_relation"] * 202, references=["R"] * 2 + ["no_relation"] * 200)
    assert scores["micro"]["f1"] == scores["macro"]["f1"] == 0


@pytest.mark.parametrize("negative_label", [None, 0, "0", np.int64(0)])
@pytest.mark.parametrize(
    "predictions",
    [
        BINARY_PREDICTIONS,
        [None, *BINARY_PREDICTIONS[1:]],
        np.array(BINARY_PREDICTIONS, dtype=str),
        np.array(BINARY_PREDICTIONS, dtype=float),
        np.array(BINARY_PREDICTIONS, dtype=bool),
        torch.tensor(BINARY_PREDICTIONS),
    ],
    ids=["int", "missing", "str", "float", "bool", "tensor"],
)
def test_f1_of_binary_labels_excludes_class_zero(predictions, negative_label):
    scores = RelationMetric().compute(
        predictions=predictions, references=BINARY_REFERENCES, negative_label=negative_label
    )
    assert scores["micro"]["f1"] == 0.5
    assert list(scores["per_label"]) == ["1"]


def test_adding_pairs_individually_equals_one_batch():
    relation_metric = RelationMetric()
    for prediction, reference in zip(torch.tensor(BINARY_PREDICTIONS), BINARY_REFERENCES, strict=True):
        relation_metric.add(prediction=prediction, reference=reference)
    expected = RelationMetric().compute(predictions=BINARY_PREDICTIONS, references=BINARY_REFERENCES)
    assert relation_metric.compute() == expected


@pytest.mark.parametrize("actual_label", ["no_relation", "other", "unrelated"])
def test_absent_negative_label_is_rejected_and_the_metric_stays_usable(actual_label):
    relation_metric = RelationMetric()
    labels = {"predictions": [actual_label] * 10, "references": ["R"] * 2 + [actual_label] * 8}
    with pytest.raises(BertreError, match=f"`negative_label` 'Other' occurs in neither .* R, {actual_label}"):
        relation_metric.compute(**labels, negative_label="Other")
    scores = relation_metric.compute(**labels, negative_label=actual_label)
    assert (scores["micro"]["f1"], scores["per_label"]["R"]["support"]) == (0, 2)


def test_logits_are_rejected():
    with pytest.raises(BertreError, match="argmax"):
        RelationMetric().compute(predictions=np.eye(2), references=[0, 1])


def test_metric_loads_from_its_file_and_reversed_direction_is_incorrect():
    references = ["Cause-Effect(e1,e2)", "Cause-Effect(e1,e2)", "Cause-Effect(e2,e1)", "Other"]
    predictions = ["Cause-Effect(e2,e1)", "Cause-Effect(e1,e2)", None, "Message-Topic(e1,e2)"]
    scores = evaluate.load(metric.__file__).compute(predictions=predictions, references=references)
    assert scores["semeval"] == pytest.approx({"precision": 1 / 2, "recall": 1 / 3, "f1": 0.4})
    assert scores["per_label"]["Cause-Effect(e1,e2)"]["recall"] == 0.5


@pytest.mark.parametrize("case_number", [1, 2, 3, 5])
def test_semeval_score_equals_the_official_scorer(corpora, case_number):
    directory = corpora / "semeval2010-task8/SemEval2010_task8_scorer-v1.2"
    references, predictions = (
        dict(map(str.split, (directory / f"{name}{case_number}.txt").read_text().splitlines()))
        for name in ("answer_key", "proposed_answer")
    )
    scores = RelationMetric().compute(
        predictions=[predictions.get(id) for id in references], references=list(references.values())
    )
    official_output = (directory / f"result_scores{case_number}.txt").read_text().rpartition("MACRO-averaged")[2]
    expected = re.findall(r"([\d.]+)%", official_output)[:3]
    assert [f"{100 * value:.2f}" for value in scores["semeval"].values()] == expected
