"""Workers that feed a CUDA device, and forward passes that do not wait for it. These are skipped without one."""

import pytest
import torch
from support import build_extraction_documents, write_jsonl

from bertre import Predictor, predict_corpus
from bertre.backends.registry import create_backend
from bertre.inference import chunking

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")


def test_workers_give_the_output_of_one_process(build_model, tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "BLOCK_DOCUMENTS", 4)
    source = write_jsonl(tmp_path / "in.jsonl", [*build_extraction_documents(20), {"text": "aspirin inhibits cox1"}])
    predictor = Predictor(build_model("one-pass", processing={"entities": "predicted"}).cuda())
    for count in (0, 3):
        predict_corpus(predictor, source, tmp_path / f"{count}.jsonl", probabilities=True, num_workers=count)
    assert (tmp_path / "3.jsonl").read_text() == (tmp_path / "0.jsonl").read_text()


@pytest.mark.parametrize("architecture", ["one-pass", "entity-start"])
def test_batches_are_started_without_synchronization(build_model, architecture):
    model = build_model(architecture).cuda()
    backend, inputs = create_backend(model, "fp32"), model.processor(build_extraction_documents(3))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(backend._compute_outputs([inputs, inputs]))) == 2
    finally:
        torch.cuda.set_sync_debug_mode("default")
