"""Prediction, training and loading on a CUDA device. These tests are skipped without one."""

import numpy as np
import pytest
import torch
from support import FAMILIES, build_document, build_extraction_documents, compute_probabilities
from transformers import pipeline

from bertre import EnsembleForRelationClassification, Predictor, RelationTrainer, RelationTrainingArguments
from bertre.models.registry import ARCHITECTURES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")

DOCUMENTS = [
    *build_extraction_documents(6),
    build_document("{aspirin|CHEMICAL} inhibits {cox1|GENE} " + "word " * 300, []),
]


@pytest.mark.parametrize(
    ("architecture", "family"), [(name, "bert") for name in ARCHITECTURES] + [("mlp", name) for name in FAMILIES[1:]]
)
def test_cuda_scores_equal_cpu_scores(build_model, architecture, family):
    model = build_model(architecture, family)
    expected = compute_probabilities(model, DOCUMENTS)
    model.cuda()
    for batch_size in (None, 1):
        np.testing.assert_allclose(compute_probabilities(model, DOCUMENTS, batch_size=batch_size), expected, atol=1e-4)
    np.testing.assert_allclose(compute_probabilities(model, DOCUMENTS, precision="bf16"), expected, atol=0.03)


@pytest.mark.parametrize("precision", [{}, {"fp16": True}, {"bf16": False}], ids=["default", "fp16", "fp32"])
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("architecture", ["bilstm-mcnn-linear", "segmcnn", "one-pass"])
def test_training_reduces_the_loss(build_model, architecture, frozen, precision, tmp_path):
    model = build_model(architecture, freeze_encoder=frozen)
    arguments = RelationTrainingArguments.for_model(model, tmp_path, max_steps=20, save_strategy="no", **precision)
    trainer = RelationTrainer(model, arguments, train_dataset=DOCUMENTS)
    initial_loss = trainer.evaluate(DOCUMENTS)["eval_loss"]
    trainer.train()
    assert model.device.type == "cuda"
    assert trainer.evaluate(DOCUMENTS)["eval_loss"] < initial_loss


def test_checkpoint_loads_onto_the_gpu(build_model, tmp_path):
    ensemble = EnsembleForRelationClassification.from_members([build_model("rbert"), build_model("one-pass")])
    expected = compute_probabilities(ensemble, DOCUMENTS)
    ensemble.cuda().save_pretrained(tmp_path)
    for model in (Predictor(tmp_path).model, pipeline("relation-classification", model=str(tmp_path)).model):
        assert model.device.type == "cuda"
        np.testing.assert_allclose(compute_probabilities(model, DOCUMENTS), expected, atol=1e-4)
