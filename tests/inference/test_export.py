"""Export to ONNX. Each export takes seconds, so `BERTRE_ALL_EXPORTS=1` selects every architecture and encoder."""

import json
import os
import sys

import numpy as np
import onnx
import pytest
import torch
from concept_support import build_concept_document, build_concept_documents
from support import FAMILIES, ROOT, build_document, build_extraction_documents, compute_probabilities, run_cli
from transformers import LongformerConfig, LongformerModel, PreTrainedModel, pipeline

from bertre import BertreError, EnsembleForRelationClassification, export_model
from bertre.backends import onnx_export
from bertre.inference import export
from bertre.models import exported as exported_module
from bertre.models.registry import ARCHITECTURES

DOCUMENTS = [*build_extraction_documents(4), build_document("{cox1}{aspirin} " + "word " * 80, [(2, 1)])]
RELEASED_EXPORT = ROOT / "tests/released-exports/export"
ALL_CASES = [(name, "bert", False) for name in ARCHITECTURES] + [("one-pass", family, True) for family in FAMILIES]


def assert_export_matches(exported, source):
    expected = compute_probabilities(source, DOCUMENTS)
    for batch_size in (1, 64):
        np.testing.assert_allclose(
            compute_probabilities(exported, DOCUMENTS, batch_size=batch_size), expected, atol=1e-4
        )


@pytest.mark.skipif(not os.environ.get("BERTRE_ALL_EXPORTS"), reason="set BERTRE_ALL_EXPORTS=1")
@pytest.mark.parametrize(("architecture", "family", "freeze_encoder"), ALL_CASES)
def test_export_matches_its_source(build_model, architecture, family, freeze_encoder):
    model = build_model(architecture, family, freeze_encoder=freeze_encoder)
    assert_export_matches(export_model(model, documents=DOCUMENTS[:1]), model)


def test_exported_ensemble_matches_its_source(build_model, tmp_path):
    """The members cover the LSTM, the convolution, layer averaging and the temperature."""
    members = [
        build_model("bilstm-mcnn-linear", "distilbert", temperature=1.3),
        build_model("entity-start", "modernbert", freeze_encoder=True),
    ]
    ensemble = EnsembleForRelationClassification.from_members(members, [0.4, 0.6]).train()
    ensemble.set_license("mit")
    exported = export_model(ensemble, documents=DOCUMENTS[:1])
    assert ensemble.training and members[0].head.training and exported.get_license() == "mit"
    assert not any(isinstance(member, PreTrainedModel) for member in exported.members)
    exported.save_pretrained(tmp_path)
    assert_export_matches(tmp_path, ensemble)
    assert "openvino_telemetry" not in sys.modules


def test_export_with_longformer_and_attributes_matches_its_source(build_model):
    documents = build_extraction_documents(40)
    for document in documents[::2]:
        document.relations[0].attributes = {"negated": True}
    model = build_model("mlp", "roberta", documents=documents)
    assert model.processor.schema.attributes
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = LongformerConfig(attention_window=[8, 16], vocab_size=400, initializer_range=0.2, **sizes)
    model.encoder = LongformerModel(config, add_pooling_layer=False).eval()
    assert_export_matches(export_model(model, documents=DOCUMENTS[:1]), model)


def test_export_that_differs_only_on_long_sequences_is_refused(build_model, monkeypatch):
    faulty_model = build_model("entity-start")
    embeddings = faulty_model.encoder.embeddings
    embeddings.register_forward_hook(lambda _, __, states: -states if states.shape[1] > 250 else states)
    monkeypatch.setattr(export, "_export_member", lambda *_, **__: faulty_model)
    with pytest.raises(BertreError, match="on a long sequence"):
        export_model(build_model("entity-start"), documents=DOCUMENTS[:1])


def test_concept_level_export_matches_its_source_in_windows_and_parts(build_model, monkeypatch):
    processing = {"max_length": 32, "multi_label": True, "entities": "predicted"}
    model = build_model("one-pass", documents=build_concept_documents(20), processing=processing)
    markup = "{aspirin|CHEMICAL|A} binds {cox1|GENE|G}." + " word" * 50 + " {aspirin|CHEMICAL|A} and {egfr|GENE|E}. "
    documents = [build_concept_document(markup * 4, []), *build_concept_documents(2)]
    exported, expected = export_model(model, documents=documents[1:]), compute_probabilities(model, documents)
    np.testing.assert_allclose(compute_probabilities(exported, documents, batch_size=3), expected, atol=1e-4)
    tagger_graph = onnx.load_from_string(exported.graphs["entities.onnx"].content).graph
    assert [item.name for item in tagger_graph.input] == ["hidden_states", "boundary_mask"]  # It has no encoder.
    monkeypatch.setattr(exported_module, "_MAX_SLOT_TOKEN_PRODUCT", 5000)
    np.testing.assert_allclose(compute_probabilities(exported, documents, batch_size=3), expected, atol=1e-4)


def test_int8_export_quantizes_the_encoder_and_replaces_a_checkpoint(extractor, data, tmp_path):
    output = run_cli("export", extractor, "--int8", "--output_dir", tmp_path)
    assert "% of labels equal" in output and "Speedup over the source model" in output
    content = (tmp_path / "model.onnx").read_bytes()
    assert str(ROOT).encode() not in content and b"site-packages" not in content
    onnx.checker.check_model(content)
    tensors = onnx.load_from_string(content).graph.initializer
    # Six linear layers in each of two encoder layers, and the token embeddings.
    assert sum(tensor.data_type == onnx.TensorProto.UINT8 and len(tensor.dims) == 2 for tensor in tensors) == 13
    assert json.loads(run_cli("evaluate", tmp_path, data / "dev.jsonl", "--json"))["f1"] > 0.9
    actual, expected = (
        [relation["label"] for relation in pipeline("relation-classification", model=str(path))(DOCUMENTS[0])]
        for path in (tmp_path, extractor)
    )
    assert actual == expected != []


def test_int8_export_that_quantizes_nothing_is_refused(build_model):
    model = build_model("entity-start")
    del model.encoder.encoder.layer[:]
    with pytest.raises(BertreError, match="quantized none of the encoder's"):
        export_model(model, int8=True, documents=DOCUMENTS[:1])


def test_export_that_disagrees_with_its_source_is_refused(build_model, monkeypatch):
    model, other_model = (build_model("mlp", temperature=temperature) for temperature in (1.0, 0.1))
    monkeypatch.setattr(export, "_export_member", lambda *_, **__: other_model)
    with pytest.raises(BertreError, match="probabilities differ from the source's by"):
        export_model(model, documents=DOCUMENTS[:1])


def test_exporter_error_names_the_encoder(build_model, monkeypatch):
    def fail_to_export(*_, **__):
        raise torch.onnx.OnnxExporterError("unsupported operator")

    monkeypatch.setattr(torch.onnx, "export", fail_to_export)
    with pytest.raises(BertreError, match=r"cannot export this bert model \(unsupported operator\)"):
        export_model(build_model("mlp"), documents=DOCUMENTS[:1])


def test_oversized_model_is_refused(build_model, monkeypatch):
    monkeypatch.setattr(onnx_export, "_MAX_GRAPH_BYTES", 1000)
    with pytest.raises(BertreError, match="exceed 2 GB"):
        export_model(build_model("mlp"), documents=DOCUMENTS[:1])


def test_export_of_an_export_is_refused():
    with pytest.raises(BertreError, match="is or contains an export"):
        export_model(RELEASED_EXPORT)
