"""Features in combination: ensembles with different objectives, entity scores at concept level, and conventions."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from concept_support import build_concept_document, build_concept_documents
from fastapi.testclient import TestClient
from support import build_document, build_extraction_documents, compute_probabilities

from bertre import (
    AutoModelForRelationClassification,
    BertreError,
    EnsembleForRelationClassification,
    Predictor,
    RelationClassificationPipeline,
    TrainingJob,
)
from bertre.decoding.objectives import SoftmaxObjective
from bertre.evaluation.calibration import fit_mixture_weights
from bertre.serving.app import create_app
from bertre.serving.options import ServerOptions

DOCUMENTS = build_extraction_documents(20)
MULTI_LABEL_FIELDS = {"multi_label": True, "attributes": ["negated"]}


@pytest.mark.parametrize("options", [{"recipe": "paper"}, {"training": {"label_smoothing_factor": 0.1}}])
def test_options_that_need_a_softmax_disable_the_inferred_objective(encoder, tmp_path, options):
    document = build_document("{aspirin|CHEMICAL} binds {cox1|GENE}.", [(1, 2, "BINDS"), (1, 2, "INHIBITS")])
    document.relations[0].attributes = {"negated": True}
    splits = {"train": [document] * 3}
    default_schema, _ = TrainingJob(tmp_path, encoder()).define_task(splits["train"])
    assert default_schema.multi_label and default_schema.attributes
    job = TrainingJob(tmp_path, encoder(), architecture="rbert", **options)
    schema = job.build_trainer(job.build_model(splits), splits).model.processor.schema
    assert not schema.multi_label and not schema.attributes


def test_ensemble_members_may_differ_in_objective_and_attributes(build_model):
    members = [build_model("rbert"), build_model("one-pass", processing={"schema": MULTI_LABEL_FIELDS})]
    ensemble = EnsembleForRelationClassification.from_members(members, [3, 1])
    assert ensemble.processor.schema.multi_label
    first, second, actual = (compute_probabilities(model, DOCUMENTS) for model in (*members, ensemble))
    np.testing.assert_allclose(actual[:, :-1], 0.75 * first + 0.25 * second[:, :-1], atol=1e-5)
    np.testing.assert_allclose(actual[:, -1], second[:, -1], atol=1e-5)
    output = ensemble(**ensemble.processor(DOCUMENTS))
    np.testing.assert_allclose(output.attribute_logits.sigmoid().detach()[:, 0, 0], second[:, -1], atol=1e-4)
    output.attribute_logits.sum().backward()


def test_a_fitted_weight_does_not_underflow():
    gold = np.zeros(3, dtype=int)
    members = [(np.tile([probability, 1 - probability], (3, 1)), gold) for probability in (0.99, 0.01)]
    assert np.float32(fit_mixture_weights(SoftmaxObjective(2), members)[1]) > 0


def test_concept_level_scores_include_those_of_predicted_entities(build_model):
    predictor = Predictor(build_model("one-pass", documents=build_concept_documents(20)), precision="fp32")
    given = build_concept_document("{aspirin|CHEMICAL|A} inhibits {cox1|GENE|B}. word {cox1|GENE|B}.")
    entities = [replace(entity, score=score) for entity, score in zip(given.entities, (0.5, 0.6, 0.8), strict=True)]
    schema = predictor.schema
    expected, actual = predictor.score([given, replace(given, entities=entities)])
    for scored in (expected, actual):
        scored.probabilities[:] = [0.1, 0.7, 0.2]
    [expected], [actual] = (scored.to_document(schema).concept_relations for scored in (expected, actual))
    assert (expected.score, actual.score) == pytest.approx((0.7, 0.7 * 0.5 * 0.8))
    assert {item.tail: item.score for item in actual.evidence} == pytest.approx({"T3": 0.28, "T2": 0.21})


def test_scores_of_a_convolutional_encoder_do_not_depend_on_the_batch(encoder, tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(encoder())
    sizes = {"hidden_size": 32, "embedding_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.ConvBertConfig(vocab_size=len(tokenizer), intermediate_size=32, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    for item in (hf.ConvBertModel(config), tokenizer):
        item.save_pretrained(tmp_path)
    model = AutoModelForRelationClassification.from_encoder(tmp_path, DOCUMENTS).eval()
    expected = compute_probabilities(model, DOCUMENTS, batch_size=1)
    np.testing.assert_allclose(compute_probabilities(model, DOCUMENTS), expected, atol=1e-4)


def test_forward_takes_return_dict(build_model):
    model = build_model("one-pass")
    inputs = model.processor(DOCUMENTS)
    output = model(**inputs, return_dict=False)
    assert isinstance(output, tuple) and torch.equal(output[0], model(**inputs, return_dict=True).logits)


def test_weights_that_the_stock_trainer_copied_from_a_checkpoint_are_replaced(build_model, tmp_path):
    model, weights_file = build_model("mlp"), tmp_path / "model.safetensors"
    model.save_pretrained(tmp_path)
    build_model("rbert").save_pretrained(tmp_path / "checkpoint-1")
    shutil.copy(tmp_path / "checkpoint-1" / weights_file.name, weights_file)
    (arguments_file := tmp_path / "training_args.bin").touch()
    os.utime(arguments_file, (0, 0))
    with pytest.raises(BertreError, match="you have edited"):
        model.save_pretrained(tmp_path)
    arguments_file.touch()
    model.save_pretrained(tmp_path)


def test_concept_map_is_read_at_each_call_and_request(build_model):
    pipeline, concept_map = RelationClassificationPipeline(build_model("one-pass")), {"aspirin": "D1"}
    text = "<e1>aspirin</e1> inhibits <e2>cox1</e2>."
    assert pipeline(text, concept_map=concept_map)[0]["head"]["concept"] == "D1"
    concept_map["aspirin"] = "D2"
    assert pipeline(text, concept_map=concept_map)[0]["head"]["concept"] == "D2"
    client = TestClient(create_app(pipeline, ServerOptions()))
    response = client.post("/predict", json={"inputs": text, "parameters": {"concept_map": concept_map}})
    assert response.json()[0]["head"]["concept"] == "D2"
