"""Ensembles: their probabilities, weights, compatibility and checkpoints."""

import json
import shutil

import numpy as np
import pytest
import torch
from checkpoint_support import DOCUMENTS, RELEASED_EXPORTS, assert_same_probabilities, load_model
from support import build_document, compute_probabilities, run_cli
from transformers import AutoConfig, AutoModel, pipeline

from bertre import BertreError, EnsembleForRelationClassification, RBertForRelationClassification, RelationProcessor

# ACTIVATES is forbidden for a CHEMICAL head, and BINDS is read with swapped arguments when its tail comes first.
SCHEMA = {
    "labels": ["no_relation", "ACTIVATES", "INHIBITS", "BINDS"],
    "symmetric": ["BINDS"],
    "argument_types": {
        "INHIBITS": [["CHEMICAL", "GENE"]],
        "ACTIVATES": [["GENE", "GENE"]],
        "BINDS": [["CHEMICAL", "GENE"]],
    },
}


@pytest.fixture(scope="module")
def members(build_model):
    reordered = {"schema": SCHEMA | {"labels": SCHEMA["labels"][::-1]}, "marker_style": "special"}
    return [
        build_model("rbert", processing={"schema": SCHEMA}),
        build_model("one-pass", "roberta", processing=reordered),
    ]


def compute_forward_probabilities(ensemble):
    return ensemble(**ensemble.processor(DOCUMENTS)).logits[:, 0].exp().detach()


def test_predictor_forward_and_pipeline_give_the_constrained_weighted_mean(members, tmp_path):
    first, second = (compute_probabilities(member, DOCUMENTS) for member in members)
    expected = 0.4 * first + 0.6 * second[:, ::-1]
    assert (expected == 0).any(axis=1).all()
    EnsembleForRelationClassification.from_members(members, [2, 3]).save_pretrained(tmp_path)
    ensemble = AutoModel.from_pretrained(tmp_path)
    np.testing.assert_allclose(compute_probabilities(ensemble, DOCUMENTS), expected, atol=1e-6)
    np.testing.assert_allclose(compute_forward_probabilities(ensemble), expected, atol=1e-5)
    results = pipeline("relation-classification", model=str(tmp_path), precision="fp32")(DOCUMENTS, probabilities=True)
    actual = [list(relation["probabilities"].values()) for relations in results for relation in relations]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_forward_has_finite_gradients_with_forbidden_labels(members):
    ensemble = EnsembleForRelationClassification.from_members(members)
    inputs = ensemble.processor(DOCUMENTS)
    loss = ensemble(**inputs, labels=torch.zeros(len(inputs["input_ids"]), 1, dtype=torch.long)).loss
    (gradient,) = torch.autograd.grad(loss, members[0].classifier.weight)
    assert gradient.isfinite().all() and gradient.any()


def test_forward_runs_exported_members():
    ensemble = load_model(RELEASED_EXPORTS / "mixed")
    expected = compute_probabilities(ensemble, DOCUMENTS)
    np.testing.assert_allclose(compute_forward_probabilities(ensemble), expected, atol=1e-5)


def test_nested_ensemble_is_flattened(members, build_model):
    inner = EnsembleForRelationClassification.from_members(members)
    outer = EnsembleForRelationClassification.from_members([inner, build_model("mlp", processing={"schema": SCHEMA})])
    assert outer.config.weights == [0.25, 0.25, 0.5]


def test_member_without_sdpa_loads(encoder, build_model, tmp_path):
    directory = shutil.copytree(encoder(), tmp_path / "mpnet")
    bert_config = AutoConfig.from_pretrained(directory)
    sizes = {name: getattr(bert_config, name) for name in ("vocab_size", "hidden_size", "num_attention_heads")}
    mpnet = AutoModel.from_config(AutoConfig.for_model("mpnet", num_hidden_layers=1, intermediate_size=8, **sizes))
    assert not mpnet._supports_sdpa
    mpnet.save_pretrained(directory)
    processor = RelationProcessor.from_encoder(encoder(), DOCUMENTS)
    members = [build_model("mlp"), RBertForRelationClassification.from_encoder(directory, processor=processor)]
    ensemble = EnsembleForRelationClassification.from_members(members)
    ensemble.save_pretrained(tmp_path / "ensemble")
    loaded = load_model(tmp_path / "ensemble")
    assert_same_probabilities(loaded, ensemble)
    assert loaded.members[0].encoder.config._attn_implementation == "sdpa"
    eager = load_model(tmp_path / "ensemble", attn_implementation="eager")
    assert eager.members[0].encoder.config._attn_implementation == "eager"


def test_member_config_changes_are_saved(build_model, tmp_path):
    ensemble = EnsembleForRelationClassification.from_members([build_model("mlp"), build_model("rbert")])
    ensemble.members[1].config.temperature = 3.0
    ensemble.save_pretrained(tmp_path)
    assert_same_probabilities(tmp_path, ensemble)


def test_fitted_weights_prefer_the_trained_member(build_model, extractor, data, tmp_path):
    build_model("rbert").save_pretrained(tmp_path / "untrained")
    output = tmp_path / "both"
    run_cli("ensemble", tmp_path / "untrained", extractor, "--fit", data / "dev.jsonl", "--output_dir", output)
    assert json.loads((output / "config.json").read_text())["weights"][1] > 0.9
    f1 = json.loads(run_cli("evaluate", output, data / "dev.jsonl", "--json"))["f1"]
    card = (output / "README.md").read_text()
    assert f1 > 0.9 and f"| {100 * f1:.1f} | |" in card and "150 documents" in card


@pytest.mark.parametrize(
    ("member_indices", "weights", "message"),
    [
        ([0], None, "two members or more"),
        ([0, 0], None, "same model object twice"),
        ([0, 1], [1], "must have 2 values"),
        ([0, 1], [2, -1], "non-negative"),
        ([0, 1], [0, 0], "not all 0"),
        ([0, 1], [1, float("nan")], "finite"),
    ],
)
def test_invalid_members_or_weights_are_refused(members, member_indices, weights, message):
    with pytest.raises(BertreError, match=message):
        EnsembleForRelationClassification.from_members([members[index] for index in member_indices], weights)


def test_members_with_different_labels_are_refused(members, build_model):
    other = build_model("mlp", documents=[build_document("{a|CHEMICAL} {b|GENE}", [(1, 2, "TREATS")])])
    with pytest.raises(BertreError, match="incompatible schemas: the labels .*TREATS"):
        EnsembleForRelationClassification.from_members([members[0], other])


def test_member_with_tied_weights_loads(encoder, build_model, tmp_path):
    directory = shutil.copytree(encoder(), tmp_path / "t5")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = AutoConfig.for_model("t5", vocab_size=AutoConfig.from_pretrained(directory).vocab_size, **sizes)
    AutoModel.from_config(config).save_pretrained(directory)
    processor = RelationProcessor.from_encoder(encoder(), DOCUMENTS)
    members = [build_model("mlp"), RBertForRelationClassification.from_encoder(directory, processor=processor)]
    ensemble = EnsembleForRelationClassification.from_members(members)
    ensemble.save_pretrained(tmp_path / "ensemble")
    assert_same_probabilities(tmp_path / "ensemble", ensemble)
