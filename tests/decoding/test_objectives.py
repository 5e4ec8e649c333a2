import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from concept_support import build_concept_documents
from support import build_document, build_extraction_documents, compute_probabilities, run_cli, write_jsonl

from bertre import (
    AutoModelForRelationClassification,
    EnsembleForRelationClassification,
    Evaluation,
    Predictor,
    Protocol,
    Schema,
    TrainingJob,
)
from bertre.decoding.objectives import MultiLabelObjective, SoftmaxObjective, get_objective
from bertre.decoding.scored import ScoredDocument
from bertre.models.registry import ARCHITECTURES
from bertre.tasks.candidates import find_candidates
from bertre.tasks.definition import define_task


def build_documents(count, seed=0):
    """The verb "inhibits" states two labels, and "activates" a negated one."""
    documents = build_extraction_documents(count, seed)
    for document in documents:
        for relation in list(document.relations):
            if relation.label == "INHIBITS":
                document.relations.append(replace(relation, label="BINDS"))
            else:
                relation.attributes = {"negated": True}
    return documents


@pytest.mark.parametrize("objective", [SoftmaxObjective(3, 1), MultiLabelObjective(3, 1), MultiLabelObjective(3)])
def test_the_loss_is_minimal_when_the_probabilities_equal_the_soft_targets(objective):
    logits = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets, labels = objective.compute_probabilities(logits).detach(), torch.zeros(2, 5, dtype=torch.long)
    [gradient] = torch.autograd.grad(objective.compute_loss(logits, labels, targets=targets), logits)
    assert gradient.abs().max() < 1e-6
    [gradient] = torch.autograd.grad(objective.compute_loss(logits, labels, targets=targets.flip(0)), logits)
    assert gradient.abs().amax((0, 1)).min() > 1e-3
    scaled = objective.compute_probabilities(logits.detach() / torch.tensor([2, 2, 2, 1]))
    np.testing.assert_allclose(objective.apply_temperature(targets.numpy(), 2), scaled, atol=1e-6)


def test_labels_above_the_threshold_class_are_selected():
    logits = torch.tensor([[2.0, 3.0, 2.5, 1.0], [2.0, 1.0, 0.0, 1.5]])
    objective = MultiLabelObjective(4, 0)
    assert objective.select_labels(objective.compute_probabilities(logits).numpy()).tolist() == [
        [False, True, True, False],
        [True, False, False, False],
    ]
    assert MultiLabelObjective(2).select_labels(np.array([[0.1, 0.2]])).tolist() == [[False, True]]


def test_each_label_of_a_pair_is_scored_and_decoded():
    schema = Schema(["A", "B", "C", "D"], "none", multi_label=True)
    document = build_document("{a} {b}", [(1, 2, "A"), (1, 2, "B")])
    probabilities = np.array([[0.0, 0.9, 0.2, 0.8, 0.6], [0.9, 0.1, 0.0, 0.0, 0.0]])
    scored = ScoredDocument(find_candidates(document, schema, Protocol()), probabilities)
    scores = Evaluation([scored], schema).scores
    assert (scores["micro"]["precision"], scores["micro"]["recall"]) == (pytest.approx(1 / 3), 0.5)
    assert scores["missed_by_cause"] == {}
    assert [item.label for item in scored.to_document(schema, threshold=0.7).relations] == ["A", "C"]
    relations = scored.to_document(schema, threshold=0.95, probabilities=True).relations
    assert [item.label for item in relations] == ["none", "none"]


def test_multi_label_is_the_default_only_where_second_labels_are_common():
    common = build_documents(20)
    assert define_task(common)[0].multi_label
    assert not define_task(common[:3] + build_extraction_documents(200))[0].multi_label
    assert not define_task(common, {"multi_label": False})[0].multi_label
    job = TrainingJob("out", multi_label=True, recipe="paper")
    schema, _ = job.define_task([item for item in common if all(r.label != "BINDS" for r in item.relations)])
    assert schema.multi_label and not schema.attributes


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "concept"])
def test_every_architecture_and_level_trains_on_several_labels(build_model, architecture):
    documents = build_concept_documents(8) if architecture == "concept" else build_documents(8)
    model = build_model(
        architecture.replace("concept", "one-pass"), documents=documents, processing={"multi_label": True}
    )
    schema = model.processor.schema
    batch = model.processor.collate(model.processor.examples(documents))
    output = model(**batch)
    assert output.logits.shape[-1] == len(schema.labels)
    is_labelled = batch["labels"] >= 0
    probabilities = get_objective(schema).compute_probabilities(output.concatenate_logits())[is_labelled]
    targets = batch["targets"][is_labelled]
    losses = torch.nn.functional.binary_cross_entropy(probabilities, targets, reduction="none")
    losses[:, len(schema.labels) :] *= 1 - targets[:, :1]
    torch.testing.assert_close(output.loss, losses[:, 1:].sum(1).mean())


def test_an_ensemble_forward_agrees_with_the_predictor(build_model):
    documents = build_documents(8)
    members = [build_model(name, documents=documents) for name in ("one-pass", "mlp")]
    ensemble = EnsembleForRelationClassification.from_members(members)
    logits = ensemble(**ensemble.processor(documents)).concatenate_logits().detach()[:, 0]
    actual = get_objective(ensemble.processor.schema).compute_probabilities(logits)
    np.testing.assert_allclose(actual[:, 1:], compute_probabilities(ensemble, documents)[:, 1:], atol=1e-4)


def test_continued_training_adds_labels_and_attributes(build_model, tmp_path):
    build_model("one-pass").save_pretrained(tmp_path)
    model = AutoModelForRelationClassification.from_encoder(tmp_path, build_documents(8))
    assert model.config.multi_label and compute_probabilities(model, build_documents(1)).shape == (4, 5)


def test_second_labels_and_negation_are_learned(encoder, tmp_path):
    train, dev = (write_jsonl(tmp_path / f"{n}.jsonl", build_documents(n, seed=n)) for n in (150, 20))
    files = ["--train_file", train, "--validation_file", dev, "--output_dir", tmp_path / "model"]
    settings = ["--num_train_epochs", 20, "--learning_rate", 2e-3, "--head_learning_rate", 2e-3, "--min_steps", 0]
    run_cli("train", "--model_name_or_path", encoder(), *files, *settings, "--entities", "given")
    scores = json.loads(run_cli("evaluate", tmp_path / "model", dev, "--json"))
    assert scores["micro"]["f1"] > 0.9 and scores["attributes"]["negated"]["f1"] > 0.9
    document = build_document(
        "{aspirin|CHEMICAL} inhibits {cox1|GENE} while {imatinib|CHEMICAL} activates {tp53|GENE}."
    )
    [predicted] = Predictor(tmp_path / "model").predict([document])
    expected = [("BINDS", {}), ("INHIBITS", {}), ("ACTIVATES", {"negated": True})]
    assert [(relation.label, relation.attributes) for relation in predicted.relations] == expected
