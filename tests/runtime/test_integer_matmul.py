"""int8 exports on ONNX Runtime, which these tests select on any CPU."""

import os
import pickle

import numpy as np
import pytest
from support import build_extraction_documents, compute_probabilities

from bertre import export_model
from bertre.runtime import onnx_graph
from bertre.runtime.integer_matmul import convert_to_integer_matmuls, quantize_columns

DOCUMENTS = build_extraction_documents(9)


@pytest.fixture(scope="module")
def models(build_model):
    source = build_model("one-pass")
    for layer in source.encoder.encoder.layer:  # Pretrained encoders have such outlier channels.
        layer.attention.output.LayerNorm.weight.data[3] = 5
    return source, export_model(source, int8=True, documents=DOCUMENTS[:1])


@pytest.fixture
def exported(models, monkeypatch):
    monkeypatch.setattr(onnx_graph, "is_x86_without_vnni", lambda: True)
    return pickle.loads(pickle.dumps(models[1]))


@pytest.mark.parametrize("seed", range(5))
def test_adjacent_products_fit_in_16_bits(seed):
    weight = np.random.default_rng(seed).standard_t(3, (64, 200)).astype(np.float32)
    weight[:, :3] = [0, 1, -1]
    values, scales = quantize_columns(weight)
    assert np.abs(255 * (values[1:].astype(int) + values[:-1])).max() < 2**15
    assert (np.abs(values * scales - weight) <= 0.501 * scales).all()
    assert np.abs(values).max() > 64


def test_every_quantized_linear_layer_is_converted(exported):
    content = convert_to_integer_matmuls(exported.graphs["model.onnx"].content)
    assert content.count(b"MatMulIntegerToFloat") == 12 and b"DequantizeLinear" not in content


def test_scores_approximate_the_source_in_any_batch(models, exported, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.delattr(onnx_graph, "compile_with_openvino")
    batched = compute_probabilities(exported, DOCUMENTS, batch_size=64)
    np.testing.assert_allclose(batched, compute_probabilities(models[0], DOCUMENTS), atol=0.02)
    np.testing.assert_allclose(compute_probabilities(exported, DOCUMENTS[:1]), batched[:4], atol=1e-4)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_earlier_int8_export_stays_on_openvino(exported, monkeypatch, tmp_path):
    del exported.config.integer_matmul
    exported.save_pretrained(tmp_path)
    monkeypatch.delattr(onnx_graph, "compile_with_onnxruntime")
    assert np.isfinite(compute_probabilities(tmp_path, DOCUMENTS)).all()
