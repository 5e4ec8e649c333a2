"""A forward pass does not wait for its device. The meta device has no values, so any read of one is an error."""

from contextlib import nullcontext

import pytest
import torch
from support import build_extraction_documents

DOCUMENTS = build_extraction_documents(3)
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert"]


@pytest.mark.parametrize(
    ("architecture", "family"),
    [("rbert", "bert"), ("entity-start", "bert"), *(("one-pass", name) for name in FAMILIES)],
)
def test_forward_reads_no_value_from_the_device(build_model, monkeypatch, architecture, family):
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())  # It refuses the meta device.
    model = build_model(architecture, family).to("meta")
    inputs = model.processor(DOCUMENTS)
    inputs |= {name: inputs[name].to("meta") for name in ("input_ids", "attention_mask")}
    assert model(**inputs).logits.shape[:2] == inputs["pair_spans"].shape[:2]


@pytest.mark.parametrize("family", FAMILIES)
def test_mask_for_accelerators_gives_the_same_logits(build_model, monkeypatch, family):
    model = build_model("one-pass", family)
    inputs = model.processor(DOCUMENTS)
    expected = model(**inputs).logits
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    torch.testing.assert_close(model(**inputs).logits, expected)
