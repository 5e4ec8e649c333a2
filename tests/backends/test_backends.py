"""The backends: thread safety, pickling, and the packed bf16 layers."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from support import FAMILIES, ROOT, build_extraction_documents
from torch.nn import functional
from transformers import AutoModel, pipeline
from transformers.utils.output_capturing import _CAN_RECORD_REGISTRY

from bertre import BertreError
from bertre.backends import pytorch
from bertre.backends.registry import create_backend
from bertre.runtime.devices import has_native_bf16

DOCUMENTS = build_extraction_documents(6)
EXPORT_DIRECTORY = ROOT / "tests/released-exports/export"


def compute_logits(model, precision="fp32"):
    return create_backend(model, precision).compute_logits(model.processor(DOCUMENTS))


def emulate_linear_pointwise(input, weight, bias, activation, *_):
    output = functional.linear(input, weight, bias)
    return functional.gelu(output) if activation == "gelu" else output


@pytest.fixture
def emulated_operators(monkeypatch):
    """Selects the packed layers on any CPU, with public operators in place of oneDNN's."""
    monkeypatch.setattr(pytorch, "has_native_bf16", lambda device: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", lambda weight, row_count: weight)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", emulate_linear_pointwise)


@pytest.fixture(params=["native", "emulated"])
def packed_calls(request, monkeypatch):
    """Lists the activation of each call of the packed linear operator."""
    if request.param == "emulated":
        request.getfixturevalue("emulated_operators")
    elif not has_native_bf16(torch.device("cpu")):
        pytest.skip("the CPU has no bf16 instructions")
    calls, operator = [], torch.ops.mkldnn._linear_pointwise

    def record_call(*arguments):
        calls.append(arguments[3])
        return operator(*arguments)

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", record_call)
    return calls


@pytest.mark.parametrize("kind", ["export", "training mode"])
def test_concurrent_calls_equal_sequential_calls(build_model, kind):
    model = AutoModel.from_pretrained(EXPORT_DIRECTORY) if kind == "export" else build_model("one-pass")
    batches = [model.processor([document]) for document in DOCUMENTS] * 20
    expected = [model(**inputs).logits.detach().numpy() for inputs in batches]
    model.train()
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(create_backend(model, "fp32").compute_logits, batches))
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-6)
    assert all(module.training for module in model.modules())


def test_exported_pipeline_is_thread_safe_and_picklable_after_use():
    classifier = pipeline("relation-classification", model=str(EXPORT_DIRECTORY), precision="fp32", probabilities=True)
    expected = [classifier(document) for document in DOCUMENTS]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(classifier, DOCUMENTS * 20)) == expected * 20
    assert pickle.loads(pickle.dumps(classifier))(DOCUMENTS[0]) == expected[0]


def test_layer_averaging_model_is_picklable_after_use(build_model):
    model = build_model("entity-start", freeze_encoder=True)
    backend, inputs = create_backend(model, "fp32"), model.processor(DOCUMENTS)
    expected = backend.compute_logits(inputs)
    content = pickle.dumps(backend)
    np.testing.assert_array_equal(backend.compute_logits(inputs), expected)
    del _CAN_RECORD_REGISTRY[str(type(model.encoder))]  # As in a new process.
    np.testing.assert_array_equal(pickle.loads(content).compute_logits(inputs), expected)


def test_precision_overrides_the_training_wrapper(build_model):
    model = build_model("one-pass")
    expected = compute_logits(model)
    model.forward = torch.autocast("cpu", torch.bfloat16)(partial(type(model).forward, model))
    np.testing.assert_array_equal(compute_logits(model), expected)


def test_invalid_precision_is_refused(build_model):
    with pytest.raises(BertreError, match="`precision` 'fp16'"):
        create_backend(build_model("mlp"), "fp16")


def test_fingerprint_covers_weights_config_and_precision(build_model):
    original = build_model("mlp")
    reweighted, calibrated = deepcopy(original), deepcopy(original)
    reweighted.encoder.embeddings.LayerNorm.bias.data += 1
    calibrated.config.temperature = 2.0
    exports = AutoModel.from_pretrained(EXPORT_DIRECTORY), AutoModel.from_pretrained(EXPORT_DIRECTORY)
    exports[1].set_graph(b"another graph")
    backends = [create_backend(model, "fp32") for model in (original, reweighted, calibrated, *exports)]
    fingerprints = [backend.compute_fingerprint() for backend in (*backends, create_backend(original, "bf16"))]
    assert len(set(fingerprints)) == 6
    assert create_backend(deepcopy(original), "fp32").compute_fingerprint() == fingerprints[0]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("freeze_encoder", [False, True])
def test_packed_layers_approximate_fp32(build_model, packed_calls, caplog, family, freeze_encoder):
    model = build_model("entity-start", family, freeze_encoder=freeze_encoder)
    expected = compute_logits(model)
    np.testing.assert_allclose(compute_logits(model, "bf16"), expected, atol=0.1)
    assert len(packed_calls) >= 10 and "oneDNN" not in caplog.text
    np.testing.assert_array_equal(compute_logits(model), expected)


@pytest.mark.parametrize("change", ["one value", "data", "parameter", "temperature"])
def test_packed_layers_follow_changes(build_model, packed_calls, change):
    model = build_model("entity-start")
    backend, inputs = create_backend(model, "bf16"), model.processor(DOCUMENTS)
    previous, linear = backend.compute_logits(inputs), model.encoder.encoder.layer[1].output.dense
    if change == "one value":
        linear.weight.detach()[0, 1] += 50
    elif change == "data":
        linear.weight.data *= -3
    elif change == "parameter":
        linear.weight = torch.nn.Parameter(linear.weight * -3)
    else:
        model.config.temperature = 5.0
    expected = compute_logits(model, "bf16")
    assert np.abs(expected - previous).max() > 0.05
    np.testing.assert_array_equal(backend.compute_logits(inputs), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(backend)).compute_logits(inputs), expected)


def test_packed_layers_use_the_current_feature_cache(build_model, packed_calls):
    class ZeroCache:
        def get_hidden_states(self, input_ids, mask, encode, *, averaged):
            return torch.zeros(*input_ids.shape, 32)

    model = build_model("entity-start")
    backend, inputs = create_backend(model, "bf16"), model.processor(DOCUMENTS)
    assert np.ptp(backend.compute_logits(inputs), axis=0).max() > 0
    model.feature_cache = ZeroCache()
    assert np.ptp(backend.compute_logits(inputs), axis=0).max() == 0


@pytest.mark.parametrize(
    "operator",
    [None, lambda input, weight: input, lambda *arguments: -emulate_linear_pointwise(*arguments)],
    ids=["missing", "other signature", "wrong result"],
)
def test_broken_operator_falls_back_to_autocast(build_model, emulated_operators, monkeypatch, caplog, operator):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", operator)
    model = build_model("entity-start")
    np.testing.assert_allclose(compute_logits(model, "bf16"), compute_logits(model), atol=0.1)
    assert "oneDNN" in caplog.text
